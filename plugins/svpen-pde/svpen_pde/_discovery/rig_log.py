"""The user's experiments as the scaled `Log` that a rig is fitted to."""

from dataclasses import replace

import numpy as np

from .._data.runs import MIN_SENSORS, unbroken_runs
from .._data.samples import Samples, Scale, even_indices
from .._rig.log import Log, StatedEnd
from .._rig.records import Record, table_of
from .options import Options, zero_is_arbitrary
from .rig_units import Units

MAX_SENSORS, MAX_RECORDS = 16, 8


def scaled_log(experiments: list[Samples], options: Options) -> tuple[Log, Units] | None:
    """The scaled records, and the way back to the user's units. None if an experiment has none."""
    stated_x = np.unique(np.concatenate([np.unique(one.x) for one in experiments]))
    chosen = stated_x[even_indices(len(stated_x), MAX_SENSORS)]
    pieces = [unbroken_runs(one.take(np.isin(one.x, chosen))) for one in experiments]
    if not all(pieces):
        return None
    x = np.unique(np.concatenate([np.unique(run.x) for own in pieces for run in own]))
    names = list(experiments[0].inputs)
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
        for run in pieces[number]:
            scaled = replace(replace(scale, t0=one.t[0]).apply(run), inputs=inputs)
            table = table_of(scaled, scaled_x, names)
            if table is not None and table.measured.any(axis=0).sum() >= MIN_SENSORS:
                runs.append((number, table))
    if len({number for number, _ in runs}) < len(experiments):
        return None
    # Each experiment keeps its largest run, which comes first among its own.
    runs.sort(key=lambda run: -run[1].measured.sum())
    largest = dict(runs[::-1])
    runs.sort(key=lambda run: run[1] is not largest[run[0]])
    runs = sorted(runs[:MAX_RECORDS], key=lambda run: run[0])
    places = (np.array(options.domain or stated_x[[0, -1]]) - scale.x0) / scale.length
    conditions = sorted(scale.conditions(options.conditions).items(), reverse=True)
    stated = {end: StatedEnd(places[end], dx, value) for (end, dx), value in conditions if dx < 2}
    noise = np.array([(options.noise[p] / scale.std) ** 2 for p in x]) if options.noise else None
    tolerances = options.tolerances(scale, experiments[0].units)
    records = [replace(Record.of(table), experiment=number) for number, table in runs]
    centred = any(zero_is_arbitrary(one, options.library) for one in experiments)
    zero = None if centred else -scale.mean / scale.std
    log = Log(scaled_x, records, -scale.x0 / scale.length, stated, tolerances, noise, zero)
    return log, Units(scale, dict(zip(names, sizes, strict=True)), [number for number, _ in runs])
