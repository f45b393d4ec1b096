import csv
import errno
import gc
import re
import tomllib
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from html import unescape
from threading import Barrier

import numpy as np
import pytest
from matplotlib.figure import Figure

from svpen_core import (
    Details,
    ForwardModel,
    InputError,
    Inverter,
    Problem,
    read_results,
    read_table,
    solve,
    write_report,
)  # fmt: skip
from svpen_core._io.report.folder import OutputFolder

TIMES = np.linspace(0, 4, 40)
NASTY = "<script>$\\frac$ & 温度"


def decay(rate, amplitude):
    return amplitude * np.exp(-rate * TIMES)


def measured(rate):
    return decay(rate, 2) + np.random.default_rng(1).normal(0, 0.01, len(TIMES))


@pytest.fixture(scope="module")
def result():
    parameters = {"rate": {"bounds": (0.1, 5), "unit": "1/s"}, "amplitude": (1, 3)}
    problem = Problem(decay, parameters, noise=0.01, axis=TIMES, axis_unit="s")
    return solve(problem, measured(1.3), solver="gauss-newton")


def store(folder, *results):
    with OutputFolder(folder, results[0].problem, ["svpen", "solve", "my problem.toml"]) as stored:
        for result in results:
            stored.add(result)
    return stored


def page(folder):
    return (folder / "report.html").read_text("utf-8")


def test_one_result_is_stored_and_reported(tmp_path, result):
    store(tmp_path, result)
    assert list(read_results(tmp_path)) == [result.to_dict()]
    table = read_table(tmp_path / "results.csv")
    assert table.column("rate").tolist() == [result.state["rate"]] and table.unit("rate") == "1/s"
    assert table.column("rate_sd").tolist() == [result.uncertainty["rate"]]
    text = unescape(page(tmp_path))
    for part in (result.reason, "±", "Correlations", "svpen solve 'my problem.toml'", "axis (s)"):
        assert part in text
    assert text.count("<svg") == 3
    assert not re.search(r'(?:src|href)="(?!#|data:)', text)


def test_the_figures_show_the_numbers(result):
    fit, whiteness, progress = result.plot().values()
    upper, lower = fit.axes
    assert np.array_equal(upper.lines[0].get_xydata(), np.c_[TIMES, measured(1.3)])
    assert upper.lines[1].get_ydata() == pytest.approx(decay(**result.state))
    assert lower.lines[-1].get_ydata() == pytest.approx(result.residual)
    assert progress.axes[0].lines[1].get_ydata()[-1] == result.error
    drawn = [line.get_ydata() for line in whiteness.axes[0].lines]
    assert any(np.array_equal(values, result.standardised) for values in drawn)


def test_a_trace_gives_the_four_panels(result):
    trace = {"state.rate": [0.1, 5.0], "error": [9.0, 1.0], "estimated_error": [5.0, 2.0]}
    trace |= {"state_estimator_loss": [1.0, 0.5], "error_estimator_loss": [2.0, 0.1]}
    states, errors, *losses = replace(result, trace=trace).plot()["The solver's iterations"].axes
    assert states.lines[0].get_ydata().tolist() == [0, 1]
    assert [len(panel.lines) for panel in (errors, *losses)] == [2, 1, 1]


def test_a_batch_marks_its_rejections(tmp_path, result):
    rows = [measured(rate) for rate in (0.5, 1, 1.5, 2, 2.5, 3)]
    rows[2][5], rows[4][5] = np.inf, 9
    results = Inverter(result.problem, "gauss-newton").solve_many(rows)
    store(tmp_path, *results)
    assert [record["verdict"] for record in read_results(tmp_path)].count("rejected") == 2
    text = unescape(page(tmp_path))
    assert "4 accepted, 2 rejected" in text and "Observation 5" in text
    assert results[2].reason in text and ">rejected</text>" in text


def test_users_text_stays_text(tmp_path):
    def model(**state):
        return {NASTY: state[NASTY], "@b": state["=a"], "error": state["=a"] * TIMES}

    problem = Problem(model, {NASTY: (0, 2), "=a": (0, 2)}, noise=0.1)
    result = solve(problem, {NASTY: 1, "@b": 1, "error": TIMES}, solver="gauss-newton")
    labels = ['=HYPERLINK("x")', " +1+1", "a;@SUM(1)", "-5", NASTY]
    store(tmp_path, *(replace(result, label=label) for label in labels))
    text = page(tmp_path)
    assert "<script" not in text and "cannot be drawn" not in text
    assert f">{NASTY}</text>" in unescape(text)
    with (tmp_path / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert [row[0] for row in rows] == ["'" + labels[0], "' +1+1", "a;'@SUM(1)", "-5", NASTY]
    assert "'=a" in header and "'@b" in header and len(set(header)) == len(header)
    assert [record["label"] for record in read_results(tmp_path)] == labels


def test_a_second_run_keeps_the_first(tmp_path, result):
    for label in ("first", "second", "third"):
        stored = store(tmp_path, replace(result, label=label))
    folders = [tmp_path / "earlier/1", stored.earlier, tmp_path]
    assert [next(read_results(f))["label"] for f in folders] == ["first", "second", "third"]
    assert all((folder / "report.html").exists() for folder in folders)
    with pytest.raises(InputError), OutputFolder(tmp_path, result.problem):
        raise InputError("bad input before any result")
    assert next(read_results(tmp_path))["label"] == "third"


def test_two_runs_at_once_and_the_users_own_files(tmp_path, result):
    (tmp_path / "results.csv").write_text("mine")
    with OutputFolder(tmp_path, result.problem) as one:
        one.add(replace(result, label="one"))
        other = store(tmp_path, replace(result, label="other"))
        assert next(read_results(one.paths[0]))["label"] == "one"
    assert (one.paths[1].name, other.paths[1].name) == ("results-2.csv", "results-3.csv")
    assert (tmp_path / "results.csv").read_text() == "mine"


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def no_locks(request, monkeypatch):
    def refuse(*arguments):
        raise OSError(request.param, "no locks here")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)


def test_two_runs_at_once_without_locks(tmp_path, result, no_locks):
    with OutputFolder(tmp_path, result.problem) as one:
        one.add(replace(result, label="one"))
        store(tmp_path, replace(result, label="other"))
        one.add(replace(result, label="one again"))
    moved = tmp_path / "earlier/1"
    assert [path.parent for path in one.paths] == [moved] * 3
    assert [record["label"] for record in read_results(moved)] == ["one", "one again"]
    assert [record["label"] for record in read_results(tmp_path)] == ["other"]
    assert "one again" in page(moved) and "one again" not in page(tmp_path)
    assert "one again" in (moved / "results.csv").read_text("utf-8-sig")


def test_runs_that_start_together_without_locks_lose_nothing(tmp_path, result, no_locks):
    labels = [f"run {number}" for number in range(8)]
    together = Barrier(len(labels), timeout=60)

    def run(label):
        with OutputFolder(tmp_path, result.problem) as stored:
            together.wait()
            stored.add(replace(result, label=label, output=None))
            together.wait()

    with ThreadPoolExecutor(len(labels)) as pool:
        list(pool.map(run, labels))
    found = [record["label"] for path in tmp_path.rglob("*.jsonl") for record in read_results(path)]
    assert sorted(found) == labels
    assert len([*tmp_path.rglob("*.csv")]) == len([*tmp_path.rglob("*.html")]) == len(labels)


def test_failed_calls_show_in_every_file(tmp_path, result):
    some = replace(result, calls=20, failures=3)
    every = replace(result, calls=7, failures=7, output=None)
    store(tmp_path, result, some, every)
    assert [record["failures"] for record in read_results(tmp_path)] == [0, 3, 7]
    assert read_table(tmp_path / "results.csv").column("failures").tolist() == [0, 3, 7]
    text = page(tmp_path)
    assert all(f"of which {count} failed" in text for count in (10, 3, 7))
    assert "<th>failed calls</th>" in text and re.search(r">20</td><td[^>]*>3</td></tr>", text)


def test_an_interrupted_run_has_its_report(tmp_path, result):
    with pytest.raises(KeyboardInterrupt), OutputFolder(tmp_path, result.problem) as stored:
        stored.add(result)
        raise KeyboardInterrupt
    assert "Unfinished" in page(tmp_path)


def test_reading_back(tmp_path, result):
    path = store(tmp_path, result).paths[0]
    line = path.read_text()
    path.write_text(line + line[:40])
    assert len(list(read_results(path))) == 1
    for content, message in (
        (line.replace('"version": 1', '"version": 2'), "version 2"),
        ("{}\n", "line 1"),
    ):
        path.write_text(content)
        with pytest.raises(InputError, match=message):
            list(read_results(path))
    with pytest.raises(InputError, match="it is a file"):
        store(path, result)


def test_a_long_run_does_not_keep_its_results(tmp_path, result):
    alive = weakref.WeakSet()
    with OutputFolder(tmp_path, result.problem) as stored:
        for _ in range(4000):
            alive.add(copy := replace(result))
            stored.add(copy)
        gc.collect()
        assert len(alive) < 10
    assert (tmp_path / "report.html").stat().st_size < 300_000


def test_a_models_tables_and_figures_cannot_spoil_the_report(tmp_path):
    class Model(ForwardModel):
        def simulate(self, rate):
            return decay(rate, 2)

        def details(self, result):
            return [Details("Stations", ["name", "T"], [["inlet", 288.15]])]

        def figures(self, result):
            raise RuntimeError("no diagram")

    store(tmp_path, solve(Problem(Model(), {"rate": (0, 3)}), measured(1), solver="gauss-newton"))
    assert all(part in page(tmp_path) for part in ("288.15", "no diagram", "Unchecked"))


def test_a_report_of_ones_own(tmp_path):
    good, bad = Figure(), Figure()
    good.subplots().plot(np.random.default_rng(0).random(100_000))
    bad.subplots().set_title("$\\frac$")
    (tmp_path / "report.html").write_text("before")
    blocks = ["a <b>", Details("T", ["c"], [[1.5]]), {"Good": good, "Bad": bad}]
    write_report(tmp_path / "report.html", "<i>", *blocks, verdict="ambiguous", reason="Two fit.")
    text = page(tmp_path)
    assert "<b>" not in text and "<i>" not in text and "Ambiguous." in text
    assert text.count("<svg") == 1 and "cannot be drawn" in text and len(text) < 300_000
    assert (tmp_path / "earlier/1/report.html").read_text() == "before"


def test_the_report_holds_the_problem_as_it_was_run(svpen, tmp_path):
    run = svpen("solve", "--example", "decay", "--set", "data.noise=0.02", "--out", "out")
    assert run.status == 0
    shown = unescape(re.findall(r"<pre>(.*?)</pre>", page(tmp_path / "out"), re.DOTALL)[-1])
    assert tomllib.loads(shown)["data"]["noise"] == 0.02


SECRET = "made-up-1234"


def leaks(folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    assert files
    return [file.name for file in files if SECRET.encode() in file.read_bytes()]


@pytest.mark.parametrize(
    "words",
    [
        ["--set", f"model.environment.KEY={SECRET}"],
        [f"--set=MODEL.Environment.KEY = '{SECRET}'"],
        ["--set", f"model.environment={{ KEY = '{SECRET}' }}"],
        ["--set", f"model={{ use = 'command', ENVIRONMENT.KEY = '{SECRET}' }}"],
        ["--set", f"datasets.a.model.environment.KEY={SECRET}"],
        ["--set", f"datasets={{ a.model.environment.KEY = '{SECRET}' }}"],
        ["--set", f"data.simulate.model.environment.KEY={SECRET}"],
        ["--scheduler", f"tls://me:{SECRET}@127.0.0.1:8786"],
        [f"--scheduler=ws://127.0.0.1:8786/?token={SECRET}"],
    ],
)
def test_the_command_in_the_report_holds_no_secret(tmp_path, result, words):
    plain = ["--set", "parameters.environment=3", "--scheduler", "tcp://127.0.0.1:8786"]
    with OutputFolder(tmp_path, result.problem, ["svpen", "solve", *plain, *words]) as stored:
        stored.add(replace(result, output=None))
    assert not leaks(tmp_path)
    assert " ".join(plain) in page(tmp_path) and "<hidden>" in unescape(page(tmp_path))


def test_a_run_stores_no_value_of_the_environment(svpen, tmp_path):
    svpen("init", "program")
    script = tmp_path / "program/cooling.py"
    complaint = "\nimport os\nif lag > 40:\n    sys.exit('bad licence ' + os.environ['KEY'])\n"
    script.write_text(script.read_text() + complaint)
    key = ["program/problem.toml", "--set", f"model.environment.KEY={SECRET}"]
    svpen("solve", *key, "--set", "datasets.a.model.environment.KEY=x" + SECRET,
          "--set", "parameters.lag=[41, 100]", "--budget", 3, "--out", "out/run")  # fmt: skip
    assert "bad licence ****" in next(read_results(tmp_path / "out/run"))["reason"]
    assert 'KEY = "<hidden>"' in unescape(page(tmp_path / "out/run"))
    assert not leaks(tmp_path / "out")
