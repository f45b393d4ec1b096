"""The forward model F: its contract, the core's own models, and the checks of any."""
