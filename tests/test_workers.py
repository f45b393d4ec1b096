"""Calls in parallel: on workers of our own, on any executor, and on a real Dask cluster."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
import pytest

from svpen_core import ForwardModel, InputError, Inverter, Problem, solve

TIMES = np.linspace(0, 4, 30)
BOX = {"rate": (0.1, 3.1), "amplitude": (1, 5)}
TROUBLED = BOX | {"rate": {"bounds": (0.1, 3.1), "start": 2.6}}


def decay(rate, amplitude):
    return amplitude * np.exp(-rate * TIMES)


def series(count):
    rates = np.linspace(0.5, 2, count)
    noise = np.random.default_rng(0).normal(0, 0.01, (count, len(TIMES)))
    return rates, decay(rates[:, None], 2.5) + noise


def rates_of(results):
    assert {result.verdict for result in results} == {"accepted"}
    return [result.state["rate"] for result in results]


def children():
    """Python's own resource trackers live as long as the interpreter."""
    found = psutil.Process().children(recursive=True)
    return {p for p in found if "resource_tracker" not in str(p.cmdline())}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return answer


@pytest.mark.parametrize("solver", ["surrogate", "gauss-newton"])
@pytest.mark.parametrize("threshold", [None, 80])
def test_parallel_rounds_are_full_and_do_not_depend_on_timing(solver, threshold):
    rates, rows = series(32)

    def run(seed):
        rng = np.random.default_rng(seed)
        problem = Problem(
            lambda **state: (time.sleep(rng.uniform(0, 1e-3)), decay(**state))[1], BOX, 0.01
        )
        with ThreadPoolExecutor(4) as threads:
            inverter, ends = Inverter(problem, solver, executor=threads), []
            inverter.progress = lambda _: ends.append(inverter.calls)
            results = inverter.solve_many(rows, threshold)
        assert sum(result.calls for result in results) == inverter.calls
        waves = np.ceil(np.diff([*ends, inverter.calls]) / 4).sum()
        assert inverter.calls / waves > 3.2
        return results

    assert rates_of(run(0)) == rates_of(run(1)) == pytest.approx(rates, rel=0.05)


def test_a_parallel_run_resumes_alike(tmp_path):
    _, rows = series(12)
    with ThreadPoolExecutor(4) as threads:

        def run(out, stop=np.inf):
            inverter = Inverter(Problem(decay, BOX, 0.01), out=out, executor=threads)
            inverter.progress = lambda _: inverter.calls < stop or sys.exit()
            return [result.to_dict() for result in inverter.solve_many(rows)]

        with pytest.raises(SystemExit):
            run(tmp_path, stop=20)
        assert run(tmp_path) == run(None)


def test_each_worker_gets_the_prepared_model_once_and_none_is_left(tmp_path):
    class Counted(ForwardModel):
        def prepare(self, setup):
            self._times = setup.axis

        def __setstate__(self, state):
            super().__setstate__(state)
            if "_times" in vars(self):
                with (tmp_path / "loads").open("a") as log:
                    print(os.getpid(), file=log)

        def simulate(self, rate, amplitude):
            return amplitude * np.exp(-rate * self._times)

    before, (rates, rows) = children(), series(6)
    with Inverter(Problem(Counted(), BOX, 0.01, axis=TIMES), workers=2) as inverter:
        results = inverter.solve_many(rows[:3]) + inverter.solve_many(rows[3:])
    assert rates_of(results) == pytest.approx(rates, rel=0.03)
    loads = (tmp_path / "loads").read_text().split()
    assert len(loads) == len(set(loads)) == 2
    assert children() == before


def test_a_script_runs_in_workers_and_what_it_prints_stays_out_of_the_results(tmp_path):
    (tmp_path / "shape.py").write_text("from numpy import exp")
    (tmp_path / "sim.py").write_text(
        "import ctypes, os, shape\nlibc = ctypes.CDLL(None)\n"
        "def simulate(t, rate, amplitude, offset):\n"
        "    libc.puts(b'chatter'); print('chatter')\n"
        "    return amplitude * shape.exp(-rate * t) + offset"
    )
    target = f"model.target={tmp_path / 'sim.py'}:simulate"
    command = ["solve", "--example", "decay", "--set", target, "--workers", "2", "--json"]
    run = subprocess.run([sys.executable, "-m", "svpen_core", *command], capture_output=True)
    assert json.loads(run.stdout)["verdict"] == "accepted"
    assert b"chatter" in run.stderr


@pytest.mark.parametrize("trouble", ["segfault", "hang"])
def test_a_function_that_ends_or_blocks_its_worker_is_survived(trouble):
    def simulate(rate, amplitude):
        if rate > 2.55 and trouble == "hang":
            subprocess.run(["sleep", "600"])
        elif rate > 2.55:
            os.kill(os.getpid(), signal.SIGSEGV)
        return decay(rate, amplitude)

    before = children()
    problem = Problem({"use": "function", "target": simulate, "timeout": 1}, TROUBLED, 0.01)
    result = solve(problem, series(1)[1][0])
    assert result.verdict == "accepted" and result.failures
    assert children() == before


@pytest.mark.parametrize("garbage", [None, "oops", np.ones(3), 1j * TIMES, np.nan, {"a": 1}])
def test_a_function_that_returns_garbage_in_places_is_survived(garbage):
    problem = Problem(
        lambda rate, amplitude: garbage if rate > 2.2 else decay(rate, amplitude), TROUBLED, 0.01
    )
    result = solve(problem, series(1)[1][0])
    assert result.verdict == "accepted" and result.failures


def test_a_worker_killed_from_outside_costs_no_failed_call(tmp_path):
    def simulate(rate, amplitude):
        if not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return decay(rate, amplitude)

    result = solve(Problem(simulate, BOX, 0.01), series(1)[1][0], workers=1)
    assert (result.verdict, result.failures) == ("accepted", 0)


def test_a_standard_process_pool_takes_a_lambda_and_is_left_running():
    problem = Problem(lambda rate, amplitude: decay(rate, amplitude), BOX, 0.01)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        assert solve(problem, series(1)[1][0], executor=pool).verdict == "accepted"
        assert pool.submit(abs, -1).result() == 1
    with pytest.raises(InputError, match="executor no longer runs"):
        solve(problem, series(1)[1][0], executor=pool)


def test_a_large_batch_of_quick_calls_is_solved_in_shares():
    rates, rows = series(600)
    rows[400, 3] = np.inf
    solvers = set()

    def simulate(rate, amplitude):
        solvers.add(sum(f.f_code.co_name == "solve_many" for f in frames()))
        return decay(rate, amplitude)

    def frames():
        frame = sys._getframe()
        while frame := frame.f_back:
            yield frame

    problem = Problem(simulate, BOX, 0.01)
    with ThreadPoolExecutor(2) as threads:
        inverter = Inverter(problem, "gauss-newton", executor=threads)
        results = inverter.solve_many(rows)
    assert solvers == {0, 1}
    assert inverter.calls == sum(result.calls for result in results)
    assert results.pop(400).cause == "data" and results[-1].problem is problem
    assert rates_of(results) == pytest.approx(np.delete(rates, 400), rel=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "whole number"),
        ({"workers": 2.5}, "whole number"),
        ({"executor": 4}, "must be a concurrent.futures.Executor"),
        ({"workers": 1}, "cannot be sent to a worker"),
    ],
)
def test_what_cannot_run_is_bad_input(options, message):
    lock = threading.Lock()
    with pytest.raises(InputError, match=message):
        solve(Problem(lambda rate, amplitude: lock and TIMES, BOX), TIMES, **options)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The address of a scheduler on loopback, and its three workers."""
    pytest.importorskip("distributed")
    folder, started = tmp_path_factory.mktemp("dask"), []
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

    def start(*words):
        with (folder / f"{len(started)}.log").open("w") as log:
            command = [sys.executable, "-m", "dask", *words, *local]
            started.append(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))

    try:
        start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        file = folder / "scheduler.json"
        address = json.loads(wait_until(lambda: file.exists() and file.read_text()))["address"]
        for _ in range(3):
            start("worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", ".")
        wait_until(lambda: (folder / "0.log").read_text().count("Starting worker compute") == 3)
        yield address, started[1:]
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_a_time_limit_holds_on_dask(cluster):
    def simulate(rate, amplitude):
        time.sleep(600)

    problem = Problem({"use": "function", "target": simulate, "timeout": 0.2}, BOX, 0.01)
    assert "time limit" in solve(problem, TIMES, scheduler=cluster[0], budget=1).reason


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("def f(a): return [float(open('gain').read()) * a]", "gain differs from"),
        ("import os\nG = float(os.getenv('GAIN', 1))\ndef f(a): return [G * a]", "variable GAIN"),
        ("import os\nE, H = dict(os.environ), os.getenv('HOME')\ndef f(a): return [2 * a]", ""),
    ],
)
def test_dask_workers_with_another_file_or_variable_stop_the_run(
    cluster, tmp_path, monkeypatch, script, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GAIN", "2")
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("gain").write_text("2")
    Path("sim.py").write_text(script)
    Path(psutil.Process(cluster[1][0].pid).cwd(), "gain").write_text("1")
    model = {"use": "function", "target": "sim.py:f", "files": ["gain"] if "gain" in script else []}
    inverter = Inverter(Problem(model, {"a": (0, 10)}, 0.01), scheduler=cluster[0])
    if message:
        with pytest.raises(InputError, match=message):
            inverter.solve([4.0])
    else:
        assert inverter.solve([4.0]).state["a"] == pytest.approx(2, abs=0.01)


def test_a_program_on_dask_ends_with_the_run_that_started_it(cluster):
    address, workers = cluster

    def programs():
        found = (p.info for p in psutil.process_iter(["ppid", "name"]))
        return [p for p in found if p["name"] == "sleep" and p["ppid"] in [w.pid for w in workers]]

    settings = ["model.use=command", 'model.arguments=["sleep", "{{a}}"]']
    settings += ["parameters.a=[500, 600]", "data.values=[1]"]
    options = [word for setting in settings for word in ("--set", setting)]
    command = [sys.executable, "-m", "svpen_core", "solve", "--scheduler", address, *options]
    with subprocess.Popen(command) as run:
        try:
            wait_until(programs)
        finally:
            run.kill()
    wait_until(lambda: not programs(), 20)


def test_a_dask_worker_killed_in_mid_run_loses_no_observation(cluster, tmp_path):
    address, workers = cluster
    victim, (rates, rows) = workers[0].pid, series(30)

    def simulate(rate, amplitude):
        with (tmp_path / str(os.getpid())).open("a") as log:
            if os.getpid() == victim and log.tell() == 2:
                os.kill(victim, signal.SIGKILL)
            log.write(".")
        time.sleep(0.02)
        return decay(rate, amplitude)

    results = Inverter(Problem(simulate, BOX, 0.01), scheduler=address).solve_many(rows)
    assert workers[0].poll() == -signal.SIGKILL
    assert {path.name for path in tmp_path.iterdir()} == {str(worker.pid) for worker in workers}
    assert rates_of(results) == pytest.approx(rates, rel=0.03)
    assert not any(result.failures for result in results)


def test_a_large_batch_is_split_over_dask_workers(cluster, tmp_path):
    rates, rows = series(3000)

    def simulate(rate, amplitude):
        Path(tmp_path, str(os.getpid())).touch()
        return decay(rate[:, None], amplitude[:, None])

    problem = Problem({"use": "function", "target": simulate, "vectorized": True}, BOX, 0.01)
    results = Inverter(problem, "gauss-newton", scheduler=cluster[0], threshold=90).solve_many(rows)
    assert rates_of(results) == pytest.approx(rates, rel=0.05)
    assert len(list(tmp_path.iterdir())) > 1


def test_a_cluster_whose_workers_have_all_died_stops_the_run(cluster, monkeypatch):
    """Last of those that use the cluster."""
    monkeypatch.setattr("svpen_core._execution.workers.cluster.SECONDS_TO_RESTART", 0.1)
    inverter = Inverter(Problem(decay, BOX, 0.01), scheduler=cluster[0])
    inverter.progress = lambda _: inverter.calls and [worker.kill() for worker in cluster[1]]
    with pytest.raises(InputError, match="no worker"):
        inverter.solve(series(1)[1][0])


def test_an_address_without_a_scheduler_is_bad_input(monkeypatch):
    import socket

    pytest.importorskip("distributed")
    monkeypatch.setattr("svpen_core._execution.workers.cluster.SECONDS_TO_CONNECT", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            solve(Problem(decay, BOX), TIMES, scheduler=address)
