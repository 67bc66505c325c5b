"""Cheap facts about a text: its fingerprint, who speaks, and whether it names a time or asks a question."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from keepfs.text.english import TELLTALES, TIME_WORDS

TELLS_WHEN = 1  # the text has a word such as "yesterday", "week" or "March"
ASKS = 2  # the text is a short question
ENGLISH = 4  # the text is plainly in English; a terse one seldom shows it
SPEAKER_MARK = "@"  # before a speaker's terms, to keep "Ann: ..." apart from a mention of Ann

STOPS = (".", "!", "。")

# A span in backticks, or a word that is written like an option, a path, a variable or a format.
_CODE = r"(`[^`]*`|(?<!\S)(?:\W*[-+]\w|[a-z]+[A-Z]|\S*?(?:[_/\\=$%]\w|\w\.\w))\S*)"
_LONGEST_QUESTION = 200  # a longer text also tells something, however it ends
_WORDS_PER_TELLTALE = 15
_SPEAKER = re.compile(r"([^\W\d][\w.'-]{0,29}(?: [^\W\d][\w.'-]{0,29}){0,2})(?:: |:\n|：)")


def normalised(text: str) -> str:
    """The text in a form that is equal for texts that differ only in spacing or case."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def wording(text: str) -> str:
    """The text in a form that is equal for texts that say just the same.

    Spacing, a closing full stop and the case of prose do not count. The case of code does: `-d` is not `-D`.
    """
    pieces = re.split(_CODE, " ".join(unicodedata.normalize("NFC", without_stop(text)).split()))
    return "".join([piece if at % 2 else piece.casefold() for at, piece in enumerate(pieces)])


def without_stop(text: str) -> str:
    """The text without the mark that closes its last sentence. The dot of `git add .` is none."""
    text = text.rstrip()
    return text[:-1] if text.endswith(STOPS) and text[-2:-1].strip() not in ("", "/", *STOPS) else text


def fingerprint(text: str) -> int:
    """A signed 64-bit hash of the normalised text."""
    return _short_fingerprint(text) if len(text) < 1000 else _fingerprint(text)


def _fingerprint(text: str) -> int:
    import hashlib  # slow to import, and a lexical recall does not need it

    return int.from_bytes(hashlib.sha256(normalised(text).encode()).digest()[:8], signed=True)


_short_fingerprint = lru_cache(2048)(_fingerprint)  # one write needs the same fingerprint three times


def split_speaker(text: str) -> tuple[str, str]:
    """The name in a leading `Name: `, or an empty one, and the rest of the text."""
    label = _SPEAKER.match(text)
    return (label[1], text[label.end() :]) if label else ("", text)


def is_english(words: Sequence[str]) -> bool:
    return sum(map(TELLTALES.__contains__, words)) * _WORDS_PER_TELLTALE >= len(words)


def traits_of(text: str, chunks: Sequence[str]) -> int:
    """The flags `TELLS_WHEN`, `ASKS` and `ENGLISH` of a text with these chunks."""
    words = list(map(str.lower, chunks))
    traits = ENGLISH if is_english(words) else 0
    if not TIME_WORDS.isdisjoint(words):
        traits |= TELLS_WHEN
    if text.endswith(("?", "？")) and len(text) <= _LONGEST_QUESTION:
        traits |= ASKS
    return traits
