"""Entities and their links, from what live memories say. Nothing of it is stored."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

from keepfs.claims.aliases import find_aliases
from keepfs.claims.relations import find_relations
from keepfs.model.record import ALIASED, EPISODE
from keepfs.model.reports import Alias, Entity, Graph, Link
from keepfs.model.results import Entry

RELATED = "related_to"
_MOST_RELATED = 6  # in a memory that names more, being named together says little
_SCANNED_CHARS = 8000


class Names:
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
        key = name.casefold()
        while key in self._parent:
            key = self._parent[key]
        return key

    def merge(self, name: str, alias: str) -> bool:
        """False if they were one already."""
        main, other = self.key(name), self.key(alias)
        if main != other:
            self._parent[other] = main
            self.merged = {name.casefold(): name, alias.casefold(): alias} | self.merged
        return main != other


def build(entries: Sequence[Entry]) -> Graph:
    names = Names(entries)
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    mentions: defaultdict[str, list[str]] = defaultdict(list)
    links: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for folded, spelling in names.merged.items():
        spellings[names.key(folded)][spelling] += 0
    merged = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, sorted(names.merged, key=len, reverse=True)))})(?!\w)")
    for entry in entries:
        text = entry.text[:_SCANNED_CHARS]
        named = [*entry.entities, *(names.merged[name] for name in merged.findall(text.casefold()) if name)]
        for name in dict.fromkeys(named):
            spellings[names.key(name)][name] += 1
        keys = sorted({names.key(name) for name in named})
        for key in keys:
            mentions[key].append(entry.id)
        stated = {(names.key(a), kind, names.key(b)) for a, kind, b in find_relations(text, named)} if keys[1:] else ()
        together = combinations(keys, 2) if len(keys) <= _MOST_RELATED and entry.kind != EPISODE else ()
        for link in (*stated, *((a, RELATED, b) for a, b in together)):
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


def _others(spellings: Iterable[str], key: str) -> tuple[str, ...]:
    return tuple(sorted({name.casefold(): name for name in spellings if name.casefold() != key}.values()))


def around(graph: Graph, centre: Entity, depth: int) -> Graph:
    reached, links = {centre.name}, tuple[Link, ...]()
    for _ in range(depth):
        links = tuple(link for link in graph.links if link.source in reached or link.target in reached)
        reached |= {name for link in links for name in (link.source, link.target)}
    others = (entity for entity in graph.entities if entity.name in reached and entity is not centre)
    return Graph(entities=(centre, *others), links=links)


def new_aliases(entries: Sequence[Entry]) -> Iterator[Alias]:
    """Those that a text states, and spellings such as `auth-service` and `AuthService`, if not yet merged."""
    names, by_letters = Names(entries), dict[str, str]()
    for entry in entries:
        pairs = find_aliases(entry.text[:_SCANNED_CHARS])
        for name in entry.entities:
            if len(letters := re.sub(r"[ _-]", "", name.casefold())) > 4 and name[0].isalpha():
                pairs.append((by_letters.setdefault(letters, name), name))
        yield from (Alias(name=name, alias=alias, memory=entry.id) for name, alias in pairs if names.merge(name, alias))
