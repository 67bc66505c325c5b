"""What follows `?` in a name, as in `:search?q=dark+mode&limit=5`."""

from __future__ import annotations

import re
from urllib.parse import unquote

from keepfs.errors import InvalidInputError
from keepfs.model import limits


class Parameters:
    def __init__(self, text: str, *known: str) -> None:
        # An & that starts no parameter belongs to the value, as in `q=R&D`.
        pairs = (part.partition("=") for part in re.split(r"&(?=\w+=)", text) if part)
        self._values = {name: value for name, _, value in pairs}
        if unknown := self._values.keys() - set(known):
            fix = f"Use {', '.join(known)}" if known else "This file takes none"
            raise InvalidInputError(f"The parameter {limits.echo(min(unknown))} is not known. {fix}.")

    def text(self, name: str) -> str | None:
        return unquote(self._values[name]) if self._values.get(name) else None

    def query(self) -> str:
        """A plus between two words is a space, and the ones in `C++` are not."""
        return unquote(re.sub(r"(?<=[^\s+])\+(?=[^\s+])", " ", self._values.get("q", ""))).strip()

    def number(self, name: str, default: int, low: int = 1, high: int = 10**9) -> int:
        given = self.text(name) or str(default)
        number = int(given) if given.isdecimal() and len(given) < 12 else given
        limits.check_count(name, number, low, high)
        return int(number)
