"""From a tunable laser's record, detector volts against time, to scans on an axis in cm-1."""
