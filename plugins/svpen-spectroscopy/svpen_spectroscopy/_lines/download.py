"""HITRAN lines through hitran-api, fetched once into a cache."""

import math
import os
import socket
import sys
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

from svpen_core import InputError

from .._molecules import NAMES, hapi, isotopologues_of
from .._quiet import quiet
from .files import read_lines

_PATIENCE = 60  # seconds of silence from the server
_STEP = 100  # cm-1; nearby windows share one download


def cache_folder() -> Path:
    return Path(os.environ.get("SVPEN_CACHE") or user_cache_path("svpen")) / "hitran"


def hitran_file(molecule: int, low: float, high: float) -> Path:
    """A cached file with this molecule's lines between two wavenumbers, downloaded if need be."""
    name, folder = NAMES[molecule], cache_folder()
    start, stop = max(math.floor(low / _STEP), 0) * _STEP, math.ceil(high / _STEP) * _STEP
    for path in sorted(folder.glob(f"{name}_*-*.par")):
        ends = path.stem.rpartition("_")[2].split("-")
        if all(map(str.isdigit, ends)) and int(ends[0]) <= start and int(ends[1]) >= stop:
            return path
    path = folder / f"{name}_{start}-{stop}.par"
    print(f"Downloading {name} lines from HITRAN to {path}", file=sys.stderr)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            fetched = _fetch(molecule, start, stop, Path(scratch))
            try:
                read_lines(fetched, 0, 0)
            except InputError:
                raise InputError(
                    f"HITRAN's answer holds no sound {name} lines for {start}-{stop} cm-1. Check "
                    "the window and the network, or set lines to a file saved from hitran.org."
                ) from None
            fetched.replace(path)
    except OSError as error:
        raise InputError(f"Cannot keep lines in {folder} ({error}). Set SVPEN_CACHE.") from None
    return path


def _fetch(molecule: int, start: int, stop: int, folder: Path) -> Path:
    ids = [hapi.ISO[molecule, i][hapi.ISO_INDEX["id"]] for i in isotopologues_of(molecule)]
    database, timeout = hapi.VARIABLES["BACKEND_DATABASE_NAME"], socket.getdefaulttimeout()
    hapi.VARIABLES["BACKEND_DATABASE_NAME"] = str(folder)
    socket.setdefaulttimeout(_PATIENCE)
    try:
        with quiet():
            hapi.fetch_by_ids("svpen_download", ids, start, stop)
    except Exception as error:  # hitran-api raises nothing more specific
        if "daily limit" in str(error):
            cause = "HITRAN's daily limit of queries is reached. Try again tomorrow"
        elif "Cannot connect" in str(error) or isinstance(error, OSError):
            cause = "There is no connection to HITRAN. Check the network"
        else:
            cause = f"HITRAN sent no lines for {start}-{stop} cm-1 ({error}). Check the window"
        raise InputError(f"{cause}, or set lines to a file saved from hitran.org.") from None
    finally:
        hapi.VARIABLES["BACKEND_DATABASE_NAME"] = database
        hapi.LOCAL_TABLE_CACHE.pop("svpen_download", None)
        socket.setdefaulttimeout(timeout)
    return folder / "svpen_download.data"
