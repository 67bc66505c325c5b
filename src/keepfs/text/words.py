"""Split text of any script into words, with accents and case folded away.

A chunk is a run of letters and digits with the punctuation inside it: `it`, `get_user`, `src/app.py`, `1.24`.
Each gives one or more words, so that an identifier is found whole and by its parts.
"""

from __future__ import annotations

import os
import re
import unicodedata
from itertools import groupby, pairwise

# Anything but ASCII punctuation and space: `\w` would cut Indic and Thai words at every vowel sign.
_LETTERS = r"[^\x00-/:-@\[-`{-\x7f]+"
_CHUNK = re.compile(rf"{_LETTERS}(?:(?:[-_./:]|__|::){_LETTERS})*(?:\+\+|#|(?<=n)'t)?")
_PARTS = re.compile(r"\d+(?:\.\d+)+|[^-_./:]+")
_HUMPS = re.compile(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+|[A-Z]|\d+")
_LONGEST_WORD = 64

# Letters that Unicode does not split into a base and an accent, and joiners that sit inside words.
_RESPELLED = {
    "ø": "o", "Ø": "O", "ł": "l", "Ł": "L", "đ": "d", "Đ": "D", "ı": "i", "æ": "ae", "Æ": "Ae", "œ": "oe",
    "Œ": "Oe", "ß": "ss", "’": "'", "\u00ad": "", "\u200c": "", "\u200d": "", "\u0640": "",
}  # fmt: skip
# Marks that writers may leave out: Latin, Greek and Cyrillic accents, Hebrew and Arabic vowels, emoji styles.
_OPTIONAL_MARKS = ((0x0300, 0x036F), (0x0591, 0x05C7), (0x064B, 0x0670), (0xFE00, 0xFE0F))
_HAN = ((0x3400, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x323AF))
# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces; Korean glues particles to its words.
_UNSPACED = ((0x0E00, 0x0EFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x3005, 0x30FF), (0xAC00, 0xD7AF), *_HAN)


def _within(char: str, ranges: tuple[tuple[int, int], ...]) -> bool:
    code = ord(char)
    return any(low <= code <= high for low, high in ranges)


class _Unaccent(dict[int, str]):
    """A `str.translate` table that classifies each character when first seen."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        category = unicodedata.category(char)
        if code < 128:
            plain = char
        elif char in _RESPELLED:
            plain = _RESPELLED[char]
        elif category[0] in "LMN":
            kept = (c for c in unicodedata.normalize("NFD", char) if not self._optional(c))
            plain = unicodedata.normalize("NFC", "".join(kept))
        else:
            plain = f" {char} " if category == "So" and code > 0x25FF else " "  # an emoji is a word
        self[code] = plain
        return plain

    @staticmethod
    def _optional(char: str) -> bool:
        return unicodedata.category(char) == "Mn" and _within(char, _OPTIONAL_MARKS)


_UNACCENT = _Unaccent()


def unaccented(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_UNACCENT)


def chunks(text: str) -> list[str]:
    """The text's chunks, without accents. Case is kept, since it marks the parts of an identifier."""
    return _CHUNK.findall(unaccented(text))


def words_of(chunk: str) -> list[str]:
    """The words that one chunk stands for: its parts, then the wholes that they make up.

    `src/getUser.py` gives src, get, user, getuser and py, then getuserpy and srcgetuserpy.
    """
    if chunk.isascii() and chunk.isalpha() and chunk[1:].islower():
        return [chunk.lower()[:_LONGEST_WORD]]
    words = [word for part in _PARTS.findall(chunk) for word in _split_part(part)]
    segments = re.split(r"[/:]+", chunk)
    names = [name for segment in segments for name in segment.split(".")]
    wholes = (_joined(whole) for whole in (*names, *segments, chunk) if not any(map(is_unspaced, whole)))
    words += [whole for whole in dict.fromkeys(wholes) if whole not in words]
    return [word[:_LONGEST_WORD] for word in words if word]


def is_unspaced(char: str) -> bool:
    """Whether the character is of a script in which spaces do not mark off words."""
    return char > "\u0dff" and _within(char, _UNSPACED)


def _joined(identifier: str) -> str:
    """Drop the separators, so that `get_user`, `get-user` and `getUser` are one word. `1.24` keeps its dot."""
    return re.sub(r"(?<!\d)[-_./:]+|[-_./:]+(?!\d)", "", identifier).casefold()


def _split_part(part: str) -> list[str]:
    """The words in a part that has no separators: the humps of camelCase, or pairs of unspaced characters."""
    if part.isascii():
        humps = _HUMPS.findall(part) if part.isalnum() else []
        # Many changes between letters and digits mean a hash, whose pieces say nothing.
        if len(humps) > 1 and sum(map(str.isdigit, humps)) <= 1:
            return [word.lower() for word in (*humps, part)]
        return [part.lower()]
    words = []
    for unspaced, chars in groupby(part, is_unspaced):
        run = "".join(chars)
        if not unspaced:
            words += _split_part(run) if run.isascii() else [run.casefold()]
            continue
        # With no spaces to go by, every two neighbouring characters count as a word.
        words += [first + second for first, second in pairwise(run)]
        # One Han character is a word by itself, and so is the syllable that opens a Korean word ("가" is the first).
        words += [c for i, c in enumerate(run) if len(run) == 1 or _within(c, _HAN) or (i == 0 and c >= "가")]
    return words


def read_word_lists(module_file: str, name: str) -> dict[str, str]:
    """Read the data file `name` beside a module, and return the text under each `[heading]` in it.

    Lines that start with "# " are comments. TOML would do, but parsing it would slow every write down.
    """
    with open(os.path.join(os.path.dirname(module_file), name), encoding="utf-8") as file:
        text = "".join([line for line in file if not line.startswith("# ")])
    sections = (section.partition("]\n") for section in f"\n{text}".split("\n[")[1:])
    return {heading: body.strip() for heading, _, body in sections}
