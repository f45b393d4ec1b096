"""HITRAN lines from hitran.org, fetched once into a cache."""

import math
import shutil
import sys
import tempfile
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from svpen_core import InputError

from .._molecules import NAMES, hapi, isotopologues_of
from .files import read_lines
from .large import cache_folder

_TIMEOUT = 60  # seconds of silence from the server
_STEP = 100  # cm-1; nearby windows share one download
_RECORD = 160  # characters in a line of HITRAN


def hitran_file(molecule: int, low: float, high: float) -> Path:
    """A cached file with this molecule's lines between two wavenumbers, downloaded if need be."""
    name, folder = NAMES[molecule], cache_folder("hitran")
    start, stop = max(math.floor(low / _STEP), 0) * _STEP, math.ceil(high / _STEP) * _STEP
    for path in sorted(folder.glob(f"{name}_*-*.par")):
        ends = path.stem.rpartition("_")[2].split("-")
        covers = all(map(str.isdigit, ends)) and int(ends[0]) <= start and int(ends[1]) >= stop
        if covers and _ends_whole(path):
            return path
    path = folder / f"{name}_{start}-{stop}.par"
    print(f"Downloading {name} lines from HITRAN to {path}", file=sys.stderr)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            fetched = Path(scratch, path.name)
            _fetch(molecule, start, stop, fetched)
            if not (_ends_whole(fetched) and _holds_lines(fetched)):
                raise _failed(
                    f"HITRAN's answer for {name} at {start}-{stop} cm-1 is cut short or holds no "
                    "line records. Check the window and the network and try again"
                )
            fetched.replace(path)
    except OSError as error:
        raise InputError(f"Cannot keep lines in {folder} ({error}). Set SVPEN_CACHE.") from None
    return path


def _fetch(molecule: int, start: int, stop: int, path: Path) -> None:
    """The query of hitran-api, whose own download hides the status and takes a part for all."""
    ids = ",".join(
        str(hapi.ISO[molecule, i][hapi.ISO_INDEX["id"]]) for i in isotopologues_of(molecule)
    )
    url = f"{hapi.VARIABLES['GLOBAL_HOST']}/lbl/api?iso_ids_list={ids}&numin={start}&numax={stop}"
    try:
        answer = urlopen(url, timeout=_TIMEOUT)
    except HTTPError as error:
        raise _failed(_refusal(error.code, start, stop)) from None
    except (OSError, HTTPException):
        raise _failed("There is no connection to HITRAN. Check the network") from None
    with answer, path.open("wb") as file:
        try:
            shutil.copyfileobj(answer, file)
            complete = not answer.length  # what is left of the length that was announced
        except (HTTPException, ConnectionError, TimeoutError):
            complete = False
    if not complete:
        raise _failed("The download from HITRAN was cut short. Try again")


def _refusal(status: int, start: int, stop: int) -> str:
    if status == HTTPStatus.FORBIDDEN:
        return "HITRAN's daily limit of queries is reached. Try again tomorrow"
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return "HITRAN has had too many requests (HTTP 429). Try again in some minutes"
    if status in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
        return f"HITRAN sent no lines for {start}-{stop} cm-1 (HTTP {status}). Check the window"
    return f"HITRAN's server, or a proxy on the way, has failed (HTTP {status}). Try again later"


def _ends_whole(path: Path) -> bool:
    """Whether the last record has its full length: a server need not announce the file's."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 2 * _RECORD, 0))
        last = file.read().rstrip(b"\r\n").rpartition(b"\n")[2]
    return len(last) == _RECORD


def _holds_lines(path: Path) -> bool:
    try:
        read_lines(path, 0, 0)
    except InputError:
        return False
    return True


def _failed(cause: str) -> InputError:
    return InputError(f"{cause}, or set lines to a file saved from hitran.org.")
