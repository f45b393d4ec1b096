"""A copy of the default solver, outside the project, needs only public names."""

import ast
import importlib
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import svpen_core
from svpen_core import Inverter, Problem

SOURCE = Path(svpen_core.__file__).parent / "_components" / "solvers" / "surrogate"
TIME = np.linspace(0, 4, 60)


def decay(size, rate):
    return size * np.exp(-rate * TIME)


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """A top-level package, from which no relative import can reach the core."""
    shutil.copytree(SOURCE, tmp_path / "outsider", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("outsider")
    for name in [name for name in sys.modules if name.partition(".")[0] == "outsider"]:
        del sys.modules[name]


def test_it_imports_only_public_names_and_libraries(copy):
    libraries = {*sys.stdlib_module_names, "numpy", "scipy", "pydantic", "threadpoolctl"}
    files = Path(copy.__file__).parent.rglob("*.py")
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import):
            assert {alias.name.partition(".")[0] for alias in node.names} <= libraries
        elif isinstance(node, ast.ImportFrom) and node.module == "svpen_core":
            assert {alias.name for alias in node.names} <= set(svpen_core.__all__)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 1 or (not node.level and node.module.split(".")[0] in libraries)


@pytest.mark.parametrize("errors", [None, {"use": "norm", "order": 1}], ids=["squares", "l1"])
def test_it_gives_the_results_of_the_built_in(copy, errors):
    rng = np.random.default_rng(0)
    rows = [rng.normal(decay(*rng.uniform(1, 3, 2)), 0.01) for _ in range(3)]
    problem = Problem(decay, {"size": (0.5, 4), "rate": (0.1, 5)}, 0.01, errors)
    inside = Inverter(problem, "surrogate").solve_many(rows)
    outside = Inverter(problem, copy.Surrogate()).solve_many(rows)
    for ours, theirs in zip(inside, outside, strict=True):
        assert theirs.verdict == ours.verdict == "accepted"
        assert (theirs.calls, theirs.uncertainty) == (ours.calls, ours.uncertainty)
        assert np.array_equal(theirs.history.states, ours.history.states)
