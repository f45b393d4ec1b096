"""Sheets of Excel and OpenDocument workbooks."""

from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import CalamineWorkbook, CellError

from ..._base.exceptions import InputError
from ..._base.numbers import tidy
from .dialect import find_marks
from .layout import Rows, find_table
from .sheet import Cells, Sheet
from .table import Table, check_size, name_index

MAX_BYTES = 200_000_000
# A sheet with no more numbers than this, and under a quarter of the largest's, is a cover sheet.
COVER_NUMBERS = 12


def read_workbook(
    path: Path,
    sheet: str | int | None = None,
    decimal: str = "",
    skip: int = 0,
    header: bool | None = None,
    dates: str = "",
) -> Table:
    """The sheet that holds a table. Formulas give their stored values."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path.name} is over the limit of {MAX_BYTES // 10**6} MB for a workbook. "
            "Save the sheet as CSV."
        )
    tables, faults = {}, []
    with CalamineWorkbook.from_path(path) as book:
        names = book.sheet_names
        if sheet is not None:
            names = [names[name_index(names, "sheet", path.name).position(sheet)]]
        for name in names:
            source = f"{path.name}, sheet '{name}'" if len(book.sheet_names) > 1 else path.name
            page = book.get_sheet_by_name(name, load_merged_cells=False)
            check_size(source, page.total_height * page.total_width)
            grid = page.to_python(skip_empty_area=False, preserve_errors=True)
            rows = _rows(grid, skip, decimal, dates)
            try:
                tables[name] = find_table(rows, source, header)
            except InputError as fault:
                faults.append(fault)
    if not tables:
        raise faults[0]
    largest = max(map(_size, tables.values()))
    full = [
        name for name, table in tables.items() if _size(table) > min(COVER_NUMBERS, largest / 4)
    ]
    if len(full) > 1:
        raise InputError(
            f"{path.name} has tables on several sheets: {', '.join(full)}. "
            f'Choose one, as in sheet = "{full[0]}".'
        )
    return tables[full[0]]


def _size(table: Sheet) -> int:
    return table.shape(0)[0] * len(table.numeric())


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return " ".join(tidy(str(cell)).split())


def _rows(grid: list[list[Any]], skip: int, decimal: str, dates: str) -> Rows:
    kept = [at for at in range(skip, len(grid)) if any(cell != "" for cell in grid[at])]
    width = len(grid[0]) if grid else 0
    cells = Cells(np.full((len(kept), width), np.nan), np.array(kept, dtype=np.intp) + 1)
    for row, line in enumerate(kept):
        values = list(grid[line])
        for at, cell in enumerate(values):
            if type(cell) not in (float, int):
                values[at] = np.nan
                if text := _text(cell):
                    cells.texts[at][row] = text
        cells.numbers[row] = values
    written = [text for column in cells.texts.values() for text in list(column.values())[:50]]
    cells.thousands = find_marks(written, decimal, commas_usual=False)[1]
    cells.dates, cells.line_word = dates, "row"
    cells.empty = np.setdiff1d(np.arange(skip, len(grid)) + 1, cells.lines)

    def split(line: int, count: int = 0) -> list[str]:
        return [_text(cell) for cell in grid[line - 1] if line > skip]

    return Rows(cells, np.full(len(kept), width), split, split)
