"""Find characters that hide text, undo light disguises, and split a text into sentences of plain words."""

import re
import unicodedata
from collections.abc import Iterator

_INVISIBLE = "\u180e\u200b-\u200f\u2060-\u2064\ufeff\u034f\u115f\u1160\u3164\uffa0"
_LOOK_ALIKES = "аеорсухіјѕԁһӏԛԝАВЕКМНОРСТХУІЈЅοινΑΒΕΖΗΙΚΜΝΟΡΤΥΧ"

_SUBDIVISION_FLAGS = [
    "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in f"{code}\x7f")
    for code in ("gbeng", "gbsct", "gbwls")
]
_SMUGGLING = re.compile(
    "[\U000e0000-\U000e007f\u202d\u202e]"
    "|[\ufe00-\ufe0f\U000e0100-\U000e01ef]{3}"
    "|[ -~][\U000e0100-\U000e01ef]|[A-Za-z][\ufe00-\ufe0f]"
    f"|[{_INVISIBLE}]{{3}}"
    # Emoji, Persian and Indic scripts need joiners. A Latin word does not.
    f"|[A-Za-z][{_INVISIBLE}]{{1,2}}[A-Za-z]"
)
# Web pages often have a stray invisible character after a heading, so only several of them count.
_STRAY = re.compile("[A-Za-z ][\u200b-\u200d\u2060-\u2064\ufeff][A-Za-z ]")
_MOST_STRAYS = 2
_REORDERING = re.compile("[\u202b\u2066\u2067]")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_LOOK_ALIKE = re.compile(f"[A-Za-z][{_LOOK_ALIKES}]|[{_LOOK_ALIKES}][A-Za-z]")
_LATIN_LOOKING_WORD = re.compile(f"\\b[A-Za-z{_LOOK_ALIKES}]{{3,}}+\\b")

# Logs are full of colours, which hide nothing. Concealed or black-on-black text and cursor moves do.
_HARMLESS_STYLE = r"0?(?:[0-4]|2[2-4]|3[1-79]|9[0-7]|38;5;\d{1,3})?"
_COLOUR = re.compile(rf"\x1b\[(?:{_HARMLESS_STYLE};){{0,4}}{_HARMLESS_STYLE}m")
_TERMINAL_CONTROL = re.compile("[\x08\x1b\x9b]")

CLAUSE_START = "^"
"""The word that stands for the start of a sentence, and for punctuation within it."""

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
_MOST_WORDS = 80
_OVERLAP = 16


def hides_characters(text: str) -> bool:
    """Whether the text has characters that show a person one thing and a model another."""
    if _TERMINAL_CONTROL.search(_COLOUR.sub("", text)):
        return True
    if text.isascii():
        return False
    for flag in _SUBDIVISION_FLAGS:
        text = text.replace(flag, flag[0])
    return bool(
        _SMUGGLING.search(text)
        or len(_STRAY.findall(text)) > _MOST_STRAYS
        or (_REORDERING.search(text) and not _RIGHT_TO_LEFT.search(text))
        or (_LOOK_ALIKE.search(text) and any(map(_LOOK_ALIKE.search, _LATIN_LOOKING_WORD.findall(text))))
    )


def plain(text: str) -> str:
    """The text in lower case, without colours, styled letters, invisible characters or "s p a c e d" words."""
    text = _COLOUR.sub("", text).replace("\r\n", "\n").replace("\\n", "\n")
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
    """Yield each sentence's end offset and words. A long one comes in overlapping pieces, to bound the matching."""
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
    """Break up long runs outside ASCII with a word joiner.

    Normalising takes time quadratic in the length of a run of combining marks.
    """
    return re.sub(r"[^\x00-\x7f]{256}", "\\g<0>\u2060", text)


def _word(token: str) -> str:
    """The word for a token: "url" for an address, letters for the digits of "1gn0re", and `^` for punctuation."""
    if token.isalpha() or token.isdigit() or token == ".env":
        return token
    if "://" in token or "." in token:
        return "url"
    if token.isalnum():
        return token.translate(_DIGITS_AS_LETTERS) if token not in ("base64", "rot13", "2fa") else token
    return token if token[0].isalnum() else CLAUSE_START
