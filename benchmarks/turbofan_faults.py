"""One simulated engine: the time that a point takes, and planted faults, biases and wrong days."""

import time

import numpy as np
from markdown_table import heading, row
from svpen_turbofan import Engine

from svpen_core import Problem

NOISE = 0.001
DESIGN = {
    "bypass_ratio": 5.1, "air_flow": 355, "fan_pressure_ratio": 1.7, "lpc_pressure_ratio": 2.0,
    "hpc_pressure_ratio": 8.12, "burner_temperature": 1515, "fan_efficiency": 0.89,
    "lpc_efficiency": 0.87, "hpc_efficiency": 0.87, "hpt_efficiency": 0.89, "lpt_efficiency": 0.90,
}  # fmt: skip
SENSORS = (
    "T13", "P13", "T25", "P25", "T3", "P3", "T45", "P45", "T5", "P5", "fuel_flow", "thrust",
    "N1", "N2",
)  # fmt: skip
PARTS = ("fan", "lpc", "hpc", "hpt", "lpt")
FAULTS = [f"{part}_{what}" for what in ("efficiency", "flow_capacity") for part in PARTS]
THRUSTS = (100, 85, 30)
# An engine that the calibration does not expect, and with a compressor that it cannot match.
UNUSUAL = {
    "lpc_pressure_ratio": 2.3, "hpc_pressure_ratio": 7.1, "hpt_efficiency": 0.86,
    "burner_pressure_ratio": 0.95, "core_nozzle_efficiency": 0.96, "fan_loss_rise": 0.5,
    "hpc_loss_slope": -1.5, "hpt_loss_slope": 2, "speed_line_slope": 1.5,
}  # fmt: skip


def known_engine():
    return Engine(DESIGN, noise=f"{100 * NOISE} %")


def readings(engine, rng, thrusts=THRUSTS, sensors=SENSORS, **changes):
    """A noisy row for each thrust, on a day whose noisy temperature and pressure are stated."""
    day = {"ambient_temperature": rng.uniform(273, 303), "ambient_pressure": rng.uniform(98, 103)}
    changes, rows = {name: engine.state[name] + size for name, size in changes.items()}, []
    for thrust in thrusts:
        outputs = engine.run(thrust=f"{thrust} %", **day, **changes)
        true = {name: outputs[name] for name in sensors} | day
        rows.append({name: value * (1 + NOISE * rng.normal()) for name, value in true.items()})
    return rows


def unknown_engine(rng):
    """An unusual engine whose sensors were each off by about 1 % when new, and its calibration."""
    offsets = {f"{name}_bias": rng.normal() for name in SENSORS}
    true = Engine(DESIGN | UNUSUAL | offsets)
    healthy = readings(true, rng) + readings(true, rng)
    given = {name: DESIGN[name] for name in ("bypass_ratio", "air_flow")}
    design = {"thrust": true.run(thrust="100 %")["thrust"]}
    return true, Engine(given, design, healthy, noise=f"{100 * NOISE} %")


def names(explanation):
    return [change.name for change in explanation.changes]


def blames_a_component(diagnosis):
    """Whether every explanation that is given involves one."""
    rivals = diagnosis.explanations
    return bool(rivals) and all(set(names(each)) & set(FAULTS) for each in rivals)


def series(engine, rng, count, changes, thrusts=THRUSTS):
    """`changes` gives those of each test, from its number."""
    return [
        each | {"test": test}
        for test in range(1, count + 1)
        for each in readings(engine, rng, thrusts, **changes(test))
    ]


def speed(_):
    design = DESIGN | {"burner_efficiency": 0.995}
    points = {
        "climb": {"thrust": "85 %"},
        "approach": {"thrust": "30 %"},
        "idle": {"thrust": "7 %"},
        "cruise": {"thrust": 24, "altitude": 10668, "mach": 0.8},
    }
    problems = {"design": Problem("huracan", design)}
    for name, point in points.items():
        problems[name] = Problem({"use": "huracan-off-design", "points": {name: point}}, design)
    least = dict.fromkeys(problems, np.inf)
    for _ in range(10):
        for name, problem in problems.items():
            start = time.process_time()
            for _ in range(100):
                problem.model.simulate(**problem.space.fixed)
            least[name] = min(least[name], (time.process_time() - start) / 100)
    heading("One call of the model", "point", "microseconds", "times design")
    for name, seconds in least.items():
        row(name, f"{1e6 * seconds:.0f}", f"{seconds / least['design']:.1f}")


def faults(arguments):
    rng, draws, known = np.random.default_rng(0), arguments.draws, known_engine()
    # Each unknown engine has its own offsets and its own noisy healthy readings.
    engines = {"known": [(known, known)], "calibrated": [unknown_engine(rng) for _ in range(5)]}

    counts = {"known": draws, "calibrated": draws // 4}

    def diagnoses(kind, thrusts, changes):
        pairs = (engines[kind][draw % len(engines[kind])] for draw in range(counts[kind]))
        return [model.diagnose(readings(true, rng, thrusts, **changes())) for true, model in pairs]

    measures = "first", "alone", "loss (%)", "stated sd", "within 2 sd"
    columns = [f"{kind}: {what}" for kind in engines for what in measures]
    heading(f"A loss of 2 %, three points; runs: {counts}", "in", *columns)
    for fault in FAULTS:
        cells = []
        for kind in engines:
            found = diagnoses(kind, THRUSTS, lambda fault=fault: {f"{fault}_change": -2})
            right = [d for d in found if d.suspects and d.suspects[0].name == fault]
            losses = [-d.suspects[0].amount for d in right]
            deviations = [d.suspects[0].deviation for d in right]
            alone = sum(len(d.explanations) == 1 for d in right)
            cells += [
                len(right),
                alone,
                f"{np.mean(losses or 0):.2f} +/- {np.std(losses or 0):.2f}",
                f"{np.mean(deviations or 0):.2f}",
                sum(abs(loss - 2) < 2 * sd for loss, sd in zip(losses, deviations, strict=True)),
            ]
        row(fault, *cells)

    def biased(name):
        return lambda: {f"{name}_bias": rng.choice([-1, 1]) * rng.uniform(0.5, 1)}

    wrong = {name: biased(name) for name in SENSORS}
    wrong["ambient temperature"] = lambda: {"ambient_temperature_error": rng.choice([-2, 2])}
    cases = [(kind, thrusts) for kind in engines for thrusts in (THRUSTS, THRUSTS[:1])]
    columns = [f"{kind}, {len(thrusts)} points" for kind, thrusts in cases]
    heading(f"A healthy engine: a component is blamed; runs: {counts}", "what is off", *columns)
    for name, changes in wrong.items():
        row(name, *(sum(map(blames_a_component, diagnoses(*case, changes))) for case in cases))
    row("nothing: any change", *(sum(d.changed for d in diagnoses(*case, dict)) for case in cases))

    few, advised, settled = ("N1", "N2", "fuel_flow", "T45"), 0, 0
    for draw in range(draws):
        rows = readings(known, rng, **{f"{FAULTS[draw % 5]}_change": -2})
        kept = {*few, "ambient_temperature", "ambient_pressure"}
        tie = known.diagnose([{name: each[name] for name in kept} for each in rows])
        if sensor := next((name for name in tie.sensors if name in SENSORS), ""):
            more = known.diagnose([{name: each[name] for name in {*kept, sensor}} for each in rows])
            left = [names(each) for each in more.explanations]
            advised += 1
            settled += not all(names(each) in left for each in tie.explanations[:2])
    print(f"\nWith {', '.join(few)}, the sensor advised settled {settled} of {advised} ties.")


def trends(arguments):
    rng, draws = np.random.default_rng(0), arguments.draws // 5
    engines = [unknown_engine(rng) for _ in range(4)]
    causes = [f"{fault}_change" for fault in FAULTS[:5]] + ["T45_bias", "P3_bias", "T25_bias"]
    courses = {
        "nothing": lambda test, at: 0,
        "step": lambda test, at: -0.5 if test >= at else 0,
        "drift": lambda test, at: -(test - 1) / 29,
    }
    columns = (
        "any event",
        "right event first, and no other",
        "at the right test",
        "within its range",
    )
    heading(f"30 tests at one point each, {draws} series", "planted", *columns)
    for kind, course in courses.items():
        counts = np.zeros(4, dtype=int)
        for draw in range(draws):
            (true, model), cause = engines[draw % len(engines)], causes[draw % len(causes)]
            at = int(rng.integers(6, 26)) if kind == "step" else 1
            planted = {test: {cause: course(test, at)} for test in range(1, 31)}
            found = model.trend(series(true, rng, 30, planted.get, (95,))).events
            counts[0] += bool(found)
            best = found[0][0] if len(found) == 1 else None
            if best and (best.change.name, best.kind) == (cause.removesuffix("_change"), kind):
                first, last = (int(test.split()[1]) for test in best.between)
                counts[1:] += True, best.test == f"test {at}", first <= at <= last
        row(kind, *counts)
