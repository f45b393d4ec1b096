"""The steps after the solver. The loop finds them by name, through the `svpen_analyses` hook."""
