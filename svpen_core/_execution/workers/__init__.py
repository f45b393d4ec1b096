"""Calls in parallel: in processes of our own, on any executor or on Dask."""
