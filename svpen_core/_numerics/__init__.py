"""Numerical methods on NumPy and SciPy alone, shared by the kernel, solvers and plugins."""
