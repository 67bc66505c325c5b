"""Find the typed links that a text states between known entities."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from keepfs.claims.aliases import find_aliases

__all__ = ["RELATION_TYPES", "find_aliases", "find_relations"]

_THINGS = r"(?:(?!not |no )\w+ ){0,3}?"
# For each type, the words between subject and object, and those between object and subject.
_WORDING = {
    "uses": (r"uses?|using|(?:built|written) (?:with|in|on)|powered by", r"used (?:by|in)|powers"),
    "depends_on": (r"depend(?:s|ent)? on|rel(?:y|ies) on|requires?|needs?", r"(?:required|needed) by|dependency of"),
    "owns": (r"owns?|maintains?|responsible for|(?:owner|maintainer) of", r"(?:owned|maintained) by|s owner"),
    "replaces": (r"replac(?:es?|ed|ing)|supersede[sd]?", r"(?:was |were )?(?:replaced|superseded) (?:by|with)"),
    "part_of": (r"(?:part|member|component|module) of|belongs? to", r"contains?|includes?|consists? of"),
    "calls": (r"calls?|invokes?|talks? to|queries|sends? requests to", r"(?:called|invoked|queried) by"),
    "runs_on": (r"(?:runs?|running|hosted) (?:on|in)|deployed (?:on|to|in)", r"hosts"),
    "stores_in": (rf"(?:store[sd]?|keeps?|kept|persist(?:s|ed)?|save[sd]?) {_THINGS}(?:in|to)|writes? {_THINGS}to", ""),
    "blocks": (r"blocks?|blocking", r"blocked (?:by|on)|waiting (?:on|for)"),
    "prefers": (r"prefers?|favou?rs?", r"preferred by"),
}
RELATION_TYPES = tuple(_WORDING)
_VERBS = [
    (re.compile(wording), kind, backwards)
    for kind, wordings in _WORDING.items()
    for backwards, wording in enumerate(wordings)
    if wording
]
_PADDING = re.compile(
    r"(?:the|an?|our|its|their|is|are|has|have|been|now|also|still|only|currently|mainly|directly|both|"
    r"service|team|app|library|database|cluster|api|v?\d+|[.`*\"'’()\[\]])"
)
_TOKEN = re.compile(r"\w+|[^\w\s]")
_SENTENCE_END = re.compile(r"(?<=[.!?;])\s+|\n")
_DOUBT = frozenset({"if", "whether", "unless", "neither", "not", "never", "no", "nobody", "t", "maybe"})
_AND = ("and", ",", ", and", "&")
_LONGEST_GAP = 12
_LONGEST_LIST = 12


def find_relations(text: str, entities: Sequence[str]) -> list[tuple[str, str, str]]:
    """`(subject, type, object)` in order of mention. Entities match whatever their case."""
    names = {tuple(_TOKEN.findall(entity.casefold())): entity for entity in reversed(entities)}
    lengths = sorted({len(name) for name in names if name}, reverse=True)
    found = (
        link
        for sentence in _SENTENCE_END.split(text)
        if not sentence.endswith("?")
        for link in _links(list(_mentions(sentence.casefold(), names, lengths)))
    )
    return [link for link in dict.fromkeys(found) if link[0] != link[2]]


def _mentions(sentence: str, names: dict[tuple[str, ...], str], lengths: list[int]) -> Iterator[tuple[str, str]]:
    """Each entity, after the words that separate it from the one before."""
    spans = list(_TOKEN.finditer(sentence))
    words = [span[0] for span in spans]
    gap_start = i = 0
    while i < len(words):
        length = next((n for n in lengths if i + n <= len(words) and tuple(words[i : i + n]) in names), 0)
        if length and not _inside_identifier(sentence, spans[i].start(), spans[i + length - 1].end()):
            gap = " ".join(word for word in words[gap_start:i] if not _PADDING.fullmatch(word))
            yield gap, names[tuple(words[i : i + length])]
            gap_start = i = i + length
        else:
            i += 1


def _inside_identifier(text: str, start: int, end: int) -> bool:
    return bool(re.fullmatch(r"\w[-./]", text[max(0, start - 2) : start]) or re.match(r"[-./]\w", text[end : end + 2]))


def _links(mentions: list[tuple[str, str]]) -> Iterator[tuple[str, str, str]]:
    subjects: list[str] = []
    listed: list[str] = []  # the entities just named, joined by "and"
    verb: tuple[str, int] | None = None
    doubted = False
    for index, (gap, entity) in enumerate(mentions):
        following = mentions[index + 1][0] if index + 1 < len(mentions) else ""
        if listed and gap in _AND and not (verb and _verb(following)):
            listed = [*listed[-_LONGEST_LIST:], entity]
        else:
            if listed and (verb := _verb(gap.removeprefix(", which "))):
                subjects = listed
            elif not (subjects and (verb := _second_verb(gap))):
                # A denied verb keeps its subject: "A does not use B but calls C".
                subjects = listed if gap.startswith(("does", "do ", "no longer", "never")) else []
                doubted = not subjects and not _DOUBT.isdisjoint(gap.split()[-4:])
                verb = None
            listed = [entity]
        if verb and not doubted:
            kind, backwards = verb
            yield from ((entity, kind, s) if backwards else (s, kind, entity) for s in subjects)


def _verb(gap: str) -> tuple[str, int] | None:
    if gap.count(" ") > _LONGEST_GAP:
        return None
    return next(((kind, backwards) for pattern, kind, backwards in _VERBS if pattern.fullmatch(gap)), None)


def _second_verb(gap: str) -> tuple[str, int] | None:
    """The "and calls" of "A uses B for locks and calls C"."""
    match = re.fullmatch(r"(?:(?:for|as) (?:\w+ ){1,3})?(?:, and|, but|and|but|,) (.+)", gap)
    return _verb(match[1]) if match else None
