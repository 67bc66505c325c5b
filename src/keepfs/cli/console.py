"""Output: results on stdout and everything else on stderr, with colour and progress only on a terminal."""

from __future__ import annotations

import io
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any, TextIO

from keepfs.errors import KeepfsError
from keepfs.model.value import plain
from keepfs.text.quotes import printable

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"

_QUIET_SECONDS = 0.3
_BAR_WIDTH = 24


class Console:
    def __init__(self, *, as_json: bool) -> None:
        self.as_json = as_json
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # a pipe on Windows, or the C locale, is not UTF-8
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        self.is_terminal = sys.stdout.isatty()
        self._next_progress = time.monotonic() + _QUIET_SECONDS
        self._bar_is_shown = False

    def result(self, value: Any, text: Callable[[], str] | None = None) -> None:
        """Print a command's result: `value` with --json, and otherwise what `text` returns."""
        self._clear_bar()
        if self.as_json:
            print(json.dumps(plain(value), ensure_ascii=False, indent=2 if self.is_terminal else None))
        elif text and (rendered := text()):
            print(rendered)

    def note(self, message: str) -> None:
        """Print a remark on stderr."""
        self._clear_bar()
        print(printable_lines(message), file=sys.stderr)

    def warn(self, message: str) -> None:
        self._clear_bar()
        print(self.paint("warning:", YELLOW, sys.stderr), printable(message), file=sys.stderr)

    def fail(self, error: KeepfsError) -> None:
        self._clear_bar()
        print(self.paint("error:", RED, sys.stderr), printable(str(error)), file=sys.stderr)
        if self.as_json:
            print(json.dumps({"error": str(error), "type": type(error).__name__}))

    def progress(self, label: str, done: int, total: int | None) -> None:
        """Show progress on stderr, once the command has run long enough to need it."""
        if time.monotonic() < self._next_progress or done == total:
            return
        count = f"{done:,} of {total:,}" if total else f"{done:,}"
        if sys.stderr.isatty():
            bar = f"[{'#' * (_BAR_WIDTH * done // total):<{_BAR_WIDTH}}] " if total else ""
            print(f"\r\x1b[K{label} {bar}{count}", end="", file=sys.stderr, flush=True)
            self._bar_is_shown = True
            self._next_progress = time.monotonic() + 0.1
        elif time.monotonic() > self._next_progress + 5:  # not a terminal: a plain line every five seconds
            print(f"{label}: {count}", file=sys.stderr)
            self._next_progress = time.monotonic()

    def paint(self, text: str, style: str, stream: TextIO | None = None) -> str:
        """The text in a colour or style, if the stream (by default stdout) is a terminal that wants colour."""
        is_terminal = stream.isatty() if stream else self.is_terminal
        if not is_terminal or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
            return text
        return f"\x1b[{style}m{text}\x1b[0m"

    @property
    def width(self) -> int:
        """The width to wrap at. A pipe has no limit."""
        if not self.is_terminal:
            return 1 << 30
        from shutil import get_terminal_size

        return min(get_terminal_size().columns, 120)

    def _clear_bar(self) -> None:
        if self._bar_is_shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._bar_is_shown = False


def printable_lines(text: str) -> str:
    """The text with its control characters escaped, except for line feeds."""
    return "\n".join(map(printable, text.split("\n")))
