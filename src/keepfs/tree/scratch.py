"""The names that editors and tools give to their temporary files, which must never become memories."""

from __future__ import annotations

import re

_ALWAYS = re.compile(
    r"""
      \..* | .*~ | \#.*\#                                  # hidden (swap, lock, AppleDouble, rsync), backup, autosave
    | .*\.(?:tmp|temp|swp|swo|swx|bak|crswap)
    | .*\.tmp[.-]?\d[\w.-]* | .*\.tmp\.(?!md$|txt$)[\w.-]+  # with a process id or a random part after it
    | .*___jb_(?:tmp|old)___ | .*\.sb-[0-9a-f]{8}-\w{6}     # JetBrains, macOS
    """,
    re.VERBOSE | re.DOTALL,
)
# These could be words, as `sediments` is: only how the file is made tells. Vim's `4913` stays empty, and so is no note.
_FROM_MKSTEMP = re.compile(r"(?:sed|XX)[A-Za-z0-9]{6}|tmp[a-z0-9_]{8}(?:\.\w+)?|tmp\.[A-Za-z0-9]{10}")


def is_scratch(name: str, *, by_mkstemp: bool = False) -> bool:
    return bool(_ALWAYS.fullmatch(name) or (by_mkstemp and _FROM_MKSTEMP.fullmatch(name)))
