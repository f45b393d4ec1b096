"""Files: tables of data, problem files and reports."""
