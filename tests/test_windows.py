"""What differs on Windows, with its rules mocked. `scripts/check_windows.py` tries it for real."""

import sys
from pathlib import Path

import pytest

from svpen_core import InputError, Problem, command_line, read_results
from svpen_core._components.models.executable import find_program, split_words
from svpen_core._execution.journal import Journal


def test_commands_are_quoted_and_split_as_windows_does(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    words = ["svpen", r"runs\a.toml", "my runs\\", 'a={b="c"}', "it's"]
    assert command_line(words) == r'''svpen runs\a.toml "my runs\\" "a={b=""c""}" "it's"'''
    assert split_words(r'bin\sim.exe "my data\input.txt"') == [r"bin\sim.exe", r"my data\input.txt"]


def test_a_program_is_found_without_its_suffix(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("sim", "sim.exe"):
        Path(name).touch()
    monkeypatch.setattr(sys, "platform", "win32")
    assert find_program("./sim") == find_program("./sim.exe") == tmp_path / "sim.exe"


def test_a_rerun_gets_past_a_table_that_cannot_be_moved(svpen, monkeypatch):
    def rename(path, target, move=Path.replace):
        if path.name == "results.csv":
            raise PermissionError
        return move(path, target)

    command = ["solve", "--example", "decay", "--out", "run"]
    svpen(*command)
    before = Path("run/results.csv").read_bytes()
    with monkeypatch.context() as spreadsheet:
        spreadsheet.setattr(Path, "rename", rename)
        spreadsheet.setattr(Path, "replace", rename)
        again = svpen(*command, "--set", "data.simulate.state.rate=2")
    assert again.status == 0 and "ACCEPTED" in again.out and "writes results.new.csv" in again.err
    assert next(read_results("run"))["state"]["rate"] == pytest.approx(2, abs=0.1)
    assert Path("run/earlier/1/results.csv").read_bytes() == before
    assert len(list(Path("run/earlier/1").iterdir())) == 3
    assert Path("run/results.new.csv").read_bytes() != before
    assert "results.csv is from an earlier run" in Path("run/report.html").read_text("utf-8")

    monkeypatch.setattr(Path, "rename", rename)  # and the spreadsheet is closed during the run
    assert "results.new" not in svpen(*command).err.splitlines()[-1]
    assert [file.name for file in Path("run").glob("*.csv")] == ["results.csv"]
    assert Path("run/earlier/2/results.new.csv").exists()


def test_a_journal_that_another_run_holds_is_named(monkeypatch, tmp_path):
    def rename(path, target):
        raise PermissionError

    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(InputError, match="End any other run"):
        Journal(tmp_path / "journal" / "model", ["a"]).set_aside()


def test_a_backslash_in_double_quotes_is_named(tmp_path):
    (file := tmp_path / "p.toml").write_text('[model]\nuse = "function"\ntarget = "a\\run.py:f"')
    with pytest.raises(InputError, match="a backslash starts an escape"):
        Problem.from_file(file)
