"""The live soft sensor at a hidden sensor, beside `predict` and ridge regression."""

import time

import numpy as np
from svpen_pde import SoftSensor, predict

CALIBRATED = 0.4  # the share of the record for which the temporary sensor is there


def rms(errors):
    return float(np.sqrt(np.nanmean(np.square(errors))))


def replay(equation, table, hidden, calibrated=0):
    """Estimates (time, then u, low and high), the sensors' faults, and the seconds a reading."""
    others = np.delete(np.arange(len(table.x)), hidden)
    sensor, start = SoftSensor(equation, table.x[others], [table.x[hidden]]), time.process_time()
    found = [
        sensor.update(t, u[others], reference=[u[hidden]] if row < calibrated else None)
        for row, (t, u) in enumerate(zip(table.t, table.u, strict=True))
    ]
    seconds = (time.process_time() - start) / len(found)
    drifts = np.mean(["drifting" in one.faults.values() for one in found])
    return np.array([[one.u[0], one.low[0], one.high[0]] for one in found]), drifts, seconds


def ridge(table, hidden, calibrated):
    """On the other sensors' last readings, with lags and penalty chosen on the last quarter."""
    filled = table.filled().u
    others, target, trials = np.delete(filled, hidden, axis=1), filled[:, hidden], []
    for lags in (1, 5, 20):
        padded = np.pad(others, ((lags - 1, 0), (0, 0)), "edge")
        features = np.hstack([padded[lag : lag + len(others)] for lag in range(lags)])
        runs = []
        for count in (3 * calibrated // 4, calibrated):
            centred, mean = features - features[:count].mean(axis=0), target[:count].mean()
            sizes, axes = np.linalg.eigh(centred[:count].T @ centred[:count])
            moment = axes.T @ centred[:count].T @ (target[:count] - mean)
            penalties = sizes.mean() * np.geomspace(1e-9, 1, 10)
            runs.append(mean + centred @ (axes @ (moment[:, None] / (sizes[:, None] + penalties))))
        checked = slice(3 * calibrated // 4, calibrated)
        trials += [
            (rms((a - target)[checked]), b) for a, b in zip(runs[0].T, runs[1].T, strict=True)
        ]
    return min(trials, key=lambda trial: trial[0])[1]


def compare(equation, samples, hidden):
    """RMSE offline, live, calibrated and by ridge; coverage; share of false alarms; seconds."""
    table = samples.grid
    truth, count = table.u[:, hidden], int(CALIBRATED * len(table.t))
    offline = predict(equation, samples, [table.x[hidden]]).checks[0]["rmse"]
    live, drifts, _ = replay(equation, table, hidden)
    tuned, _, seconds = replay(equation, table, hidden, count)
    inside = np.mean(((live[:, 1] <= truth) & (truth <= live[:, 2]))[np.isfinite(truth)])
    later = [rms((u - truth)[count:]) for u in (tuned[:, 0], ridge(table, hidden, count))]
    return offline, rms(live[:, 0] - truth), *later, inside, drifts, seconds
