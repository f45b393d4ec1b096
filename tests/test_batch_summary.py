"""The notes under a batch's results."""

from collections import Counter

from svpen_core._cli.solve import _summary


def test_notes_that_differ_in_numbers_leave_room_for_a_rare_one():
    notes = Counter({f"x1's bar is {1 + n / 10} times wider.": 12 - n for n in range(10)})
    notes |= {"x2's bar is 3 times wider.": 2, "Of 5 layers.": 100}
    assert _summary(notes, 100) == [
        "Of 5 layers.",
        "In 75, such as: x1's bar is 1.0 times wider.",
        "In 2: x2's bar is 3 times wider.",
    ]
