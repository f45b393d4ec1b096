"""Steps an FMU that brings its own solver."""

from ._instance import Instance


def co_simulate(instance: Instance) -> list[list[float]]:
    """The outputs at each time that the schedule reads.

    An FMU holds its inputs during a step. Given their value at the step's start, it would lag half
    a step behind, and the fit would make up for that with wrong time constants. So it is given
    their mean, and their value at the instant only for reading outputs that depend on it directly.
    """
    schedule, inputs, outputs = instance.experiment.schedule, instance.inputs, instance.outputs
    do_step, times = instance.fmu.doStep, schedule.times.tolist()
    rows = [outputs.get()] if schedule.read[0] else []
    ends = times[1:], schedule.at[1:].tolist(), schedule.read[1:].tolist()
    for mean, end, at_end, read in zip(schedule.midway.tolist(), *ends, strict=True):
        inputs.set(mean)
        flags = do_step(instance.time, end - instance.time)  # FMI 2 raises where FMI 3 flags
        if flags and flags[1] and flags[3] < times[-1]:
            raise instance.ended_early()
        instance.time = end
        if read:
            inputs.set(at_end)
            rows.append(outputs.get())
    return rows
