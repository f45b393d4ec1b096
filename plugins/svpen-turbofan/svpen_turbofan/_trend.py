"""A series of tests: what drifts, what has stepped and when, and which test stands alone."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from svpen_core import Details

from ._diagnosis import Change, Explanation, chance, either

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COURSES = STEP, DRIFT, OUTLIER = "step", "drift", "outlier"
MOST_EVENTS = 12


@dataclass(frozen=True)
class Course:
    """One explanation of an event."""

    change: Change
    """Its cause, and its size: for a drift, by the last test."""
    kind: str
    """It is "step", "drift", or "outlier" for a change in one test alone."""
    test: str
    """The first test that shows a step, the one from which a drift runs, or the outlier."""
    between: tuple[str, str]
    """The earliest and the latest that this test may be, at 95 %."""
    probability: float
    """Among the rivals for this event."""

    def __str__(self) -> str:
        how = {STEP: "in a step at", DRIFT: "in a drift since", OUTLIER: "only at"}[self.kind]
        first, last = self.between
        span = "" if first == last else f" ({first} to {last})"
        return f"{self.change}, {how} {self.test}{span}"


@dataclass(frozen=True)
class Trend:
    """What has changed during a series of tests."""

    events: list[list[Course]]
    """In the order of time. Each is a list of rival explanations, the likeliest first."""
    wear: Explanation | None
    """General wear, if its probability is over 1 %: each component's drift by the last test. Above
    50 % the events are those beside it, and otherwise it is a rival of their drifts."""
    tests: list[str]
    """Their names, in the order of time."""
    history: dict[str, list[Change]]
    """The size in each test of each event's likeliest cause; with wear or with no event, also of
    each efficiency."""
    fitted: dict[str, list[float]]
    """The same, as the events have it."""
    noise_factor: float
    """How many times the stated noise the readings scatter. The probabilities allow for it."""

    def table(self) -> Details:
        """The rivals for each event, with their probabilities."""
        rows: list[list[str | float]] = [
            [str(number), chance(course.probability), str(course)]
            for number, rivals in enumerate(self.events, 1)
            for course in rivals
        ]
        return Details("Events", ["event", "probability", "explanation"], rows)

    def plot(self) -> "Figure":
        """The history of each cause."""
        from ._trend_plot import plot_history

        return plot_history(self)

    def to_dict(self) -> dict[str, Any]:
        """As JSON can hold it."""
        return {"trend": str(self), **asdict(self)}

    def __str__(self) -> str:
        lines = [
            f"{either([(str(c), c.probability) for c in rivals]) if rivals[1:] else rivals[0]}."
            for rivals in self.events
        ]
        crowded = len(lines) == MOST_EVENTS
        if wear := self.wear:
            clear = [str(each) for each in wear.changes if abs(each.amount) > 2 * each.deviation]
            found = f"wear of all components (probability {chance(wear.probability)})"
            if wear.probability > 0.5:
                lines.insert(0, f"{found}: {'; '.join(clear) or 'none stands out'}.")
            else:
                lines.append(f"in place of the drifts, it may be {found}.")
        head = f"Over {len(self.tests)} tests, {self.tests[0]} to {self.tests[-1]}"
        head += ":" if lines else ", no drift or step shows above the noise."
        text = "\n- ".join([head, *lines])
        if crowded:
            text += f"\nNo more than {MOST_EVENTS} events are sought. Split the series."
        if self.noise_factor > 1:
            text += f"\nThe readings scatter {self.noise_factor:.2g} times the stated noise."
        return text
