import io
import pickle

import numpy as np
import pytest
from scipy.special import erfc
from svpen_pde import Equation, Samples, SoftSensor, predict
from svpen_pde._sensor.health import StuckMonitor

from svpen_core import InputError

HEAT, NOISE = Equation(terms={"u_xx": 0.1}), 0.01
X, T = np.array([0, 0.15, 0.45, 0.6, 0.8, 1]), np.arange(900) * 0.1


def field(x):
    depths = {omega: np.multiply.outer(x, (omega / 0.2) ** 0.5) for omega in (0.31, 0.7, 2.3)}
    return 20 + sum(np.exp(-d) * np.sin(np.subtract.outer(w * T, d)) for w, d in depths.items())


def readings():
    return np.random.default_rng(0).normal(field(X), NOISE)


def run(rows, references=()):
    sensor, references = SoftSensor(HEAT, X, [0.3]), [*references, *[None] * len(T)]
    found = [sensor.update(t, u, reference=r) for t, u, r in zip(T, rows, references, strict=False)]
    return found, np.array([one.u[0] for one in found]) - field(0.3)


def test_as_good_as_offline_with_an_interval():
    found, errors = run(readings())
    offline = predict(HEAT, Samples.of(X, T, readings()), [0.3]).u[:, 0] - field(0.3)
    assert np.hypot(errors.std(), NOISE) < 1.3 * np.hypot(offline.std(), NOISE)
    margins = np.array([one.high[0] - one.u[0] for one in found])
    assert (abs(errors) < margins).mean() > 0.95 and np.median(margins) < 5 * NOISE
    assert not any(one.faults for one in found)


def test_memory_does_not_grow():
    sensor, sizes = SoftSensor(HEAT, X, [0.3]), []
    for row, (t, u) in enumerate(zip(T, readings(), strict=True)):
        sensor.update(t, u, reference=[u[1]])
        if row in (200, 899):
            sizes.append(len(pickle.dumps(sensor)))
    assert sizes[1] < sizes[0] + 100


@pytest.mark.parametrize(("sensor", "value"), [(1, np.nan), (0, -999)])
def test_a_sensor_drops_out_and_returns(sensor, value):
    rows = readings()
    rows[400:600, sensor] = value
    found, errors = run(rows)
    assert "missing" in found[400].notes[0] and "used again" in found[600].notes[0]
    assert found[500].faults == {X[sensor]: "missing"} and errors[400:].std() < 2 * NOISE


@pytest.mark.parametrize("spike", [(0, 4), (0, slice(None)), (slice(12, 15), 2), (31, 0)])
def test_an_early_spike_is_forgotten(spike):
    rows = readings()
    rows[:, 2] += np.maximum(T - 40, 0) * 0.02
    rows[spike] = 85
    found, errors = run(rows)
    assert any("forgotten" in note for one in found for note in one.notes)
    assert found[-1].faults == {X[2]: "drifting"} and abs(errors[-100:]).max() < 10 * NOISE
    assert found[300].high - found[300].u < 10 * NOISE


def test_a_drifting_sensor_is_set_aside():
    rows = readings()
    rows[:, 2] += np.maximum(T - 40, 0) * 0.02
    found, errors = run(rows)
    assert found[-1].faults == {0.45: "drifting"} and not found[400].faults
    assert abs(errors[600:]).max() < 0.1


def test_an_end_sensors_drift_shows_beside_errors_of_position_and_gain():
    rows = field(X + np.array([0, 0.02, -0.02, 0, 0.01, 0]))
    rows = np.random.default_rng(0).normal(20 + (rows - 20) * [1, 1.04, 0.97, 1, 1, 1], NOISE)
    rows[:, 0] += np.maximum(T - 45, 0) * 0.008
    found, _ = run(rows)
    assert found[-1].faults == {0: "drifting"} and not any(one.faults for one in found[:450])


@pytest.mark.parametrize(("sensor", "last"), [(2, 401), (2, 600), (0, 401)])
def test_a_spike_reaches_neither_the_estimate_nor_the_interval(sensor, last):
    rows = readings()
    rows[400:last, sensor] = 85
    found, errors = run(rows)
    assert found[400].faults == {X[sensor]: "jumping"} and not found[last + 1].faults
    assert abs(errors[400:]).max() < 0.1 and found[-1].high[0] - found[-1].u[0] < 5 * NOISE


def test_a_true_step_at_an_end_is_believed_from_its_second_reading():
    rows = readings()
    rows[400:, 0] += 30
    assert not run(rows)[0][401].faults


def test_a_stuck_sensor_stays_aside():
    rows = readings()
    rows[400:, 1] = rows[400, 1]
    assert all(one.faults == {0.15: "drifting"} for one in run(rows)[0][500:])


@pytest.mark.parametrize("sensor", [0, 2])
def test_a_sensor_that_sticks_at_a_steady_state_is_reported(sensor):
    rows = np.random.default_rng(0).normal(20 + X, NOISE, (len(T), len(X)))
    rows[400:600, sensor] = rows[400, sensor]
    found, _ = run(rows)
    assert all(one.faults == {X[sensor]: "drifting"} for one in found[425:600])
    assert not any(one.faults for one in found[:400] + found[600:])


@pytest.mark.parametrize("resolution", [NOISE, 3 * NOISE, 10 * NOISE])
def test_a_coarse_sensor_that_settles_is_not_called_stuck(resolution):
    rows = np.random.default_rng(0).normal(20 + X + np.exp(-T / 10)[:, None], NOISE)
    monitor = StuckMonitor(len(X))
    assert not any(monitor.stuck(row) for row in np.round(rows / resolution) * resolution)


def test_calibration_removes_what_the_sensors_get_wrong():
    rows = 20 + (readings() - 20) * [1, 1.1, 0.9, 1, 1, 1] + [0, 0.2, 0.1, 0, 0, 0]
    assert abs(run(rows)[1][400:]).mean() > 0.1
    references = field(0.3)[:400]
    assert abs(run(rows, references)[1][400:]).mean() < NOISE
    references[200] = 85  # what a digital thermometer reads after a loss of power
    assert abs(run(rows, references)[1][400:]).mean() < NOISE


def switched_on(level):
    """Readings and the truth at 0.3 of a rod that rests for 400 rows, until one end is stepped."""
    x, since = np.append(X, 0.3), np.maximum(T - 40, 1e-9)[:, None]
    u = level + 30 * erfc((x + 0.05) / np.sqrt(0.4 * since))
    return np.random.default_rng(0).normal(u, NOISE), u[:, -1]


def errors_and_margins(found, truth):
    u, high = np.array([[one.u[0], one.high[0]] for one in found]).T
    return abs(u - truth), high - u


@pytest.mark.parametrize("level", [20, 1000])
def test_a_calibration_at_rest_gives_way_to_the_equation_when_the_drive_changes(level):
    rows, truth = switched_on(level)
    plain, _ = errors_and_margins(run(rows[:, :-1])[0], truth)
    errors, margins = errors_and_margins(run(rows[:, :-1], rows[:300, -1])[0], truth)
    assert errors[400:].mean() < 1.1 * plain[400:].mean()
    assert (errors < margins)[400:].mean() > 0.95 and np.median(margins[300:400]) < 3 * NOISE


def test_an_offset_learnt_at_rest_stays_corrected_when_the_drive_changes():
    rows, truth = switched_on(20)
    errors, _ = errors_and_margins(run(rows[:, :-1] + 0.3, rows[:300, -1])[0], truth)
    assert errors[450:].mean() < 3 * NOISE


def test_a_stand_in_learnt_at_rest_follows_a_change_of_the_drive():
    rows, truth = switched_on(20)
    rows[300:, 2] = np.nan
    errors, margins = errors_and_margins(run(rows[:, :-1])[0], truth)
    assert errors[500:].max() < 0.1 and (errors < margins)[400:].mean() > 0.95


def test_the_first_intervals_hold():
    errors, margins = errors_and_margins(run(readings())[0], field(0.3))
    assert margins[0] == np.inf and np.isfinite(margins[1:]).all() and (errors < margins)[:20].all()


def test_calibration_learns_a_plain_delay():
    rows = np.random.default_rng(0).normal(20, 1, (len(T), len(X)))
    delayed = np.roll(rows[:, 1], 12)
    found, _ = run(rows, delayed[:600])
    assert [one.u[0] for one in found[610:]] == pytest.approx(delayed[610:], abs=1e-3)


def test_standard_input(svpen, monkeypatch):
    HEAT.save("model.json")
    text = "time,A,B,C\n2024-03-15 12:00:00,1,2,3\nnonsense\n2024-03-15 12:00:01,1,,3\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    done = svpen("pde", "live", "model.json", "--positions", "0,0.5,1", "--at", "0.25")
    header, first, second = (line.split(",") for line in done.out.splitlines())
    assert (done.status, header[2], float(second[1]) - float(first[1])) == (0, "u", 1)
    assert float(second[2]) == pytest.approx(1.5) and second[-1] == "missing at 0.5"
    assert "Row 2 was skipped" in done.err


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("Scan,Logged,T1,T2,T3\n", "{n},2024-03-15 12:0{n}:00,1,2,3\n", []),
        ("", "{n},2024-03-15 12:0{n}:00,1,2,3\n", []),
        ("n,age (s),T1,V,T2,T3\n", "{n},{seconds},1,12,2,3\n", ["--sensors", "t*"]),
    ],
)
def test_a_row_counter_is_not_the_time(svpen, monkeypatch, header, row, options):
    HEAT.save("model.json")
    text = header + "".join(row.format(n=n, seconds=60 * n) for n in (1, 2, 3))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    done = svpen("pde", "live", "model.json", "--positions", "0,0.5,1", "--at", "0.25", *options)
    t, u = np.loadtxt(done.out.splitlines()[1:], delimiter=",", usecols=(1, 2)).T
    assert list(np.diff(t)) == [60, 60] and u == pytest.approx(1.5)


def test_a_row_counter_alone_is_refused(svpen, monkeypatch):
    HEAT.save("model.json")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"scan,A,B,C\n1,1,2,3\n")))
    done = svpen("pde", "live", "model.json", "--positions", "0,0.5,1", "--at", "0.25")
    assert done.status == 2 and "may only count the rows" in done.err


def test_a_serial_line_with_its_faults(svpen, monkeypatch):
    HEAT.save("model.json")
    start = b"# logger 2\r\nt,A \xb0C,B,C,\r\n10,1,2,3,\r\n"
    spoilt = b"11,1,212,1,2,3,\n13,1,\n\xff14,1,2,3,\n"
    restart = b"15,1,2,3,\n0,1,2,3,\n1,1,2,3,\n2,1,2,3,\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(start + spoilt + restart)))
    done = svpen("pde", "live", "model.json", "--positions", "0,0.5,1", "--at", "0.25")
    t, u = np.loadtxt(done.out.splitlines()[1:], delimiter=",", usecols=(1, 2)).T
    assert list(t) == [10, 15, 1, 2] and u == pytest.approx(1.5)
    assert done.err.count("was skipped") == 4 and "clock went back" in done.err


def test_refusals():
    sensor = SoftSensor(HEAT, X, [0.3])
    sensor.update(1, X)
    for t, row, message in [(1, X, "not later"), (2, X[1:], "6 numbers"), (2, "abc", "numbers")]:
        with pytest.raises(InputError, match=message):
            sensor.update(t, row)
    with pytest.raises(InputError, match="unit of the positions"):
        SoftSensor(HEAT, X, [30])
