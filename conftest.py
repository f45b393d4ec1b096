import os
from collections import namedtuple
from pathlib import Path

import pytest

# Tests run side by side, so each keeps to one thread.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

Run = namedtuple("Run", "status out err")


@pytest.fixture(scope="session")
def data_dir():
    """Other people's measurements and reference answers, which the project does not ship."""
    folder = os.environ.get("SVPEN_TEST_DATA")
    if not folder:
        pytest.skip("set SVPEN_TEST_DATA to the folder of reference data")
    return Path(folder).resolve()


@pytest.fixture
def svpen(capsys, monkeypatch, tmp_path):
    """Runs the command line in this process, in an empty folder."""
    from svpen_core._cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Run(stop.value.code, *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    return run
