"""Readings (x, t, u): from a file to clean samples on the unit square."""
