"""One spelling for the numbers and strings that formatters respell."""

from __future__ import annotations

import re

_DECIMAL = re.compile(rb"([\d_]*)(?:(\.)([\d_]*))?(?:e\+?(-?[\d_]+))?([a-z]?)")
_ESCAPE = re.compile(rb"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_PLAIN = {b"\\'": b"'", b'\\"': b'"', b"\\\n": b""}


def number(literal: bytes, *, point_matters: bool = True) -> bytes:
    literal = literal.lower()
    if not (match := _DECIMAL.fullmatch(literal)):
        return literal
    whole, point, fraction, exponent, suffix = match.groups(b"")
    fraction = fraction.rstrip(b"0")
    if not (fraction or point_matters):
        point = b""
    return (whole or b"0") + point + fraction + (exponent and b"e" + exponent) + suffix


def string_contents(contents: bytes) -> bytes:
    """The inside of a string, written the same whichever quotes were around it."""
    return _ESCAPE.sub(_respell, contents)


def _respell(match: re.Match[bytes]) -> bytes:
    escape = match[0]
    return _PLAIN.get(escape, escape[:2] + escape[2:].lower())
