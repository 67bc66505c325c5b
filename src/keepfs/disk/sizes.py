"""Sizes as people write them. Every unit is a power of 1024."""

from __future__ import annotations

import re
from decimal import Decimal

from keepfs.errors import InvalidInputError

MOST_BYTES = 1 << 53
"""The largest grant or budget: any JSON library holds it exactly."""
_UNITS = "BKMGTP"


def parse_size(text: object) -> int:
    found = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,9})?) ?(?:([KMGTP])I?)?B?", str(text).strip().upper())
    if found:
        size = int(Decimal(found[1]) * 1024 ** _UNITS.index(found[2] or "B"))
        if size <= MOST_BYTES:
            return size
    raise InvalidInputError(f"{str(text)[:40]!r} is not a size. Give bytes, or 512M, 1.5G and the like, up to 8P.")


def format_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{size / 1024**power:.1f}".removesuffix(".0") + _UNITS[power]
