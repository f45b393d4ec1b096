"""Text for a terminal: columns, wrapped lines, and numbers to the digits that matter."""

import math
import textwrap
from collections.abc import Sequence

WIDTH = 100


def aligned(rows: Sequence[Sequence[object]]) -> str:
    """Rows as indented columns of text."""
    cells = [
        [f"{c:.6g}" if isinstance(c, float) else printable(str(c)) for c in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)) for row in cells)
    return "\n".join("  " + line.rstrip() for line in lines)


def printable(text: str) -> str:
    """Text from users' files, without the control characters that a terminal would obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text), WIDTH, initial_indent=indent, subsequent_indent=" " * len(indent),
        break_long_words=False, break_on_hyphens=False,
    )  # fmt: skip


def span(low: float, high: float) -> str:
    """An interval, each end to the second digit of a quarter of its width."""
    width = (high - low) / 4
    if not math.isfinite(width):
        return f"{low:.4g} to {high:.4g}"
    return " to ".join(f"{float(with_deviation(end, width)):.15g}" for end in (low, high))


def with_deviation(value: float, deviation: float | None) -> str:
    """A value to the second digit of its standard deviation."""
    if not deviation or not value:
        return f"{value:.6g}"
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(deviation)) + 2
    return f"{value:#.{min(max(digits, 4), 15)}g}".rstrip(".")


def numbered(titles: list[str]) -> list[str]:
    """Titles made distinct."""
    return [
        f"{title} {titles[: i + 1].count(title)}" if titles.count(title) > 1 else title
        for i, title in enumerate(titles)
    ]
