"""Analyses for spectra that fit well, and still do not show what the usual error bars assume.

`no_light` rejects a blocked beam, `detection` keeps a dip in the noise from passing for a gas,
`large_zero_level` allows for a zero level beyond its usual size, and `faint_fringe` for a fringe
that is too faint to be fitted.
"""
