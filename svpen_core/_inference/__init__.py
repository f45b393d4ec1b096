"""The loop from an observation to a result: search, confirmation, analyses, verdict."""
