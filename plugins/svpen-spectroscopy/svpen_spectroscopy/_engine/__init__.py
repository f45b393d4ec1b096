"""The line-by-line sum of Voigt profiles.

`tiles` arranges the axis in a tree, `plan` decides once how closely each line must be followed on
each tile, `strengths` gives each line's parameters at a state, `profiles` evaluates them, and
`cross_section` puts these together.
"""
