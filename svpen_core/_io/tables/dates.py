"""Dates and times as seconds. The order of day and month comes from the whole column."""

import re
import sys
from collections.abc import Iterable
from datetime import date
from itertools import pairwise

import numpy as np
from dateutil import parser

from ..._base.arrays import Array
from ..._base.exceptions import InputError

DAY_SECONDS = 86400.0
# A log is unbroken if no change of date takes longer than this many of its longest other steps.
LONGEST_PAUSE = 3
# A day that is read as a year stretches a record more than this many times.
STRETCH = 100
_EPOCH = date(1970, 1, 1).toordinal()


def to_seconds(stamps: Iterable[re.Match[str]], order: str = "") -> Array:
    """Seconds since 1970 or, for times without a date, since the first midnight."""
    zones, days, clocks = set(), [], []
    for stamp in stamps:
        if stamp["zone"] and not stamp["offset"]:
            zones.add(stamp["zone"].upper())
        days.append(sys.intern(stamp["day"] or ""))  # a long log has few different days
        clocks.append(_clock(stamp))
    if len(zones - {"Z", "UTC", "GMT"}) and len(zones) > 1:
        raise InputError(f"mixes the time zones {', '.join(sorted(zones))}. Write offsets: +02:00.")
    clock = np.array(clocks)
    if not any(days):
        if clock.max() >= DAY_SECONDS:  # time elapsed, which no midnight interrupts
            return clock
        midnights = np.diff(clock, prepend=clock[0]) < -DAY_SECONDS / 2
        return clock + DAY_SECONDS * np.cumsum(midnights)
    if not all(days):
        raise InputError("has times both with and without a date. Give every time its date.")
    distinct = list(dict.fromkeys(days))
    readings, faults = {}, []
    for candidate in [order] if order else _orders(distinct):
        try:
            numbered = {day: _day_number(day, candidate) for day in distinct}
        except InputError as fault:
            faults.append(fault)
            continue
        readings[candidate] = DAY_SECONDS * np.array([numbered[day] for day in days]) + clock
    if not readings:
        raise faults[0]
    return _choose(readings, days)


def _clock(stamp: re.Match[str]) -> float:
    # Not by dateutil: it refuses elapsed times such as 26:00:00, and at 50 microseconds a stamp
    # it would add nearly a minute to a log of a million rows.
    if not stamp["hour"]:
        return 0.0
    hour, minute = int(stamp["hour"]), int(stamp["minute"])
    second = int(stamp["second"] or 0) + float((stamp["fraction"] or "0").replace(",", "."))
    if stamp["fraction"] and not stamp["second"] and not stamp["day"]:
        return 60 * hour + minute + second  # a stopwatch: 01:30.5
    if minute > 59 or second >= 61 or (hour > 24 and stamp["day"]):
        raise InputError(f"holds '{stamp[0]}', which is not a time.")
    if stamp["half"]:
        hour = hour % 12 + (12 if stamp["half"][0] in "pP" else 0)
    if offset := (stamp["offset"] or "").replace(":", ""):
        hour -= int(offset[:3])
        minute -= int(offset[0] + (offset[3:] or "0"))
    return 3600 * hour + 60 * minute + second


def _orders(days: list[str]) -> list[str]:
    fields = [re.findall(r"\d+", day) for day in days]
    if all(len(numbers) < 3 or len(numbers[0]) == 4 for numbers in fields):
        return ["dmy"]  # a month's name or a leading year leaves no choice
    orders = ["dmy"] if all("." in day for day in days) else ["dmy", "mdy"]
    return orders if any(re.search(r"\d{4}", day) for day in days) else [*orders, "ymd"]


def _day_number(day: str, order: str) -> int:
    fields = re.findall(r"\d+", day)
    if len(fields[0]) == 4:
        order = "ymd"
    elif len(fields) < 3:  # the month has a name
        order = "dmy"
    try:
        found = parser.parse(day, dayfirst=order == "dmy", yearfirst=order == "ymd")
        # Where the order does not fit, dateutil silently tries another.
        if len(fields) == 3 and int(fields[order.index("d")]) != found.day:
            raise ValueError(day)
        return found.toordinal() - _EPOCH
    except (ValueError, OverflowError):
        raise InputError(
            f"holds '{day}', which is not a date, or not in the same order of day and month "
            "as the others."
        ) from None


def _choose(readings: dict[str, Array], days: list[str]) -> Array:
    """Any reading if all give the same intervals, or else the only one that is an unbroken log."""
    if "ymd" in readings and np.ptp(readings["ymd"]) > STRETCH * min(
        map(np.ptp, readings.values())
    ):
        del readings["ymd"]  # the rarest order, which 01/02/24 is not in
    first, *others = readings.values()
    if all(np.allclose(times - times[0], first - first[0], rtol=0) for times in others):
        return first
    same_day = np.array([earlier == later for earlier, later in pairwise(days)])
    steps = [np.abs(np.diff(times)) for times in readings.values()]
    longest = LONGEST_PAUSE * steps[0][same_day].max(initial=0)
    if (
        len(
            logs := [
                t for t, own in zip(readings.values(), steps, strict=True) if own.max() <= longest
            ]
        )
        == 1
    ):
        return logs[0]
    orders = " or ".join(f'"{order}"' for order in readings)
    raise InputError(
        f"holds dates such as '{days[-1]}', which may have the day or the month first, and that "
        f"changes the times between the rows. Set dates = {orders}, or write them like 2024-01-31."
    )
