"""Sparse regression of the left side on the candidate terms. No equation is run."""
