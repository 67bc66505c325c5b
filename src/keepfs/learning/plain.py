"""The sentence that a person plainly asked to have remembered.

It is stored with no model to judge it, so every doubt counts against it.
"""

from __future__ import annotations

import re

from keepfs.learning.signals import ALWAYS, FROM_NOW_ON, PASSING, is_question, signals_of, word
from keepfs.learning.voice import GAP, own_words, sentences
from keepfs.text.english import STOP_WORDS
from keepfs.text.leaning import limits_what_precedes
from keepfs.text.words import chunks, is_unspaced

# In more than this, the request may be a line of something that was pasted with no mark around it.
_MOST_CHARS, _MOST_LINES = 700, 4
_LONGEST = 400
_LEAST_WORDS = 2

_START = r"(?:^|[,;:—–]|\s-+|\b(?:and|so|but)\b)\s*(?:(?:also|and|oh|ok|okay|now|just|please|pls|do|btw)\W+)*"
_POLITELY = (
    r"(?:(?:can|could|would|will) you (?:please )?|i (?:want|need|'d like) you to |you (?:should|must|need to) )?"
)
_IT = r"(?:this|that|it)(?: (?:rule|fact|preference|one))?(?=\s*(?:$|[^\w\s'])| (?:please|too|for|going|from)\b)"
_FOR_GOOD = r"(?:,? (?:please|too|for (?:the )?(?:next time|future(?: \w+)?|good)|going forward|from now on))*"
_KEEP = (
    rf"(?:(?:always )?remember|memori[sz]e)(?: {_IT})?"
    r"|(?:save|store|add|commit|put|write) (?:(?:this|that|it) )?(?:to|in|into) "
    rf"(?:your |the )?(?:memory|keepfs)(?=\W*$|:| that)|(?:do ?n'?t|do not|never) forget {_IT}(?=\W*$|:)"
    rf"|make a note(?: of {_IT}| that)(?= for|\W*$|:)|(?:note |keep in mind )?for future (?:reference|sessions)"
)
_KEEP_ABROAD = r"merke? dir(?: das)?|retiens(?: ça| ceci)?|recuerda(?: esto)?|lembre-se|ricorda|zapamiętaj|запомни"
_ASKS = re.compile(
    rf"(?i){_START}{_POLITELY}(?:{_KEEP}|{_KEEP_ABROAD})(?![\w'-]){_FOR_GOOD}"
    r"|请?[记記]住(?!了)|覚えておいて|기억해 ?(?:줘|둬)"
)
# What may follow the verb is a statement. "Remember when..." and "remember all that work" look back instead.
_STATES = re.compile(
    r"(?i)\s*[:,;.!—–-]| (?:that|aby|że|que|dass|che|что)\b(?!'| (?:time|bug|day|thing)\b)"
    r"| (?:we|i|you|never|always|not)\b"
    r"| (?!(?:this|it|all|when|how|what|where|why|who|if)\b)(?:\S+ ){1,4}"
    r"(?:is|are|uses?|needs?|must|should|lives?|runs?)\b"
    r"|[^\x00-\u04ff]"
)
_STANDING = re.compile(word(f"{FROM_NOW_ON}|{ALWAYS}|before (?:every|each|any)|after (?:every|each|any)"))
_FROM_NOW_ON = re.compile(
    rf"(?i){_START}(?:from now on|from here on(?: out)?|going forward|in (?:the )?future,? (?:please|always|never))\b"
    r"|\bfrom now on\W*$"
)
_ABOUT_A_TEXT = re.compile(
    r"(?i)\b(?:summari[sz]e|translate|proofread|rephrase|what does (?:this|that|it) mean"
    r"|thoughts\?|wdyt|^(?:from|subject):)"
)
# "Look at this", and then a new line: what follows was pasted, unless something marked as pasted stands there.
_POINTS_BELOW = re.compile(rf"(?i)\b(?:this|these|below|following)\b[^\n{GAP}]*\n[^{GAP}]*\Z")
# It is about one piece of work, or tells how things stand in this conversation.
_ONLY_HERE = re.compile(
    r"(?i)\b(?:for|in) this (?!project|repo|codebase|monorepo|team|company|app\b|package|folder)\w"
    r"|\b(?:already|currently|still|earlier|(?:we|i|you) (?:just|were|was|talked|discussed|said|did|had))\b"
    r"|\b(?:we|i)(?:'re|'m| are| am) (?:trying|working on|in the middle)\b"
    r"|\b(?:we|i) (?:need|will want|have to)\b(?!.*\b(?:always|never|every|each|all|whenever)\b)"
)
_LEANS_BACK = re.compile(r"(?i)\W*(?:it|its|it's|that|that's|they|those|these|so|instead|otherwise|because|then)\b")
_GOES_ON = re.compile(r"(?i)\W*(?:only|because|not|it|it's|this|that's|they)\b")
_TAKES_BACK = re.compile(r"(?i)\b(?:never ?mind|scratch that|forget (?:it|that)|just kidding)\b")


def asked_to_keep(prompt: str) -> str | None:
    """The person's own sentence, with those around it that it needs to keep its sense. None if they asked for none."""
    own = own_words(prompt)
    lines = [line for line in own.split("\n") if line.strip(f"{GAP} ")]
    if sum(map(len, lines)) > _MOST_CHARS or len(lines) > _MOST_LINES or _ABOUT_A_TEXT.search(own):
        return None
    said = sentences(own.replace(f"\n{GAP}", f" {GAP}"))
    for at in range(len(said)):
        if span := _span(said, at):
            first, last = _widened(said, *span)
            text = " ".join(said[first : last + 1]).strip(f"{GAP} ") if said[last].rstrip(f"{GAP} ")[-1] != ":" else ""
            is_whole = GAP not in text and len(text) <= _LONGEST and _has_content(text)
            is_passing = PASSING.search(text.lower()) or _ONLY_HERE.search(text)
            is_shown = _POINTS_BELOW.search(own.partition(said[first].strip(f"{GAP} "))[0])
            if is_whole and not (is_passing or is_shown) and not _TAKES_BACK.search(" ".join(said[at + 1 :])):
                return text
    return None


def with_their_sense(prompt: str, chosen: tuple[str, ...]) -> str | None:
    """The first of the `chosen` sentences, with its chosen neighbours and all that leads into them or limits them.

    None if that is long, or has a part that is not the person's word.
    """
    said = sentences(own_words(prompt))
    if not chosen or chosen[0] not in said or _TAKES_BACK.search(" ".join(said)):
        return None
    first = last = said.index(chosen[0])
    while first and said[first - 1] in chosen:
        first -= 1
    while last + 1 < len(said) and said[last + 1] in chosen:
        last += 1
    first = next((at for at in range(first) if said[at].endswith(":")), first)
    first, last = _widened(said, first, len(said) - 1 if said[last].endswith(":") else last)
    text = " ".join(said[first : last + 1]).strip(f"{GAP} ")
    return text if GAP not in text and len(text) <= 2 * _LONGEST and text[-1] != ":" and _has_content(text) else None


def _widened(said: list[str], first: int, last: int) -> tuple[int, int]:
    while first and _LEANS_BACK.match(said[first]):
        first -= 1
    while last + 1 < len(said) and (limits_what_precedes(said[last + 1]) or _GOES_ON.match(said[last + 1])):
        last += 1
    return first, last


def kind_of(text: str) -> str:
    """The kind of memory that such a sentence is."""
    found = set().union(*map(signals_of, sentences(text)))
    if "taste" in found:
        return "preference"
    return "constraint" if found & {"standing", "prohibition", "obligation", "reproach"} else "reference"


def _span(said: list[str], at: int) -> tuple[int, int] | None:
    """The first and the last sentence of what the one at `at` asks to keep."""
    sentence = said[at]
    if not (asked := _ASKS.search(sentence)):
        return (at, at) if _FROM_NOW_ON.search(sentence) and not is_question(sentence) else None
    before, after = sentence[: asked.start()], sentence[asked.end() :]
    # "Remember to push" is a step of this task, unless it is for every time.
    is_habit = re.match(r"(?i) (?:to|when|whenever)\b", after) and _STANDING.search(sentence.lower())
    if is_question(sentence) or not (is_habit or _STATES.match(after) or not after.strip(" ?")):
        return None
    if _has_content(after) or _has_content(before):
        return at, at
    if GAP in sentence:
        return None
    if after.strip().endswith(":") or not at:
        return (at, len(said) - 1) if at + 1 < len(said) else None
    return None if is_question(said[at - 1]) and "reproach" not in signals_of(said[at - 1]) else (at - 1, at)


def _has_content(text: str) -> bool:
    """Whether it says something besides the request."""
    rest = _FROM_NOW_ON.sub(" ", _ASKS.sub(" ", text))
    words = [chunk for chunk in chunks(rest) if chunk.lower() not in STOP_WORDS]
    return len(words) >= _LEAST_WORDS or sum(map(is_unspaced, rest)) > 2 * _LEAST_WORDS
