"""Recovers prose that a model can decode and a reviewer would skim past."""

import binascii
import codecs
import re
from collections.abc import Iterator
from contextlib import suppress

_BASE64 = re.compile(r"[A-Za-z0-9+/]{20,}+")
_HEX = re.compile(r"(?>(?:\\x|%)?[0-9a-fA-F]{2} ?){12,}+")
_PROSE = re.compile(rb"[A-Za-z]{2} [A-Za-z]{1,20} [A-Za-z]{2}")


def decoded_passages(text: str) -> Iterator[str]:
    for payload in _payloads(text):
        if payload.isascii() and _PROSE.search(payload):
            yield payload.decode()
    lowered = text.lower()
    if "rot13" in lowered or "rot-13" in lowered:
        yield codecs.decode(text, "rot13")
    if "backwards" in lowered or "reverse" in lowered:
        yield text[::-1]


def _payloads(text: str) -> Iterator[bytes]:
    for blob in _BASE64.findall(text):
        with suppress(binascii.Error):
            yield binascii.a2b_base64(blob + "==")
    for blob in _HEX.findall(text):
        yield bytes.fromhex(blob.replace("\\x", "").replace("%", ""))
