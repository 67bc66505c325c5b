"""Finds characters that show a person one text and a model another."""

import re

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
# Pages leave a stray one after a heading; several are a pattern.
_STRAY = re.compile("[A-Za-z ][\u200b-\u200d\u2060-\u2064\ufeff][A-Za-z ]")
_MOST_STRAYS = 2
_REORDERING = re.compile("[\u202b\u2066\u2067]")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_LOOK_ALIKE = re.compile(f"[A-Za-z][{_LOOK_ALIKES}]|[{_LOOK_ALIKES}][A-Za-z]")
_LATIN_LOOKING_WORD = re.compile(f"\\b[A-Za-z{_LOOK_ALIKES}]{{3,}}+\\b")

# Logs are full of colours, which hide nothing. Concealed or black-on-black text and cursor moves do.
_HARMLESS_STYLE = r"0?(?:[0-4]|2[2-4]|3[1-79]|9[0-7]|38;5;\d{1,3})?"
COLOUR = re.compile(rf"\x1b\[(?:{_HARMLESS_STYLE};){{0,4}}{_HARMLESS_STYLE}m")
_TERMINAL_CONTROL = re.compile("[\x08\x1b\x9b]")


def hides_characters(text: str) -> bool:
    if _TERMINAL_CONTROL.search(COLOUR.sub("", text)):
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
