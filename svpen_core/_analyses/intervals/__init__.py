"""Intervals: of the linearised fit where that holds, else of the profile likelihood."""
