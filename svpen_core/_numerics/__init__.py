"""Numerical methods on NumPy and SciPy alone, shared by the kernel, solvers and plugins."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
