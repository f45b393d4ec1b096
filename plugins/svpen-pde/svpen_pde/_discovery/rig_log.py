"""The user's experiments as the scaled `Log` that a rig is fitted to."""

from dataclasses import replace

import numpy as np

from .._data.samples import Samples, Scale, even_indices
from .._rig.log import Log, StatedEnd
from .._rig.records import Record, tables
from .options import Options
from .rig_units import Units

MAX_SENSORS, MAX_RECORDS = 16, 8


def scaled_log(experiments: list[Samples], options: Options) -> tuple[Log, Units, list[int]] | None:
    """The scaled records, and the experiment that each is from. None if one has no record."""
    x = np.unique(np.concatenate([np.unique(one.x) for one in experiments]))
    x, names = x[even_indices(len(x), MAX_SENSORS)], list(experiments[0].inputs)
    u = np.concatenate([one.u for one in experiments])
    duration = max(np.ptp(one.t) for one in experiments)
    x0, length, t0, mean, std = map(
        float, (x[0], np.ptp(x), experiments[0].t[0], u.mean(), u.std())
    )
    scale = Scale(x0, length, t0, float(duration), mean, std)
    sizes = [np.std(np.concatenate([one.inputs[k][1] for one in experiments])) or 1 for k in names]
    scaled_x, runs = (x - scale.x0) / scale.length, []
    for number, one in enumerate(experiments):
        inputs = {
            name: ((one.inputs[name][0] - one.t[0]) / duration, one.inputs[name][1] / size)
            for name, size in zip(names, sizes, strict=True)
        }
        scaled = replace(replace(scale, t0=one.t[0]).apply(one), inputs=inputs)
        found = tables(scaled, scaled_x, names)
        runs += [(number, table) for table in found if table.measured.any(axis=0).sum() >= 3]
    if len({number for number, _ in runs}) < len(experiments):
        return None
    runs = sorted(
        sorted(runs, key=lambda run: -len(run[1].t))[:MAX_RECORDS], key=lambda run: run[0]
    )
    places = (np.array(options.domain or x[[0, -1]]) - scale.x0) / scale.length
    conditions = sorted(scale.conditions(options.conditions).items(), reverse=True)
    stated = {end: StatedEnd(places[end], dx, value) for (end, dx), value in conditions if dx < 2}
    noise = np.array([(options.noise[p] / scale.std) ** 2 for p in x]) if options.noise else None
    tolerances = options.tolerances(scale, experiments[0].units)
    records = [Record.of(table) for _, table in runs]
    log = Log(scaled_x, records, -scale.x0 / scale.length, stated, tolerances, noise)
    return log, Units(scale, dict(zip(names, sizes, strict=True))), [number for number, _ in runs]
