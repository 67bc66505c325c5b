"""The checks on all that leaves this machine."""

from __future__ import annotations

from keepfs.errors import InvalidInputError, RefusedError
from keepfs.gate.screening import screen

_NAME_CHARS = 255


def check_name(what: str, name: str) -> None:
    """An empty name would widen a request's scope to everyone."""
    if not name.strip() or len(name) > _NAME_CHARS or any(char < " " for char in name):
        raise InvalidInputError(f"The {what} needs a name of 1 to {_NAME_CHARS} characters, on one line.")


def check_segment(what: str, name: str) -> None:
    """The SDK escapes all but dots, and deleting the memory `..` would delete its store."""
    check_name(what, name)
    if name in (".", ".."):
        raise InvalidInputError(f"The {what} cannot be named `{name}`. Choose another name.")


def screen_request(**parts: str | None) -> None:
    for what, text in parts.items():
        if text is None:
            continue
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InvalidInputError(f"The {what} is not valid UTF-8. Nothing was sent. Convert it.") from None
        try:
            screen({"text": text}, "allow")
        except RefusedError as error:
            raise RefusedError(str(error).replace("the text", f"the {what}", 1)) from None
