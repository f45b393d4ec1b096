"""No analysis of a plugin, however it fails or is cut short, gets a wrong state accepted."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from svpen_core import Ask, Entry, Finding, ForwardModel, InputError, Inverter, Problem, solve
from svpen_core._base.registry import registry

TIMES, NOISE = np.linspace(0, 4, 40), 0.02
BOUNDS = {"a": (0, 10), "k": (0.1, 5)}
WHY = {"reason": "Too steep.", "cause": "bounds"}


def decay(a, k, offset=0.0):
    return a * np.exp(-k * TIMES) + offset


DATA = decay(2, 1.3) + np.random.default_rng(0).normal(0, NOISE, len(TIMES))
PROBLEM = Problem(decay, BOUNDS, NOISE)


class Vote(Finding):
    def __init__(self, vote, fields=WHY, notes=()):
        self.vote, self.given, self.remarks = vote, fields, notes

    def passes(self, row):
        return self.vote

    def fields(self, row):
        return self.given

    def notes(self, row):
        return self.remarks


def probing_veto(context):
    def probe():
        yield Ask(context.search.points + 0.0123, scored=False)
        return Vote(False)

    return context.run(probe())


class Broken(Finding):
    def notes(self, row):
        return {}[row]


def crashing_after_a_call(context):
    yield from probing_veto(context)
    return 1 / 0


@pytest.fixture
def offer(monkeypatch):
    """Announces an analysis, and gives the option that names it."""

    def announce(analysis):
        monkeypatch.setitem(globals(), "offered", analysis)
        entry = Entry("mine", "A test", f"{__name__}:offered")
        monkeypatch.setitem(registry().claims["analyses"], "mine", {"tests": entry})
        return ["mine"]

    return announce


@pytest.mark.parametrize(
    ("found", "noise", "cause", "reason"),
    [
        (Vote(False), NOISE, "bounds", "Too steep."),
        (Vote(np.False_, {}), NOISE, "requirement", "The analysis 'mine' rejects this state."),
        (Vote(False), NOISE / 10, "model", "Too steep. The model cannot explain the data."),
        (Vote(True), NOISE / 10, "model", "The model cannot explain the data."),
        (Vote(True), NOISE, None, "The simulator confirms this state"),
        (None, NOISE, None, "The simulator confirms this state"),
    ],
)
def test_an_analysis_can_reject_a_state_but_not_save_one(offer, found, noise, cause, reason):
    result = solve(Problem(decay, BOUNDS, noise), DATA, analyses=offer(lambda context: found))
    assert result.verdict == ("rejected" if cause else "accepted")
    assert result.cause == cause and result.reason.startswith(reason)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (False, "must return a Finding"),
        (Vote("no"), "`passes` must return"),
        (Broken(), r"it raised KeyError: 0 \(test_analysis_contract.py, line"),
        (Vote(None, None), "`fields` must return"),
        (Vote(None, {}, "text"), "`notes` must return"),
        (Vote(None, {"verdict": "accepted"}), "cannot give 'verdict'"),
        (Vote(None, {"error": 0.0}), "cannot give 'error'"),
        (Vote(None, {"resaon": ""}), "Did you mean 'reason'"),
        (Vote(False, {"cause": "steep"}), "Unknown cause"),
        (Vote(None, {"state": {"a": 1.0, "k": 1.0}}), "not change"),
        (Vote(None, {"uncertainty": {"a": 1.0}}), "an entry for 'k'"),
    ],
)
def test_a_breach_of_the_contract_names_the_analysis(offer, found, expected):
    with pytest.raises(InputError, match=f"'mine'.*{expected}"):
        solve(PROBLEM, DATA, analyses=offer(lambda context: found))


@pytest.mark.parametrize("asked", [None, Ask(np.array([[0.5, 0.5]]))])
def test_an_analysis_asks_through_its_context(offer, asked):
    def analysis(context):
        yield asked

    with pytest.raises(InputError, match=r"context\.run"):
        solve(PROBLEM, DATA, analyses=offer(analysis))


@pytest.mark.parametrize("analysis", [lambda context: 1 / 0, crashing_after_a_call])
def test_an_exception_in_an_analysis_rejects_and_loses_nothing(offer, analysis):
    result, plain = solve(PROBLEM, DATA, analyses=offer(analysis)), solve(PROBLEM, DATA)
    assert (result.verdict, result.cause) == ("rejected", "requirement")
    assert "'mine' could not be finished: it raised ZeroDivisionError" in result.reason
    assert (result.state, result.intervals) == (plain.state, plain.intervals)


def test_an_input_error_of_an_analysis_ends_the_run(offer):
    def analysis(context):
        raise InputError("Give an axis.")

    with pytest.raises(InputError, match="'mine': Give an axis"):
        solve(PROBLEM, DATA, analyses=offer(analysis))


def test_a_standard_analysis_is_not_named():
    with pytest.raises(InputError, match="posterior = true"):
        Inverter(PROBLEM, analyses=["posterior"])


def test_a_veto_that_the_budget_cuts_short_rejects(offer):
    def greedy(context):
        def probe():
            while True:
                yield Ask(context.search.rng.random((1, 2)), scored=False)

        return (yield from context.run(probe()))

    result = solve(PROBLEM, DATA, analyses=offer(greedy), budget=40)
    assert (result.verdict, result.cause) == ("rejected", "budget") and "'mine'" in result.reason


def test_a_veto_reaches_the_workers_that_solve_shards(offer, monkeypatch):
    monkeypatch.setattr("svpen_core._execution.sharding.MIN_OBSERVATIONS", 8)
    monkeypatch.setattr("svpen_core._execution.sharding.MAX_SECONDS_A_CALL", 10)
    analyses = offer(lambda context: Vote(False))
    with ThreadPoolExecutor(2) as threads:
        inverter = Inverter(PROBLEM, "gauss-newton", executor=threads, analyses=analyses)
        assert {result.reason for result in inverter.solve_many([DATA] * 24)} == {"Too steep."}


def test_a_veto_on_the_command_line_holds_when_resumed(offer, svpen, tmp_path):
    option = f"analyses={json.dumps(offer(probing_veto))}"
    for _ in range(2):
        run = svpen("solve", "--example", "decay", "--set", option, "--out", "run", "--json")
        assert run.status == 1 and json.loads(run.out).items() >= WHY.items()
    assert "Too steep." in (tmp_path / "run/report.html").read_text(encoding="utf-8")


class Interruptible(ForwardModel):
    calls: int = 10**6

    def prepare(self, setup):
        self._left = iter(range(self.calls))

    def simulate(self, a, k, offset=0.0):
        if next(self._left, None) is None:
            raise KeyboardInterrupt
        return decay(a, k, offset)


class Coarse(Interruptible):
    def objection(self, state, size):
        return "The grid is too coarse."


def interrupted_at_each_call(kind, parameters, **options):
    whole = solve(Problem(kind(), parameters, NOISE), DATA, **options)
    results = []
    for calls in range(1, whole.calls):
        inverter = Inverter(Problem(kind(calls=calls), parameters, NOISE), **options)
        with pytest.raises(KeyboardInterrupt):
            inverter.solve(DATA)
        results += inverter.unfinished()
    return whole, results


@pytest.mark.parametrize("vetoed_by", ["analysis", "model"])
def test_an_interruption_does_not_get_a_state_past_a_veto(offer, vetoed_by):
    kind, analyses = (Coarse, []) if vetoed_by == "model" else (Interruptible, offer(probing_veto))
    whole, results = interrupted_at_each_call(kind, BOUNDS, analyses=analyses)
    assert whole.verdict == "rejected"
    assert {(result.verdict, result.cause) for result in results} == {("rejected", "interrupted")}


@pytest.mark.parametrize("slow", ["analysis", "model"])
def test_a_check_that_was_interrupted_is_not_begun_again(offer, slow):
    def check(*_):
        begun.append(slow)
        raise KeyboardInterrupt if len(begun) == 1 else AssertionError

    class Slow(Interruptible):
        objection = check

    model, analyses = (Slow(), []) if slow == "model" else (decay, offer(check))
    inverter, begun = Inverter(Problem(model, BOUNDS, NOISE), analyses=analyses), []
    with pytest.raises(KeyboardInterrupt):
        inverter.solve(DATA)
    assert [result.cause for result in inverter.unfinished()] == ["interrupted"]


def test_an_interruption_leaves_no_error_bar_without_its_nuisance_parameters():
    parameters = BOUNDS | {"offset": {"value": 0.0, "sd": 0.05}}
    whole, results = interrupted_at_each_call(Interruptible, parameters)
    assert whole.nuisance and results[-1].verdict == "accepted"
    for result in results:
        assert result.uncertainty["k"] in (None, pytest.approx(whole.uncertainty["k"]))
