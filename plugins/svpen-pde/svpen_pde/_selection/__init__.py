"""Which equation to try next, which is best, and whether to believe it."""
