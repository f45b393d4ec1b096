"""The core's file readers, announced without importing them."""

from .._hooks import Entry

_READERS = {
    "text:read_text_table": ("A text table with any usual separator", ".csv .tsv .txt .dat"),
    "workbook:read_workbook": ("A sheet of a workbook", ".xlsx .xlsm .xlsb .xls .ods"),
    "arrays:read_matlab": ("MATLAB arrays and structs", ".mat"),
    "arrays:read_numpy": ("NumPy arrays", ".npz .npy"),
}

READERS = tuple(
    Entry(suffix, summary, f"svpen_core._data.{target}")
    for target, (summary, suffixes) in _READERS.items()
    for suffix in suffixes.split()
)
