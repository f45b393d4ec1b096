"""What a run leaves in its output folder: results as data, and a report to read."""
