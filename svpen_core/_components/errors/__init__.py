"""Error components."""
