"""Settings, units, text and the registry of plugins. It imports nothing else of ours."""
