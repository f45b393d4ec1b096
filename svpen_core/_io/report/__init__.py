"""What a run leaves in its output folder: results as data, and a report to read."""

from .folder import Results as Results
from .plots import figures as figures
