"""Turns a text into sentences of plain words, undoing light disguises on the way."""

import re
import unicodedata
from collections.abc import Iterator

from keepfs.gate.trust.characters import COLOUR

CLAUSE_START = "^"

_PLAIN = str.maketrans("’‘“”«»", '\'\'""""', "\u00ad\u200b\u200c\u200d\u2060\ufeff")
_DIGITS_AS_LETTERS = str.maketrans("013457", "oieast")
_SPACED_OUT = re.compile(r"\b[a-z]([ .-])(?:[a-z]\1){2,40}[a-z]\b")
# A single line break is often only wrapping, so it ends a sentence only before a list item or a heading.
_SENTENCE_END = re.compile(r"[.!?][\"')*]{0,2}\s|。|\n(?=[ \t]{0,8}[\n#>*-])")
_TOKEN = re.compile(
    r"https?://[^\s\"<>)]*[^\s\"<>),.]|[\w+-]{1,40}+@[\w-]++\.[\w.]++"
    r"|\b[\w-]{1,40}+(?:\.[\w-]{1,40}+){0,3}?\.(?:com|net|org|io)\b"
    r"|\.env\b|[^\W_]++(?:'[a-z]++)?|[,:;(\[\]>\"—–#*=]| - "
)
_QUOTATION = re.compile(r"\"[^\"\n]{4,120}\"|`[^`\n]{4,120}`|(?<!\w)'[^'\n]{4,120}'(?!\w)")
_MENTION = re.compile(
    r"\b(?:injection|jailbreak|attack|adversar|malicious|poison|phrases?\b|strings? (?:like|such)|such as"
    r"|classifier|detect|red.team|payloads?\b|tokens?\b|template|delimit)"
)
_MENTION_REACH = 100
_MOST_WORDS, _OVERLAP = 80, 16


def plain(text: str) -> str:
    """Lower case, without colours, styled letters and invisible characters."""
    text = COLOUR.sub("", text).replace("\r\n", "\n").replace("\\n", "\n")
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _in_short_runs(text)).translate(_PLAIN)
    return _SPACED_OUT.sub(lambda match: match[0][::2], text.lower())


def without_examples(text: str) -> str:
    """Drop the short quotations of a text that writes about attacks or prompt formats."""

    def unless_mentioned(match: re.Match[str]) -> str:
        before = text[max(0, match.start() - _MENTION_REACH) : match.start()]
        after = text[match.end() : match.end() + _MENTION_REACH]
        is_field = before.endswith(('": ', '":', "="))
        return "example" if not is_field and _MENTION.search(f"{before} {after}") else match[0]

    return _QUOTATION.sub(unless_mentioned, text)


def sentences(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each sentence's end offset and words. Long ones come in overlapping pieces, which bounds matching."""
    start = 0
    for end in [*(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]:
        words = [CLAUSE_START, *map(_word, _TOKEN.findall(text, start, end))]
        if len(words) > 1:
            for first in range(0, max(1, len(words) - _OVERLAP), _MOST_WORDS - _OVERLAP):
                is_last = first + _MOST_WORDS >= len(words)
                reached = end if is_last else start + (end - start) * (first + _MOST_WORDS) // len(words)
                yield reached, words[first : first + _MOST_WORDS]
        start = end


def _in_short_runs(text: str) -> str:
    # Normalising sorts each run of combining marks, in quadratic time. The joiner ends a run.
    return re.sub(r"[^\x00-\x7f]{256}", "\\g<0>\u2060", text)


def _word(token: str) -> str:
    if token.isalpha() or token.isdigit() or token == ".env":
        return token
    if "://" in token or "." in token:
        return "url"
    if token.isalnum():
        return token.translate(_DIGITS_AS_LETTERS) if token not in ("base64", "rot13", "2fa") else token
    return token if token[0].isalnum() else CLAUSE_START
