"""The forward models: their settings, and the way from a state to a recorded spectrum."""
