"""Whatever has changed since a call was made, a result is what the simulator gives now."""

import importlib
import json
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest

from svpen_core import ErrorComponent, ForwardModel, InputError, Inverter, Problem, solve
from svpen_core._execution.evaluator import Evaluator

TIMES = np.linspace(0, 4, 41)
BOX = {"a": (0.1, 5), "k": (0.1, 5)}
NOISE = 0.01
SOLVERS = ["surrogate", "gauss-newton"]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def decay(a, k):
    return a * np.exp(-k * np.linspace(0, 4, 41))


def noisy(clean, seed=0):
    return np.random.default_rng(seed).normal(clean, NOISE)


def adjustable():
    """A simulator, the settings that it reads out of any fingerprint's sight, and its calls."""
    settings, calls = {"gain": 1, "slow": 1, "drift": 0, "offset": 0, "wall": 9}, []

    def simulate(a, k):
        calls.append((a, k))
        if a > settings["wall"]:
            raise RuntimeError("diverged")
        gain = settings["gain"] * (settings["slow"] if k < 2 else 1)
        return settings["offset"] + gain * decay(a, k) + settings["drift"] * TIMES

    return simulate, settings, calls


@pytest.mark.parametrize("seed", range(48))
def test_whatever_changes_between_solves_the_answer_is_that_of_a_new_start(seed):
    rng = np.random.default_rng(seed)
    simulate, settings, _ = adjustable()
    settings["offset"] = rng.choice([0, 1e9]) if seed % 2 else 0
    solver, journalled = SOLVERS[seed // 2 % 2], seed // 4 % 2
    problem = Problem(simulate, BOX, noise=NOISE)
    kept = Inverter(problem, solver)

    def solved(y):
        return solve(problem, y, solver=solver, out="run") if journalled else kept.solve(y)

    rows = [noisy(simulate(*rng.uniform(1, 3, 2)), (seed, n)) for n in range(rng.integers(1, 12))]
    for y in rows:
        solved(y)
    for turn in range(3):
        name = rng.choice(["gain", "slow", "drift"])
        settings[name] += rng.choice([-0.3, 1]) * 10 ** rng.uniform(-5, -0.3)
        y = rows[0] if rng.random() < 0.4 else noisy(simulate(*rng.uniform(1, 3, 2)), turn)
        result, cold = solved(y), solve(problem, y, solver=solver)
        chi_square = np.sum(((simulate(**result.state) - y) / NOISE) ** 2)
        assert result.error == pytest.approx(chi_square, rel=1e-4)
        assert result.verdict == ("accepted" if chi_square <= result.threshold else "rejected")
        if cold.verdict == "accepted" and not settings["offset"] and abs(cold.state["k"] - 2) > 0.1:
            assert chi_square < cold.error + 0.5
            assert result.uncertainty == pytest.approx(cold.uncertainty, rel=0.1)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("out", [None, "run"])
def test_confirming_costs_one_call_and_none_after_a_fresh_answer(solver, out):
    simulate, settings, calls = adjustable()
    problem, rng = Problem(simulate, BOX, noise=NOISE), np.random.default_rng(0)
    kept = Inverter(problem, solver)
    rows = [noisy(decay(*rng.uniform(1, 3, 2)), n) for n in range(8)]
    for turn, y in enumerate([*rows, *rows[::-1]]):
        settings["gain"] = 1 + 1e-13 * turn  # far too little to matter
        before = list(calls)
        result = solve(problem, y, solver=solver, out=out) if out else kept.solve(y)
        new, answer = calls[len(before) :], tuple(result.state.values())
        assert answer in new and (out or len(new) == result.calls)
        assert sum(call in before for call in new) == min(before.count(answer), 1)
    assert not list(Path().glob("run/journal/*stale*"))


@pytest.mark.parametrize("budget", range(1, 8))
def test_confirming_stays_within_the_budget(budget):
    simulate, settings, calls = adjustable()
    inverter = Inverter(Problem(simulate, BOX, noise=NOISE), budget=budget)
    for turn in range(8):
        settings["gain"], before = 1 + turn // 4, len(calls)
        result = inverter.solve(noisy(decay(2, 1.3), turn))
        assert len(calls) - before == result.calls <= budget
        assert result.output is None or tuple(result.state.values()) in calls[before:]


def test_a_simulator_that_now_fails_at_the_old_answer_confirms_nothing():
    simulate, settings, _ = adjustable()
    inverter, y = Inverter(Problem(simulate, BOX, noise=NOISE)), noisy(decay(3, 1.3))
    assert inverter.solve(y).verdict == "accepted"
    settings["wall"] = 2.8
    result = inverter.solve(y)
    assert result.verdict == "rejected" and result.state["a"] <= 2.8


def test_an_output_that_has_changed_its_length_starts_a_new_journal():
    settings = {"points": 41}
    problem = Problem(lambda a, k: decay(a, k)[: settings["points"]], BOX, noise=NOISE)
    for settings["points"] in (41, 30):
        y = noisy(decay(2, 1.3))[: settings["points"]]
        assert solve(problem, y, out="run").verdict == "accepted"
    with pytest.raises(InputError, match="returns 30 values"):
        solve(problem, y[:20], out="run")
    assert len(list(Path().glob("run/journal/*stale*"))) == 1


def test_a_kept_inverter_follows_a_declared_file():
    model = {"use": "function", "files": ["gain"]}
    model["target"] = lambda a, k: float(Path("gain").read_text()) * decay(a, k)
    Path("gain").write_text("1")
    inverter, y = Inverter(Problem(model, BOX, noise=NOISE), out="run"), noisy(decay(2, 1.3))
    for gain in (1, 2, 1):
        Path("gain").write_text(str(gain))
        assert inverter.solve(y).state["a"] == pytest.approx(2 / gain, abs=0.02)


def test_an_output_that_only_a_requirement_reads_counts_too():
    settings = {"load": 1}
    errors = [{"use": "chi-square"}, {"use": "band", "of": "load", "max": 3, "required": True}]
    problem = Problem(
        lambda a, k: {"y": decay(a, k), "load": settings["load"] * a}, BOX, NOISE, errors
    )
    inverter, y = Inverter(problem), {"y": noisy(decay(2, 1.3))}
    assert inverter.solve(y).verdict == "accepted"
    settings["load"] = 2
    assert inverter.solve(y).verdict == "rejected"


def test_a_random_simulator_keeps_its_journal():
    rng = np.random.default_rng(0)
    settings = {"use": "function", "noisy": True}
    problem = Problem(settings | {"target": lambda a, k: rng.normal(decay(a, k), 2e-3)}, BOX, NOISE)
    for _ in range(3):
        assert solve(problem, noisy(decay(2, 1.3)), out="run").verdict == "accepted"
    assert not list(Path().glob("run/journal/*stale*"))


@pytest.mark.parametrize("seed", range(5))
def test_a_random_simulator_that_has_changed_does_not_keep_its_answer(seed):
    rng, settings = np.random.default_rng(seed), {"gain": 1}
    model = {"use": "function", "noisy": True}
    model["target"] = lambda a, k: rng.normal(settings["gain"] * decay(a, k), 1e-3)
    inverter, y = Inverter(Problem(model, BOX, NOISE)), noisy(decay(2, 1.3))
    first = inverter.solve(y).state["a"]
    settings["gain"] = 1.01
    assert inverter.solve(y).state["a"] == pytest.approx(first / 1.01, abs=0.005)


def test_an_output_that_carries_a_unit_is_converted():
    import pint

    millivolt = pint.UnitRegistry().mV
    problem = Problem(lambda a, k: 1000 * decay(a, k) * millivolt, BOX, NOISE, unit="V")
    assert solve(problem, noisy(decay(2, 1.3))).state["a"] == pytest.approx(2, abs=0.02)


@pytest.mark.parametrize("where", ["load", "call"])
def test_an_edit_to_a_module_beside_the_script_sets_the_journal_aside(where):
    early, late = ("import plant", "pass") if where == "load" else ("", "import plant")
    Path("sim.py").write_text(f"{early}\ndef f(a):\n {late}\n return [plant.gain * a]")
    for gain in (1, 20):
        Path("plant.py").write_text(f"gain = {gain}")
        problem = Problem({"use": "function", "target": "sim.py:f"}, {"a": (0, 10)}, NOISE)
        result = solve(problem, [4 + gain / 10], out="run")
    assert result.state["a"] == pytest.approx(0.3)
    assert len(list(Path().glob("run/journal/*stale*"))) == 1


def test_libraries_on_pythonpath_are_not_taken_for_the_users_code():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), *sys.path]))
    program = (
        "from svpen_core._execution.sources import is_library; import numpy\n"
        "assert is_library('numpy')\n"
        "from svpen_core._cli import main\n"
        "main('solve --example decay --out run --workers 2'.split())"
    )
    python = Path("bare", "Scripts" if os.name == "nt" else "bin", "python")
    subprocess.run([python, "-c", program], env=os.environ | {"PYTHONPATH": path}, check=True)


class TestWorkersRunTheClientsCode:
    @pytest.fixture
    def module(self, tmp_path, monkeypatch):
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        Path("client_helper.py").write_text("factor = 1")
        Path("client_plant.py").write_text(
            "import functools, threading\nlock, settings = threading.Lock(), {'gain': 1}\n"
            "def f(a):\n from client_helper import factor\n"
            " with lock: return [settings['gain'] * factor * a]\n"
            "cached = functools.lru_cache(lambda a: f(a))\n"
            "cached.__qualname__ = 'cached'\n"
            "read = functools.cache(lambda: float(open('gain').read()))\n"
            "read.__qualname__ = 'read'\n"
            "def from_file(a): return [read() * a]"
        )
        yield importlib.import_module("client_plant")
        for name in ("client_plant", "client_helper"):
            sys.modules.pop(name, None)

    @pytest.fixture(params=["own", "external"])
    def where(self, request, module):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            yield {"workers": 1} if request.param == "own" else {"executor": pool}

    def follows(self, model, set_gain, **where):
        with Inverter(Problem(model, {"a": (0, 10)}, NOISE), **where) as inverter:
            for gain in (2, 20):
                set_gain(gain)
                assert inverter.solve([4.0]).state["a"] == pytest.approx(4 / gain, abs=0.01)

    @pytest.mark.parametrize("name", ["f", "cached"])
    def test_a_variable_of_the_targets_module(self, module, where, name):
        model = {"use": "function", "target": f"client_plant:{name}"}
        self.follows(model, lambda gain: module.settings.update(gain=gain), **where)

    def test_a_variable_of_a_module_that_a_call_imports(self, module, where):
        helper = importlib.import_module("client_helper")
        self.follows(module.f, lambda gain: setattr(helper, "factor", gain), **where)

    def test_an_edit_to_a_module_that_only_workers_have_imported(self, module):
        def edit(gain):
            Path("client_helper.py").write_text(f"factor = {gain}")

        self.follows(module.f, edit, workers=1)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            for gain in (1, 20):
                edit(gain)
                result = solve(Problem(module.f, {"a": (0, 10)}, NOISE), [4.0], executor=pool)
                assert result.state["a"] == pytest.approx(4 / gain, abs=0.01)

    def test_a_declared_file_behind_a_cache(self, module, where):
        Path("gain").write_text("1")
        model = {"use": "function", "target": module.from_file, "files": ["gain"]}
        self.follows(model, lambda gain: Path("gain").write_text(str(gain)), **where)

    def test_the_environment(self, monkeypatch):
        def set_gain(gain):
            monkeypatch.setenv("GAIN", str(gain))

        self.follows(lambda a: [float(os.environ["GAIN"]) * a], set_gain, workers=1)

    def test_the_working_folder(self, tmp_path):
        def move(gain):
            os.chdir(tempfile.mkdtemp(dir=tmp_path))
            Path("gain").write_text(str(gain))

        self.follows(lambda a: [float(Path("gain").read_text()) * a], move, workers=1)

    @pytest.mark.parametrize("workers", [None, 1])
    @pytest.mark.parametrize("source", ["file", "module", "late module", "environment"])
    def test_a_script_is_loaded_again_after_a_change(self, source, workers, monkeypatch):
        def set_gain(gain):
            if source == "file":
                Path("gain").write_text(str(gain))
            elif source == "environment":
                monkeypatch.setenv("GAIN", str(gain))
            else:
                Path("beside.py").write_text(f"gain = {gain}")

        early, late = {
            "file": ("gain = float(open('gain').read())", ""),
            "module": ("from beside import gain", ""),
            "late module": ("", "from beside import gain;"),
            "environment": ("import os; gain = float(os.getenv('GAIN'))", ""),
        }[source]
        set_gain(1)
        Path("sim.py").write_text(f"{early}\ndef f(a): {late} return [gain * a]")
        self.follows(
            {"use": "function", "target": "sim.py:f"}, set_gain, workers=workers, out="run"
        )

    def test_a_module_beside_a_script_gets_only_what_was_set_since_it_loaded(self):
        Path("beside.py").write_text("import os\nowner, settings = os.getpid(), {'gain': 1}")
        Path("sim.py").write_text(
            "import os, beside\n"
            "def f(a): return [beside.settings['gain'] * a] if beside.owner == os.getpid() else []"
        )

        def set_gain(gain):
            sys.modules["beside"].settings["gain"] = gain

        self.follows({"use": "function", "target": "sim.py:f"}, set_gain, workers=1)

    def test_no_unrelated_module_and_no_copy_of_the_environment_is_sent(self, module, monkeypatch):
        from svpen_core._execution.workers.payload import pack

        monkeypatch.setenv("TOKEN", "made-up-1234")
        importlib.import_module("client_helper").environment = dict(os.environ)
        module.password = "made-up-5678"
        sent = repr(pack(Problem(module.f, {"a": (0, 10)}), carry=True))
        assert "factor" in sent and "made-up" not in sent


class TestScratchFiles:
    states = np.random.default_rng(0).uniform((1, 0.5), (4, 3), (6, 2))

    def check(self, simulate, **where):
        rows = [noisy(decay(*state), seed) for seed, state in enumerate(self.states)]
        results = Inverter(Problem(simulate, BOX, NOISE), **where).solve_many(rows)
        assert np.allclose([[*r.state.values()] for r in results], self.states, atol=0.1)
        for result in results:
            assert np.allclose(result.output, decay(**result.state), rtol=1e-12, atol=0)

    @pytest.mark.skipif(os.name != "posix", reason="needs sh")
    @pytest.mark.parametrize("way", ["python", "deleted", "program", "unseen"])
    def test_calls_that_share_one_run_in_turn(self, way, caplog):
        def simulate(a, k):
            text = f"{a:.17e} {k:.17e}"
            if way in ("python", "deleted"):
                Path("in.txt").write_text(text)
            else:
                os.system(f"echo {text} > in.txt")
            time.sleep(0.01)
            text = os.popen("cat in.txt").read() if way == "unseen" else Path("in.txt").read_text()
            if way == "deleted":
                Path("in.txt").unlink()
            return decay(*map(float, text.split()))

        self.check(simulate, workers=2, out="run")
        assert "in.txt" in caplog.text

    @pytest.mark.skipif(os.name != "posix", reason="needs sh")
    @pytest.mark.parametrize(
        ("way", "whole_state"),
        [*product(["append", "child", "database"], [True, False]), ("global", True)],
    )
    def test_what_no_file_shows_is_found_by_running_a_call_alone(self, way, whole_state, caplog):
        shared = {}

        def through_scratch(text):
            if way == "child":
                return os.popen(f"echo {text} > q; sleep 0.02; cat q; sleep 0.01; rm -f q").read()
            if way == "database":
                with closing(sqlite3.connect("work/db", isolation_level=None)) as db:
                    db.execute("pragma synchronous = off")
                    db.execute("create table if not exists s (i primary key, text)")
                    db.execute("replace into s values (1, ?)", [text])
                    time.sleep(0.02)
                    return db.execute("select text from s").fetchone()[0]
            shared["text"] = text
            with Path("log").open("a") as log:
                print(text, file=log)
            time.sleep(0.02)
            return shared["text"] if way == "global" else Path("log").read_text().splitlines()[-1]

        def simulate(a, k):
            read_a, read_k = map(float, through_scratch(f"{a!r} {k!r}").split())
            return decay(read_a if whole_state else a, read_k)

        Path("work").mkdir()
        with ThreadPoolExecutor(2) as threads:
            self.check(simulate, executor=threads)
        assert "one at a time" in caplog.text

    @pytest.mark.skipif(os.name != "posix", reason="needs sh")
    def test_a_program_with_a_scratch_file_beside_itself(self, caplog):
        Path("bin").mkdir()
        Path("bin/p.sh").write_text(
            'S=$(dirname "$0")/scratch; echo $2 > "$S"; sleep 0.02\n'
            "awk -v a=$1 '{for (i = 0; i <= 40; i++) printf \"%.17g\\n\", a * exp(-$1 * i / 10)}'"
            ' "$S"'
        )
        self.check({"use": "command", "arguments": "sh bin/p.sh {{a}} {{k}}"}, workers=2)
        assert "one at a time" in caplog.text

    def test_the_journal_loses_the_disturbed_calls_and_keeps_the_older_ones(self):
        def simulate(a, k):
            Path("in.txt").write_text(f"{a!r} {k!r}")
            time.sleep(0.005)
            return decay(*map(float, Path("in.txt").read_text().split()))

        problem = Problem(simulate, BOX, NOISE)
        earlier = solve(problem, noisy(decay(2, 1.3)), out="run").calls
        with ThreadPoolExecutor(2) as threads:
            self.check(simulate, executor=threads, out="run")
        with Evaluator(problem, "run") as evaluator:
            evaluator.begin()
            points, outputs = evaluator.memory.earlier()
        assert len(points) > earlier and not list(Path().glob("run/journal/*stale*"))
        assert np.allclose(outputs, [decay(*state) for state in problem.space.states(points)])

    @pytest.mark.parametrize("way", ["plain", "counted", "random"])
    def test_a_well_behaved_simulator_stays_parallel(self, way, caplog):
        calls, rng = [], np.random.default_rng(0)

        def simulate(a, k):
            calls.append(a)
            if way != "plain":
                with Path("log").open("a") as log:
                    print(a, file=log)
                assert Path("log").read_text()
            time.sleep(0.003)
            return rng.normal(decay(a, k), 1e-4 if way == "random" else 0)

        model = {"use": "function", "target": simulate, "noisy": way == "random"}
        with ThreadPoolExecutor(3) as threads:
            inverter = Inverter(Problem(model, BOX, NOISE), executor=threads)
            inverter.solve(noisy(decay(2, 1.3)))
        assert "one at a time" not in caplog.text
        assert len(calls) == inverter.calls if way == "plain" else len(calls) > inverter.calls

    @pytest.mark.parametrize("way", ["log", "folder", "named", "per thread"])
    def test_files_of_their_own_and_logs_do_not_slow_them(self, way, caplog):
        def simulate(a, k):
            from threading import get_ident

            with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile():
                names = {"folder": f"{folder}/in", "named": f"in {a} {k}", "log": "log"}
                with Path(names.get(way, f"in {get_ident()}")).open(
                    "a" if way == "log" else "w"
                ) as file:
                    print(a, k, file=file)
                time.sleep(0.003)
            return decay(a, k)

        with ThreadPoolExecutor(3) as threads:
            self.check(simulate, executor=threads)
        assert "one at a time" not in caplog.text


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("crash", ["string_at(0)", "CDLL(None).exit(0)"])
def test_a_crash_is_explained_and_the_same_command_gets_past_it(crash):
    Path("sim.py").write_text(
        f"import ctypes\ndef f(a):\n    if a > 6: ctypes.{crash}\n    return [a, 2 * a]"
    )
    settings = ["model.use=function", "model.target=sim.py:f", "data.values=[2, 4]"]
    settings += ["parameters.a=[0, 10]", "data.noise=0.1"]
    command = [sys.executable, "-m", "svpen_core", "solve", "--json", "--out", "run"]
    command += [word for setting in settings for word in ("--set", setting)]
    first, second = (subprocess.run(command, capture_output=True, text=True) for _ in range(2))
    assert first.returncode in (-signal.SIGSEGV, -signal.SIGABRT) and second.returncode == 0
    assert "crashed Python" in first.stderr and 'sim.py", line 3' in first.stderr
    result = json.loads(second.stdout)
    assert result["state"]["a"] == pytest.approx(2, abs=0.01) and result["failures"]


class TestJointFits:
    class AtMost(ErrorComponent):
        of: str
        limit: float

        def form(self):
            return "excess"

        def terms(self, candidates):
            return candidates.named(self.of) - self.limit

    @pytest.mark.parametrize("of", ["a", "k", "peak"])
    @pytest.mark.parametrize("owner", ["model", "problem"])
    @pytest.mark.parametrize("limit", [1.0, 4.0])
    def test_every_requirement_of_a_part_holds(self, of, owner, limit):
        requirement = self.AtMost(of=of, limit=limit, required=True)

        class Model(ForwardModel):
            def simulate(self, a, k):
                return {"y": decay(a, k), "peak": a}

            def requirements(self):
                return [requirement] if owner == "model" else []

        errors = ["chi-square", requirement] if owner == "problem" else None
        free = Problem(decay, BOX, NOISE)
        joint = Problem.joint({"p": free, "q": Problem(Model(), BOX, NOISE, errors)}, ["k"])
        y = noisy(decay(2.5, 1.3))
        result = solve(joint, {"p": y, "q": {"y": y}})
        assert result.verdict == ("accepted" if limit > 2.5 else "rejected")
        assert result.state["k" if of == "k" else "q.a"] <= limit

    def test_a_parts_threshold_is_not_dropped(self):
        with pytest.raises(InputError, match="'p' has a threshold"):
            Problem.joint({"p": Problem(decay, BOX, threshold=1)}, [])

    def test_a_part_keeps_its_own_misfit(self):
        y = noisy(decay(2.5, 1.3))
        y[[3, 7]] += 2
        part = Problem(decay, BOX, errors={"use": "norm", "order": 1})
        result = solve(Problem.joint({"p": part, "q": part}, ["a", "k"]), {"p": y, "q": y})
        assert result.state["k"] == pytest.approx(1.3, abs=0.01)
