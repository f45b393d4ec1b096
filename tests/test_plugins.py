"""`svpen new-plugin` and `svpen check`."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from svpen_core import ForwardModel, Problem, model_checks
from svpen_core._base.registry import registry

TIMES = np.linspace(0, 4, 20)
# They take seconds to import, and share all but one method with `absorption`.
PEERS = ("radis", "hapi")


def test_a_new_plugin_installs_offline_and_then_lists_solves_and_passes_its_tests(svpen, tmp_path):
    pytest.importorskip("hatchling")
    assert "pip install -e ./Wave-Tank2" in svpen("new-plugin", "Wave-Tank2").out
    assert "svpen-core" not in (tmp_path / "Wave-Tank2/pyproject.toml").read_text()

    def run(*words):
        variables = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        done = subprocess.run([sys.executable, "-m", *words], env=variables, capture_output=True)
        assert done.returncode == 0, done.stdout.decode() + done.stderr.decode()
        return done.stdout.decode()

    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    run("pip", "install", *offline, "--target", "site", "./Wave-Tank2")
    assert "wave-tank2 " in run("svpen_core", "list", "models")
    assert run("svpen_core", "solve", "--example", "wave-tank2").startswith("ACCEPTED")
    assert "9 passed" in run("pytest", "Wave-Tank2", "-p", "no:cacheprovider")


@pytest.mark.parametrize(
    ("name", "message"),
    [("../up", "cannot name"), ("2fast", "cannot name"), ("function", "taken"), ("core", "taken"),
     ("mine", "exists already")],
)  # fmt: skip
def test_new_plugin_refuses_without_writing(svpen, tmp_path, name, message):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/README.md").write_text("mine")
    run = svpen("new-plugin", name)
    assert run.status == 2 and message in run.err
    assert [path.name for path in tmp_path.rglob("*")] == ["mine", "README.md"]


@pytest.mark.parametrize("name", sorted(set(registry().claims["models"]) - set(PEERS)))
def test_every_installed_model_keeps_its_promises(svpen, name):
    run = svpen("check", name)
    assert (run.status, run.out.count(" ok ")) == (0, 8), run.out


class Sound(ForwardModel):
    batched = differentiable = True

    def prepare(self, setup):
        self._times = setup.axis

    def simulate(self, rate):
        return np.exp(-rate[:, None] * self._times)

    def derivatives(self, names, rate):
        output = self.simulate(rate)
        return output, (-self._times * output)[:, None]


class Ragged(ForwardModel):
    def simulate(self, rate):
        return np.ones(3 if rate < 2 else 4)


class Infinite(Sound):
    def simulate(self, rate):
        return super().simulate(rate) / (rate[:, None] < 2)


class WritesToState(Sound):
    def simulate(self, rate):
        output = super().simulate(rate)
        rate *= 2
        return output


class WritesToAxis(ForwardModel):
    def prepare(self, setup):
        self._times = setup.axis

    def simulate(self, rate):
        self._times[0] = 1
        return rate * self._times


class Random(ForwardModel):
    def simulate(self, rate):
        return rate + 1e-7 * np.random.default_rng().normal(size=3)


class Locked(Sound):
    def prepare(self, setup):
        self._times, self._lock = setup.axis, threading.Lock()


class MixesRows(Sound):
    differentiable = False

    def simulate(self, rate):
        return super().simulate(rate) * (1 + 1e-3 * rate.std())


class WrongSlope(Sound):
    def derivatives(self, names, rate):
        output, slopes = super().derivatives(names, rate)
        return output, 1.03 * slopes


@pytest.mark.parametrize(
    ("model", "broken"),
    [
        (Sound, []),
        (Ragged, ["output-shape"]),
        (Infinite, ["finite-values"]),
        (WritesToState, ["inputs-untouched"]),
        (WritesToAxis, ["inputs-untouched"]),
        (Random, ["repeatable"]),
        (Locked, ["usable-in-a-worker"]),
        (MixesRows, ["batch-equals-single"]),
        (WrongSlope, ["derivatives"]),
    ],
)
def test_each_fault_is_caught_by_its_own_check(model, broken):
    failed = []
    for check in model_checks(Problem(model(), {"rate": (0.1, 3)}, axis=TIMES)):
        try:
            if check.name != "usable-in-a-worker" or model in (Sound, Locked):
                check()
        except AssertionError:
            failed.append(check.name)
    assert failed == broken


def test_check_takes_a_problem_file_and_fails_with_status_1(svpen, tmp_path):
    (tmp_path / "sim.py").write_text("def f(a):\n    return [a, 1 / int(a)]")
    (tmp_path / "p.toml").write_text(
        'model = {use = "function", target = "sim.py:f"}\nparameters.a = [0, 2]'
    )
    run = svpen("check", "p.toml")
    assert run.status == 1 and "ZeroDivisionError" in run.out
    assert svpen("check", "p.toml", "--set", "parameters.a=[1, 2]").status == 0
    assert "Did you mean 'function'" in svpen("check", "functoin").err
