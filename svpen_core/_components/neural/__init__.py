"""The networks of the SVPEN paper. Only a network that is built or trained imports torch."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..._spec.problem import Problem
    from .estimator import Estimator


def load_estimator(path: Path, problem: "Problem") -> "Estimator":
    """The file from `svpen train`, ready to guess states of this problem."""
    from .estimator import Estimator

    return Estimator(path, problem)
