"""Progress on standard error: a bar in a terminal, an occasional line in a log."""

import sys
import time

WIDTH = 24


class ProgressBar:
    """Says nothing until the work has taken a second."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._due = time.monotonic() + (1 if self._terminal else 3)
        self._shown = 0
        """The length of the line on the screen. Not every console of Windows can erase one."""

    def show(self, done: int, total: int, text: str) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + (0.1 if self._terminal else 5)
        filled = WIDTH * done // max(total, 1)
        line = f"[{'#' * filled:-<{WIDTH}}] {done}/{total}  {text}" if total > 1 else text
        text = f"\r{line:<{self._shown}}" if self._terminal else f"{line}\n"
        print(text, end="", file=sys.stderr, flush=True)
        self._shown = len(line) if self._terminal else 0

    def clear(self) -> None:
        if self._shown:
            print(f"\r{'':<{self._shown}}\r", end="", file=sys.stderr, flush=True)
            self._shown = 0
