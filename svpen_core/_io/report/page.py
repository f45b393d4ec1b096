"""One self-contained HTML page of paragraphs, tables and figures."""

import io
import numbers
import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import compress, repeat, zip_longest
from pathlib import Path
from typing import Any

import matplotlib as mpl
from jinja2 import Environment, PackageLoader
from matplotlib.collections import Collection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..._base.exceptions import InputError
from ..._spec.model import Details
from .records import set_aside

# Beyond this many points, a curve is smaller and quicker as an embedded picture.
VECTOR_POINTS = 3000


@dataclass(frozen=True)
class Styled:
    """Text with a role: `heading`, `code`, `note`, or a verdict such as `accepted`."""

    role: str
    text: str


Block = str | Styled | Details | Figure | Mapping[str, Figure]


def write_report(
    path: str | Path, title: str, *blocks: Block, verdict: str = "", reason: str = ""
) -> None:
    """Write a page that needs no other file and no network.

    Parameters
    ----------
    path
        The HTML file. One that is there already moves to `earlier/N` beside it.
    title
        Of the page.
    *blocks
        Each is a paragraph, a `Details` table, a figure, or figures by their titles. All text stays
        text.
    verdict
        Such as "accepted". If given, it makes a banner at the top.
    reason
        The text of the banner.
    """
    path = Path(path)
    banner = [Styled(verdict, reason)] if verdict else []
    templates = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, trim_blocks=True
    )
    parts = [part for block in (*banner, *blocks) for part in _parts(block)]
    page = templates.get_template("page.html").render(title=title, parts=parts)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(page, encoding="utf-8", errors="replace")
            set_aside([path])
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"The report cannot be written to {path}: {error.strerror}.") from None


def _parts(block: Block) -> Iterator[dict[str, Any]]:
    if isinstance(block, Figure):
        block = {"": block}
    if isinstance(block, Details):
        rows = [[_cell(cell) for cell in row] for row in block.rows]
        used = [any(column) for column in zip_longest(*rows)] or repeat(True)
        columns, *rows = ([*compress(row, used)] for row in (block.columns, *rows))
        yield {"role": "table", "title": block.title, "columns": columns, "rows": rows}
    elif isinstance(block, Mapping):
        for title, figure in block.items():
            try:
                yield {"role": "figure", "title": title, "svg": _svg(figure)}
            except Exception as error:  # a plugin's figure must not cost the whole report
                yield {"role": "note", "text": f"The figure '{title}' cannot be drawn: {error}"}
    elif isinstance(block, Styled):
        yield {"role": block.role, "text": block.text}
    else:
        yield {"role": "paragraph", "text": str(block)}


def _cell(cell: object) -> str:
    if isinstance(cell, numbers.Real) and not isinstance(cell, numbers.Integral):
        return f"{float(cell):.6g}" if cell == cell else ""
    return "" if cell is None else str(cell)


def _svg(figure: Figure) -> str:
    for axes in figure.axes:
        for artist in axes.get_children():
            if _points(artist) > VECTOR_POINTS:
                artist.set_rasterized(True)
    drawing = io.StringIO()
    style = {"svg.fonttype": "none", "svg.image_inline": True, "agg.path.chunksize": 2000}
    with mpl.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        # The browser draws the letters, so it does not matter which ones matplotlib's font has.
        warnings.filterwarnings("ignore", "Glyph")
        credits = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(drawing, format="svg", dpi=150, metadata=credits)
    return "<svg" + drawing.getvalue().partition("<svg")[2]


def _points(artist: object) -> int:
    if isinstance(artist, Line2D):
        return len(artist.get_xdata())  # type: ignore[arg-type]
    if isinstance(artist, Collection):
        values = artist.get_array()
        drawn = len(artist.get_offsets()) + (0 if values is None else values.size)  # type: ignore[arg-type]
        return drawn if drawn > VECTOR_POINTS else drawn + sum(map(len, artist.get_paths()))
    return 0
