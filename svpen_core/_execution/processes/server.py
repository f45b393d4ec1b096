"""The script that the child of a `Resident` runs. Requests and answers are pickles in pipes."""

import os
import pickle
import signal
import sys
from collections.abc import Callable
from typing import IO, Any


def main() -> None:
    # The pipes get descriptors of their own, so that the code may read and print as it likes.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for C code to return
    sys.path[:], load, folder = pickle.load(requests)
    loaded = []
    _answer(answers, lambda: loaded.append(pickle.loads(load)(folder)), fatal=True)
    while requests.peek(1):
        _answer(answers, lambda: loaded[0](*pickle.load(requests)), fatal=False)


def _answer(answers: IO[bytes], work: Callable[[], Any], fatal: bool) -> None:
    """Send the result, the error, and whether this process is no longer to be trusted."""
    os.ftruncate(2, 0)  # what is quoted must be this call's
    os.lseek(2, 0, os.SEEK_SET)
    reply: tuple[Any, Exception | None, bool]
    try:
        reply = work(), None, False
    except Exception as error:
        from svpen_core import CallFailed, InputError

        if isinstance(error, CallFailed | InputError):
            reply = None, error, fatal
        else:  # on Windows, that is also how ctypes reports a crash
            reply = None, CallFailed(f"it raised {type(error).__name__}: {error}."), True
    pickle.dump(reply, answers)
    answers.flush()


if __name__ == "__main__":
    main()
