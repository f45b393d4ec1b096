"""HAPI, RADIS and jcamp print as they work, and standard output is kept for results."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout


@contextmanager
def quiet() -> Iterator[io.StringIO]:
    """Hold back warnings and printed text, which the caller may read."""
    with redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield printed
