"""The line-by-line sum.

`tiles` arranges the axis in a tree, `plan` decides once how closely each line must be followed on
each tile, `strengths` and `shapes` give each line's parameters at a state, `profiles` and
`speed_dependence` evaluate them, and `cross_section` puts these together. `lookup` tabulates a
short sum on a `chebyshev_grid`.
"""
