"""The graph: entities, their aliases and their links, read from what live memories say. It is never stored."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations

from keepfs.model.record import ALIASED, EPISODE
from keepfs.model.reports import Alias, Entity, Graph, Link
from keepfs.model.results import Entry
from keepfs.text.english import STOP_WORDS
from keepfs.text.words import read_word_lists

RELATED = "related_to"
_MOST_RELATED = 6  # in a memory that names more, being named together says little
_SCANNED_CHARS = 8000

# Aliases: the other names that a text gives to things.
_WORD = r"\w(?:[\w.+#/-]{0,62}[\w+#])?"
_CAPITALISED = rf"{_WORD}(?: (?=[A-Z]){_WORD}){{0,4}}"
_QUOTES = '`"“”*'
_MARKER = re.compile(
    r"(?:,? |,? ?\()(?:which )?(?:is |are )?(?:(?P<reversed>short for|stands for)|aka|a\.k\.a\.?|"
    r"(?:also|better|formerly) (?:known as|called|referred to as)|nicknamed|abbreviated(?: as| to)?) (?:the )?",
    re.I,
)
_NAME_BEFORE = re.compile(
    rf"(?<![\w.+#/-])(?:(?:[A-Z][\w+#-]* ){{0,4}}(?=[A-Z]){_WORD}|{_WORD}(?: (?:service|team|api))?)$"
)
_NAME_AFTER = re.compile(rf"{_WORD}(?: {_WORD}){{0,3}}(?=[,)]|\.?$|\. )|{_CAPITALISED}")
_BRACKETED = re.compile(r" \(([^()]{2,80})\)")
_REACH = 160

# For each wording of a link: its pattern, the link's type, and whether the object comes first.
_VERBS = [
    (re.compile(wording), name.removesuffix(" backwards"), name.endswith(" backwards"))
    for name, wording in read_word_lists(__file__, "links.txt").items()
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


def build(entries: Sequence[Entry]) -> Graph:
    """The graph of these memories, with the most mentioned entities first."""
    names = _Names(entries)
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    mentions: defaultdict[str, list[str]] = defaultdict(list)
    links: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for folded, spelling in names.merged.items():
        spellings[names.key(folded)][spelling] = 0  # listed even if no memory uses it
    merged = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, sorted(names.merged, key=len, reverse=True)))})(?!\w)")
    for entry in entries:
        text = entry.text[:_SCANNED_CHARS]
        named = [*entry.entities, *(names.merged[name] for name in merged.findall(text.casefold()) if name)]
        for name in dict.fromkeys(named):
            spellings[names.key(name)][name] += 1
        for key in sorted({names.key(name) for name in named}):
            mentions[key].append(entry.id)
        for link in _links_in(text, named, names, is_episode=entry.kind == EPISODE):
            links[link].append(entry.id)
    title = {key: max(used, key=lambda name: (name.casefold() == key, used[name])) for key, used in spellings.items()}
    typed = {frozenset((a, b)) for a, kind, b in links if kind != RELATED}
    entities = [
        Entity(name=title[key], aliases=_others(spellings[key], key), memories=tuple(ids))
        for key, ids in mentions.items()
    ]
    return Graph(
        entities=tuple(sorted(entities, key=lambda entity: (-len(entity.memories), entity.name))),
        links=tuple(
            Link(source=title[a], type=kind, target=title[b], memories=tuple(ids))
            for (a, kind, b), ids in sorted(links.items(), key=lambda link: (link[0][1] == RELATED, link[0]))
            if a != b and (kind != RELATED or frozenset((a, b)) not in typed)
        ),
    )


def side_by_side(graphs: Mapping[str, Graph]) -> Graph:
    """Several owners' graphs as one, with nothing in common. A name ends in its owner, unless that is empty."""
    entities: list[Entity] = []
    links: list[Link] = []
    for owner, graph in graphs.items():
        end = f" ({owner})" if owner else ""
        entities += [e.replace(name=e.name + end, aliases=tuple(a + end for a in e.aliases)) for e in graph.entities]
        links += [link.replace(source=link.source + end, target=link.target + end) for link in graph.links]
    entities.sort(key=lambda entity: (-len(entity.memories), entity.name))
    return Graph(entities=tuple(entities), links=tuple(sorted(links, key=lambda link: link.type == RELATED)))


def around(graph: Graph, centre: Entity, depth: int) -> Graph:
    """The part of the graph within `depth` links of `centre`."""
    reached = {centre.name}
    links: tuple[Link, ...] = ()
    for _ in range(depth):
        links = tuple(link for link in graph.links if link.source in reached or link.target in reached)
        reached |= {name for link in links for name in (link.source, link.target)}
    others = (entity for entity in graph.entities if entity.name in reached and entity is not centre)
    return Graph(entities=(centre, *others), links=links)


def new_aliases(entries: Sequence[Entry]) -> Iterator[Alias]:
    """The aliases that are not merged yet: those a text states, and spellings such as `auth-service`, `AuthService`."""
    names = _Names(entries)
    by_letters: dict[str, str] = {}
    for entry in entries:
        pairs = find_aliases(entry.text[:_SCANNED_CHARS])
        for name in entry.entities:
            letters = re.sub(r"[ _-]", "", name.casefold())
            if len(letters) > 4 and name[0].isalpha():
                pairs.append((by_letters.setdefault(letters, name), name))
        for name, alias in pairs:
            if names.merge(name, alias):
                yield Alias(name=name, alias=alias, memory=entry.id)


class _Names:
    """Which names mean one thing: those that differ only in case, and the aliases that were merged."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._parent: dict[str, str] = {}
        self.merged: dict[str, str] = {}
        """The spelling of each name that has an alias or is one."""
        for entry in entries:
            for event in entry.events:
                if event.action == ALIASED and len(event.names) == 2:
                    self.merge(*event.names)

    def key(self, name: str) -> str:
        """The same string for all the names of one thing."""
        key = name.casefold()
        while key in self._parent:
            key = self._parent[key]
        return key

    def merge(self, name: str, alias: str) -> bool:
        """Make the two names mean one thing. Return False if they already did."""
        main, other = self.key(name), self.key(alias)
        if main != other:
            self._parent[other] = main
            self.merged = {name.casefold(): name, alias.casefold(): alias} | self.merged
        return main != other


def _links_in(text: str, named: list[str], names: _Names, *, is_episode: bool) -> set[tuple[str, str, str]]:
    """The links between the keys of `named`: those that the text states, and `RELATED` for being named together."""
    keys = sorted({names.key(name) for name in named})
    if len(keys) < 2:
        return set()
    links = {(names.key(a), kind, names.key(b)) for a, kind, b in find_relations(text, named)}
    if len(keys) <= _MOST_RELATED and not is_episode:
        links.update((a, RELATED, b) for a, b in combinations(keys, 2))
    return links


def _others(spellings: Iterable[str], key: str) -> tuple[str, ...]:
    """An entity's aliases: its spellings that differ from its key by more than case."""
    return tuple(sorted({name.casefold(): name for name in spellings if name.casefold() != key}.values()))


def find_aliases(text: str) -> list[tuple[str, str]]:
    """`(name, alias)` for "X (aka Y)", "Y is short for X" and "Long Name (LN)"."""
    lines = (" ".join(line.split()) for line in text.translate(dict.fromkeys(map(ord, _QUOTES))).splitlines())
    found = (pair for line in lines for pair in (*_stated(line), *_acronyms(line)))
    return [(name, alias) for name, alias in dict.fromkeys(found) if name.casefold() != alias.casefold()]


def _stated(text: str) -> Iterator[tuple[str, str]]:
    for marker in _MARKER.finditer(text):
        before = _NAME_BEFORE.search(text[max(0, marker.start() - _REACH) : marker.start()])
        after = _NAME_AFTER.match(text[marker.end() : marker.end() + _REACH])
        if before and after and (first := _trimmed(before[0])) and (second := _trimmed(after[0])):
            yield (second, first) if marker["reversed"] else (first, second)


def _trimmed(name: str) -> str:
    """The first run of words that are not stop words."""
    kept: list[str] = []
    for word in name.split():
        if word.lower() not in STOP_WORDS or (word.isupper() and len(word) > 1):
            kept.append(word)
        elif kept:
            break
    return " ".join(kept)


def _acronyms(text: str) -> Iterator[tuple[str, str]]:
    for match in _BRACKETED.finditer(text):
        before = text[max(0, match.start() - _REACH) : match.start()].split()
        inside = match[1]
        if name := _spelled_out(inside, before):
            yield name, inside
        elif before and inside.lower() == f"{before[-1][0]}{len(before[-1]) - 2}{before[-1][-1]}".lower():  # as in K8s
            yield before[-1], inside
        elif before and _spelled_out(before[-1], inside.split()) == inside:
            yield inside, before[-1]


def _spelled_out(acronym: str, words: list[str]) -> str | None:
    """The last words, if their initials make the acronym, with or without words such as "of"."""
    letters = acronym.removesuffix("s")
    if not (len(letters) > 1 and letters.isalpha() and letters[0].isupper() and letters[-1].isupper()):
        return None
    for count in range(1, min(len(words), 2 * len(letters)) + 1):
        parts = [part for word in words[-count:] for part in word.lower().split("-") if part]
        for spoken in (parts, [part for part in parts if part not in STOP_WORDS]):
            if "".join(part[0] for part in spoken) == letters.lower() and all(map(str.isalnum, spoken)):
                return " ".join(words[-count:])
    return None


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
    """Yield the words since the entity before, without padding, and then the entity, for each one in the sentence."""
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
    """The links that one sentence states, from its `_mentions`."""
    subjects: list[str] = []
    listed: list[str] = []  # the entities just named, joined by "and"
    verb: tuple[str, bool] | None = None
    doubted = False
    for index, (gap, entity) in enumerate(mentions):
        following = mentions[index + 1][0] if index + 1 < len(mentions) else ""
        if listed and gap in _AND and not (verb and _verb(following)):
            listed = [*listed[-_LONGEST_LIST:], entity]
        else:
            verb = _verb(gap.removeprefix(", which ")) if listed else None
            if verb:
                subjects = listed
            elif subjects:
                verb = _second_verb(gap)
            if not verb:
                # A denied verb keeps its subject: "A does not use B but calls C".
                subjects = listed if gap.startswith(("does", "do ", "no longer", "never")) else []
                doubted = not subjects and not _DOUBT.isdisjoint(gap.split()[-4:])
            listed = [entity]
        if verb and not doubted:
            kind, backwards = verb
            yield from ((entity, kind, s) if backwards else (s, kind, entity) for s in subjects)


def _verb(gap: str) -> tuple[str, bool] | None:
    """The type of link that the words between two entities state, and whether its object comes first."""
    if gap.count(" ") > _LONGEST_GAP:
        return None
    return next(((kind, backwards) for pattern, kind, backwards in _VERBS if pattern.fullmatch(gap)), None)


def _second_verb(gap: str) -> tuple[str, bool] | None:
    """Like `_verb`, for a second verb of one subject: the "and calls" of "A uses B for locks and calls C"."""
    match = re.fullmatch(r"(?:(?:for|as) (?:\w+ ){1,3})?(?:, and|, but|and|but|,) (.+)", gap)
    return _verb(match[1]) if match else None
