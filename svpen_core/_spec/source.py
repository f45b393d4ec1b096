"""Where a problem's own data come from."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .observations import Observations

if TYPE_CHECKING:
    from .problem import Problem


class Source:
    """This one holds no data. A problem file brings its own kind."""

    description = ""
    """What was read."""
    files: Sequence[Path] = ()
    """The data files, if there are any."""
    titles = "", ""
    """What the data call the axis and the values."""
    one_of_several = False
    """The same files hold further observations, which make other problems."""

    @property
    def has_data(self) -> bool:
        return False

    def observations(self, problem: "Problem") -> Observations:
        raise NotImplementedError

    def select(self, observations: Observations) -> Observations:
        """Only the points that the problem's axis has kept."""
        return observations
