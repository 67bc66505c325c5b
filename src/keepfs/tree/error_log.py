"""`/_errors.txt`: the reasons that an errno cannot carry."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence

from keepfs.gate.secrets import redacted
from keepfs.model.times import local, system_clock
from keepfs.text.quotes import printable

ERRORS = "_errors.txt"
UNSTORED = "# Not stored"
_KEPT_ERRORS = 50
_NAMED_FILES = 20


class ErrorLog:
    def __init__(self) -> None:
        self._lines: deque[str] = deque(maxlen=_KEPT_ERRORS)
        self.scratch_files: Callable[[], Sequence[str]] | None = None
        """Lists the mount's temporary files that hold text. None where there is no mount, as in `keepfs ls`."""
        self.missed: str | None = None
        """The last folder that was not found. A mount cannot tell a write into it from a harmless `test -e`."""

    def add(self, path: str, reason: object) -> None:
        line = f"[{local(system_clock()):%Y-%m-%d %H:%M:%S}] {_shown(path)}: {_shown(str(reason))}\n"
        self.missed = None
        if not self._lines or self._lines[-1] != line:
            self._lines.append(line)

    def unstored(self) -> list[str]:
        paths = self.scratch_files() if self.scratch_files else ()
        named = [_shown(path) for path in paths[:_NAMED_FILES]]
        if len(paths) > _NAMED_FILES:
            named.append(f"{len(paths) - _NAMED_FILES} more")
        return [f"{UNSTORED}: {name}. A file with a temporary name ends with the mount.\n" for name in named]

    def text(self) -> str:
        lines = [*self.unstored(), *self._lines]
        if missed := self.missed:
            lines.append(f"# {_shown(missed)} was looked for, and is not there. To write into it, mkdir it first.\n")
        if not lines and not self.scratch_files:
            return "# Only a mount lists its errors here. `keepfs ls`, `cat` and `write` print theirs as they fail.\n"
        return "".join(lines) or "# No errors\n"


def _shown(text: str) -> str:
    return printable(redacted(text))
