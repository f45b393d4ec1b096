"""`svpen train`, the estimator file, and inverse mode."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from svpen_core import Band, ForwardModel, InputError, Inverter, Network, Problem, solve, train
from svpen_core._components.neural import storage
from svpen_core._components.neural.estimator import TrainedEstimator
from svpen_core._training.own_samples import from_file

TIMES = np.linspace(0, 4, 40)
BOUNDS = {"rate": {"bounds": (0.5, 3), "unit": "1/s"}, "amplitude": (1, 4)}
QUICK = {"samples": 400, "epochs": 40}


def decay(rate, amplitude, times=TIMES):
    return amplitude * np.exp(-rate * times)


def on_axis(times, parameters=BOUNDS, **more):
    def model(rate, amplitude):
        return decay(rate, amplitude, times)

    return Problem(model, parameters, axis=times, errors="norm", **more)


def guessed(path, problem, measured):
    observations = problem.observe([measured])
    values = TrainedEstimator(path, problem).states(observations.values, observations.slices)[0]
    return dict(zip(problem.space.names, values, strict=True))


CLEAN, TRUTH = decay(1.3, 2.5), {"rate": 1.3, "amplitude": 2.5}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "g1.safetensors"
    return train(on_axis(TIMES), out, samples=1000, epochs=60, error_estimator=True)


def test_the_split_and_the_test_errors_are_reported(trained):
    assert (trained.sizes, trained.calls) == ((700, 150, 150), 1000)
    fresh = np.random.default_rng(1).uniform([0.5, 1], [3, 4], (200, 2))
    found = TrainedEstimator(trained.path, trained.problem).states(
        np.array([decay(*s) for s in fresh])
    )
    for name, error in zip(TRUTH, np.median(np.abs(found - fresh), axis=0), strict=True):
        assert error < 0.01
        assert trained.errors[name]["median"] == pytest.approx(error, rel=0.5)
    assert not trained.notes


@pytest.mark.parametrize("solver", ["surrogate", "gauss-newton", "svpen"])
def test_a_good_guess_costs_one_call_with_any_solver(trained, solver):
    options = {"estimator": trained.path, "threshold": 0.05, "uncertainty": False}
    result = solve(trained.problem, CLEAN, solver=solver, **options)
    assert (result.verdict, result.mode, result.calls) == ("accepted", "inverse", 1)


def test_a_bad_guess_is_optimized_and_the_estimator_stays_as_it_was(trained):
    wide = on_axis(TIMES, {"rate": (0.1, 9), "amplitude": (0.1, 20)})
    inverter = Inverter(wide, "svpen", estimator=trained.path, threshold=0.05)
    content, guess = trained.path.read_bytes(), inverter.estimator.guess(CLEAN[None])
    result = inverter.solve(decay(6, 15))
    assert (result.verdict, result.mode) == ("accepted", "optimization")
    assert trained.path.read_bytes() == content
    assert np.array_equal(inverter.estimator.guess(CLEAN[None]), guess)


def test_a_pretrained_error_estimator_knows_the_error_of_its_own_problem(trained):
    estimator = TrainedEstimator(trained.path, trained.problem)
    module, focus = estimator.pretrained(estimator.network, 2, 3.0)
    points = np.random.default_rng(0).uniform(size=(100, 2))
    errors = [np.linalg.norm(decay(*s) - CLEAN) for s in trained.problem.space.values(points)]
    arguments = estimator.inputs(CLEAN[None]), np.arcsinh(focus.offsets(points))
    labels = 3 * module(*(torch.tensor(a, dtype=torch.float32) for a in arguments)).tanh().amax(0)
    assert np.corrcoef([focus.error(label, 3) for label in labels.tolist()], errors)[0, 1] > 0.98
    options = {"solver": "svpen", "estimator": trained.path, "threshold": 1e-4}
    assert solve(trained.problem, CLEAN, **options).verdict == "accepted"
    other = TrainedEstimator(trained.path, on_axis(TIMES, BOUNDS | {"amplitude": (1, 9)}))
    assert other.pretrained(other.network, 2, 3.0) is None


def test_other_bounds_units_order_and_axes_give_the_same_state(trained):
    parameters = {"amplitude": {"start": 9}, "rate": {"bounds": (1, 500), "unit": "1/min"}}
    found = guessed(trained.path, on_axis(TIMES, parameters), CLEAN)
    assert found == pytest.approx({"rate": 78, "amplitude": 2.5}, rel=0.01)
    finer = np.linspace(5, -1, 500)
    assert guessed(trained.path, on_axis(finer), decay(1.3, 2.5, finer)) == pytest.approx(
        TRUTH, 0.01
    )


def test_another_band_and_length_still_solves(trained):
    later = np.linspace(1, 2, 7)
    result = solve(on_axis(later), decay(1.3, 2.5, later), estimator=trained.path, threshold=1e-6)
    assert result.state == pytest.approx(TRUTH, rel=1e-3)


def test_other_parameters_are_refused_by_name(trained):
    with pytest.raises(InputError, match="finds rate, amplitude, but the free parameters are rate"):
        Inverter(on_axis(TIMES, BOUNDS | {"amplitude": 2}), estimator=trained.path)
    with pytest.raises(InputError, match="cannot be used here"):
        parameters = BOUNDS | {"rate": {"bounds": (1, 2), "unit": "K"}}
        Inverter(on_axis(TIMES, parameters), estimator=trained.path)


def test_a_guess_needs_no_torch_and_equals_torchs(trained):
    estimator = TrainedEstimator(trained.path, trained.problem)
    outputs = estimator.module()(torch.tensor(estimator.inputs(CLEAN[None]), dtype=torch.float32))
    states = [
        p.state(o) for p, o in zip(estimator.header.parameters, outputs[0].tolist(), strict=True)
    ]
    assert states == pytest.approx(estimator.states(CLEAN[None])[0], rel=1e-5)
    script = (
        "import sys; from svpen_core._cli import main\n"
        "try: main(['solve', '--example', 'decay', '--solver', 'svpen', '--threshold', '1e9',"
        f" '--estimator', {str(trained.path)!r}])\n"
        "except SystemExit as stop: sys.exit(stop.code or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_damaged_and_foreign_files_are_refused(trained, tmp_path):
    content, path = trained.path.read_bytes(), tmp_path / "bad.safetensors"
    flipped = content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]
    cases = [
        (b"", "not an estimator"),
        (b"rate,amplitude\n1,2\n", "not an estimator"),
        (content[:-100], "damaged"),
        (flipped, "damaged"),
        (content.replace(b'version\\":2', b'version\\":7'), "format version 7"),
    ]
    for written, message in cases:
        path.write_bytes(written)
        with pytest.raises(InputError, match=message):
            TrainedEstimator(path, trained.problem)
    save_file({"weights": np.ones(3)}, path)
    with pytest.raises(InputError, match="another program"):
        TrainedEstimator(path, trained.problem)
    header, arrays = storage.read(trained.path)
    storage.write(tmp_path / "b", header.model_copy(update={"network": {"use": "gone"}}), arrays)
    with pytest.raises(InputError, match="Unknown network 'gone'"):
        TrainedEstimator(tmp_path / "b", trained.problem)


def test_the_seed_alone_decides(tmp_path):
    before = torch.get_rng_state()
    files = [
        storage.read(train(on_axis(TIMES), tmp_path / name, samples=50, epochs=2, seed=seed).path)
        for name, seed in [("a", 1), ("b", 1), ("c", 2)]
    ]
    assert torch.equal(torch.get_rng_state(), before)
    first, again, other = (arrays["g1.0.weight"] for _, arrays in files)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_noise_is_learnt_so_that_guesses_are_as_good_as_fits(tmp_path):
    problem = Problem(decay, BOUNDS, noise=0.03)
    path = train(problem, tmp_path / "g1", samples=1000, epochs=60).path
    rows = CLEAN + 0.03 * np.random.default_rng(0).standard_normal((300, 40))
    deviations = solve(problem, rows[0]).uncertainty
    errors = TrainedEstimator(path, problem).states(rows) - [1.3, 2.5]
    assert (np.sqrt(np.mean(errors**2, axis=0)) < 1.3 * np.array([*deviations.values()])).all()


def test_training_without_noise_still_bears_some(trained):
    rows = CLEAN + 0.01 * np.random.default_rng(0).standard_normal((300, 40))
    deviations = solve(Problem(decay, BOUNDS, noise=0.01), CLEAN).uncertainty
    scatter = TrainedEstimator(trained.path, trained.problem).states(rows).std(axis=0)
    assert (scatter < 2 * np.array([*deviations.values()])).all()


@pytest.mark.parametrize("header", ["y3,y1,y2", "t=7.5,t=0.5,t=2"])
def test_columns_are_put_in_the_order_that_their_names_give(header, tmp_path):
    (tmp_path / "set.csv").write_text(f"rate,amplitude,{header}\n1,2,30,10,20\n2,3,31,11,21\n")
    data = from_file(tmp_path / "set.csv", on_axis(np.array([0.5, 2, 7.5])), [])
    assert data.outputs.tolist() == [[10, 20, 30], [11, 21, 31]]


class Sloping(ForwardModel):
    def simulate(self, rate, amplitude):
        return decay(rate, amplitude)

    def linear_terms(self):
        return np.ones((1, 40))


def test_a_baseline_does_not_mislead_the_guess(tmp_path):
    problem = Problem(Sloping(), BOUNDS)
    path = train(problem, tmp_path / "g1", **QUICK).path
    assert guessed(path, problem, CLEAN + 7) == pytest.approx(TRUTH, rel=0.02)


class Named(ForwardModel):
    def simulate(self, a, b):
        if a > 0.9:
            raise RuntimeError("diverged")
        return {"sum": 1e6 * (a + b), "gap": 1e-6 * (a - b), "margin": 0.8 - b}

    def requirements(self):
        return [Band(of="margin", min=0)]


def test_named_outputs_go_by_name_and_unusable_runs_are_counted(tmp_path):
    problem = Problem(Named(), {"a": (0, 1), "b": (0, 1)})
    training = train(problem, tmp_path / "g1", observed=["sum", "gap"], **QUICK)
    assert training.dropped["the simulator failed"] == 40
    assert 60 <= training.dropped["the state is not possible"] <= 80
    assert sum(training.sizes) + sum(training.dropped.values()) == 400
    found = guessed(training.path, problem, {"gap": 0.3e-6, "sum": 0.7e6})
    assert found == pytest.approx({"a": 0.5, "b": 0.2}, abs=0.01)


def test_parameters_that_the_observation_does_not_determine_are_named(tmp_path):
    problem = Problem(
        lambda a, idle: a * TIMES, {"a": {"bounds": (1, 99), "log": True}, "idle": (0, 1)}
    )
    (note,) = train(problem, tmp_path / "g1", **QUICK).notes
    assert note.startswith("The guesses of idle are")


@pytest.mark.parametrize("network", ["mlp", {"use": "vgg13", "width": 2}], ids=["mlp", "vgg13"])
def test_the_papers_networks_train_and_serve_another_length(network, tmp_path):
    settings = {"samples": 200, "epochs": 15, "learning_rate": 0.005, "network": network}
    training = train(on_axis(TIMES), tmp_path / "g1", **settings)
    assert training.errors["amplitude"]["median"] < 0.3
    longer = np.linspace(9, 12, 90)
    assert np.isfinite([*guessed(training.path, on_axis(longer), 1 / longer).values()]).all()


def test_own_samples_are_read_in_any_usual_form(tmp_path):
    states = np.random.default_rng(0).uniform([0.5, 1], [3, 4], (300, 2))
    rows = np.array([decay(*state) for state in states])
    np.savez(tmp_path / "set.npz", rate=states[:, 0], amplitude=states[:, 1], y=rows, t=TIMES)
    table = np.column_stack([states[:, 1], 60 * states[:, 0], rows])
    lines = [";".join(map(repr, row)).replace(".", ",") for row in table.tolist()]
    lines[5] = lines[5].rpartition(";")[0] + ";"
    header = ";".join(["Amplitude", "Rate (1/min)", *(f"y{i}" for i in range(40))])
    (tmp_path / "set.csv").write_text("\n".join(["Runs of March", header, *lines]))
    for name, dropped in [("set.npz", {}), ("set.csv", {"a value is missing": 1})]:
        training = train(on_axis(TIMES), tmp_path / f"{name}.g1", data=tmp_path / name, epochs=40)
        assert training.dropped == dropped
        assert guessed(training.path, on_axis(TIMES), CLEAN) == pytest.approx(TRUTH, rel=0.02)
    with pytest.raises(InputError, match=r"40 values for each sample .* an observation has 20"):
        train(on_axis(TIMES[::2]), tmp_path / "g1", data=tmp_path / "set.npz")
    with pytest.raises(InputError, match="no column 'k'"):
        train(
            Problem(lambda k: k * TIMES, {"k": (0, 1)}), tmp_path / "g1", data=tmp_path / "set.csv"
        )


def test_a_journal_keeps_the_simulations_and_serves_a_later_training(svpen):
    command = ["train", "--example", "decay", "--epochs", "2", "--journal", "run", "--json"]
    first = json.loads(svpen(*command, "--samples", "100", "--out", "a").out)
    again = json.loads(svpen(*command, "--samples", "0", "--out", "b").out)
    assert (first["calls"], again["calls"]) == (100, 0)
    assert first["samples"] == again["samples"] == {"training": 70, "validation": 15, "test": 15}


def test_a_problem_file_may_name_its_estimator_and_its_training(svpen, tmp_path):
    svpen("init", "decay", ".")
    file = tmp_path / "problem.toml"
    table = '\n[training]\nsamples = 300\nepochs = 30\nnetwork = { use = "small", width = 32 }\n'
    file.write_text('estimator = "g1.safetensors"\n' + file.read_text() + table)
    run = svpen("train", "problem.toml", "--out", "g1.safetensors")
    assert "Trained on 210 samples with noise" in run.out
    result = json.loads(svpen("solve", "problem.toml", "--threshold", "1e4", "--json").out)
    assert result["mode"] == "inverse"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "taken"], "exists already"),
        (["--out", "taken/g1"], "cannot be written"),
        (["--samples", "5"], "at least 20"),
        (["--network", "vgg"], "Did you mean 'vgg13'"),
        (["--set", "training.epoch=3"], "Did you mean 'epochs'"),
        (["--data", "absent.csv"], "no file"),
        (["--device", "cuda"], "no CUDA GPU"),
        (["--samples", "100000", "--set", "data.axis.step=0.001"], "limit"),
        (["--samples", "0", "--journal", "empty"], "no call"),
        (["--set", "parameters.rate=1", "--set", "parameters.amplitude=1"], "fixed"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(
    svpen, tmp_path, monkeypatch, options, message
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    (tmp_path / "taken").write_text("mine")
    run = svpen("train", "--example", "decay", "--out", "g1", *options)
    assert run.status == 2
    assert message in run.err
    assert (tmp_path / "taken").read_text() == "mine"
    assert not (tmp_path / "g1").exists()


def test_a_simulator_that_never_runs_is_given_up_soon(tmp_path):
    calls = []

    def broken(a):
        calls.append(a)
        raise RuntimeError("no licence")

    with pytest.raises(InputError, match=r"keeps failing.*no licence"):
        train(Problem(broken, {"a": (0, 1)}), tmp_path / "g1")
    assert len(calls) < 100


def test_a_network_that_no_plugin_announces_is_refused(tmp_path):
    class Mine(Network):
        pass

    with pytest.raises(InputError, match="not registered"):
        train(on_axis(TIMES), tmp_path / "g1", network=Mine())
