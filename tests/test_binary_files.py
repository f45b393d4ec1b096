"""Workbooks and MATLAB files that hold more than numbers."""

import numpy as np
import pandas as pd
import pytest
from matio import save_to_mat

from svpen_core import InputError, read_table


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#NAME?"])
@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("bad", [[0, 1], [3], [7]])
def test_error_cells_keep_their_rows(tmp_path, error, width, bad):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["y", "z"][:width])
    for row in range(8):
        book.active.append([error if row in bad else row + 0.5] * width)
    book.save(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx")
    values = table.column("y", gaps=True)
    assert len(values) == 8 and np.flatnonzero(np.isnan(values)).tolist() == bad
    with pytest.raises(InputError, match=f"row {bad[0] + 2}: column 'y' holds '{error[:4]}"):
        table.column("y")


@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_matlab_strings_dates_and_tables(tmp_path, version):
    field = np.arange(6.0).reshape(2, 3)
    variables = {
        "field": field,
        "note": np.array([["run 1"]], dtype=np.dtypes.StringDType()),
        "when": np.array([["1970-01-02", "1970-01-03"]], dtype="datetime64[ns]"),
        "log": pd.DataFrame({"x": [1.0, 2.0], "y": [3.0, 5.0]}),
    }
    save_to_mat(tmp_path / "a.mat", variables, version=version)
    table = read_table(tmp_path / "a.mat")
    assert np.array_equal(table.array("field"), field) and table.text("note") == ["run 1"]
    assert (table.column("when").tolist(), table.unit("when")) == ([86400, 172800], "s")
    assert table.column("y").tolist() == table.column("log.y").tolist() == [3, 5]


def test_files_that_matlab_wrote(data_dir):
    assert len(read_table(data_dir / "formats/arrays_beside_datetime.mat").column("signal")) == 5
    assert len(read_table(data_dir / "formats/string_v73.mat").text("string_array")) == 6
