"""What released versions stored still opens. The samples in `released/` were written by them."""

import json
import shutil
from pathlib import Path

import pytest

from svpen_core import Inverter, Problem, read_results

RATE = 1.30578


@pytest.fixture(autouse=True, params=sorted(Path(__file__).with_name("released").iterdir()))
def stored(request, tmp_path, monkeypatch):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("model", ["function", "program"])
def test_a_journal_resumes(svpen, model):
    if model == "program" and not shutil.which("awk"):
        pytest.skip("needs awk")
    for _ in range(2):
        run = svpen("solve", f"{model}.toml", "--out", f"{model}-run", "--json")
        assert "Resuming from the 10 calls" in run.err
        result = json.loads(run.out)
        assert result["state"]["rate"] == pytest.approx(RATE, abs=1e-5) and result["calls"] == 1
        assert result["uncertainty"]["rate"] == pytest.approx(0.0047, rel=0.2)
    assert len(list(Path(f"{model}-run/journal").iterdir())) == 1


def test_the_journal_of_another_model_is_left_alone(svpen):
    before = sorted(Path("function-run/journal").rglob("*"))
    Path("sim.py").write_text(Path("sim.py").read_text().replace("[amp", "[1.1 * amp"))
    run = svpen("solve", "function.toml", "--out", "function-run", "--json")
    assert json.loads(run.out)["state"]["amplitude"] == pytest.approx(2.5045 / 1.1, abs=1e-3)
    assert all(path.exists() for path in before)


def test_results_are_read():
    (record,) = read_results("function-run")
    assert record["state"]["rate"] == pytest.approx(RATE, abs=1e-5)


def test_an_estimator_answers(svpen):
    options = "--estimator", "g1.safetensors", "--threshold", 60, "--no-uncertainty", "--json"
    run = svpen("solve", "function.toml", *options)
    assert json.loads(run.out)["mode"] == "inverse" and "differ" not in run.err


def test_an_estimator_keeps_its_pretrained_error_network():
    estimator = Inverter(Problem.from_file("function.toml"), estimator="g1.safetensors").estimator
    assert estimator.pretrained(estimator.network, members=2, ceiling=3.0)


def test_a_pde_model_predicts(svpen):
    pytest.importorskip("svpen_pde")
    rows = svpen("pde", "predict", "rod", "rod.csv", "--at", 0.3).out.splitlines()[1:]
    assert len(rows) == 101 and float(rows[0].split(",")[2]) == pytest.approx(19.374, abs=0.01)
