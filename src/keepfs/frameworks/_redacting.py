"""Take out of a JSON value what the gate would refuse, and keep its shape."""

from __future__ import annotations

import json
from typing import Any

from keepfs.gate.personal import find_personal
from keepfs.gate.secrets import Finding, find_secrets


class Redactor:
    def __init__(self, personal_data: str) -> None:
        self._finders = [find_secrets] if personal_data == "allow" else [find_secrets, find_personal]
        self.kinds: set[str] = set()
        """What it has taken out."""

    def value(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {self.text(name): self.value(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, str):
            value = self.text(self._within_json(value))
        elif type(value) is not int:
            return value
        # A name can give its value away, as in "password": "hunter2".
        text = self.text(str(value), f'"{key}": "', '"')
        return value if text == str(value) else text

    def text(self, text: str, before: str = "", after: str = "") -> str:
        """`before` and `after` are read with the text, and are not changed."""
        for find in self._finders:
            for found in reversed(find(f"{before}{text}{after}")):
                text = self._without(found, text, len(before))
        return text

    def _without(self, found: Finding, text: str, offset: int) -> str:
        if found.end <= offset:
            return text
        self.kinds.add(found.kind)
        return f"{text[: max(0, found.start - offset)]}[{found.kind}]{text[found.end - offset :]}"

    def _within_json(self, text: str) -> str:
        """A tool's arguments are JSON in a string, and must still be so afterwards."""
        if not text.startswith(("{", "[")):
            return text
        try:
            inner = json.loads(text)
            redacted = self.value(inner)
        except (ValueError, RecursionError):
            return text
        return text if redacted == inner else json.dumps(redacted, ensure_ascii=False)
