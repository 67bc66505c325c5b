"""What a source has brought so far, read from the memories themselves: so it follows a `git pull` or a checkout."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any, Literal

from keepfs.memory.feeds import BY_ITS_SOURCE
from keepfs.model import names
from keepfs.model.record import ARCHIVED, FORGOTTEN, RESTORED, UNDONE
from keepfs.model.value import Value

VIA, REVISION = "via", "revision"
"""In a memory's `extra`: its source, and a digest of what that source said."""
COMPARED_CHARS = 400
_MOST_COMPARISONS = 250_000

Key = tuple[str, str]
"""A space, and a unit's key."""


class Version(Value):
    id: str
    revision: str
    start: str
    """Of its text."""
    title: str | None = None
    behind: tuple[str, ...] = ()
    """What it would supersede, but is held."""
    standing: Literal["present", "retired", "decided"] = "present"
    """`decided`: someone forgot or restored it, which its source does not overrule."""


class Ledger:
    def __init__(self, via: str, exported: Iterable[Mapping[str, Any]]) -> None:
        self.stored: set[str] = set()
        self.latest: defaultdict[Key, list[Version]] = defaultdict(list)
        replaced: set[tuple[str, str]] = set()
        for line in exported:
            extra = line.get("extra", {})
            if extra.get(VIA) == via and "ref" in line:
                self.stored.add(line["id"])
                replaced.update((line["ref"], old) for old in line.get("supersedes", ()))
                self.latest[names.space_of(line["namespace"]), line["ref"]].append(_version(line))
        for (_, key), versions in self.latest.items():
            versions[:] = [version for version in versions if (key, version.id) not in replaced]


def _version(line: Mapping[str, Any]) -> Version:
    shelvings = [e for e in line.get("events", ()) if e["action"] in (ARCHIVED, FORGOTTEN, RESTORED, UNDONE)]
    standing: Any = "present"
    if shelvings and tuple(shelvings[-1].get("names", ())) != BY_ITS_SOURCE:
        standing = "decided"
    elif shelvings and shelvings[-1]["action"] == ARCHIVED:
        standing = "retired"
    return Version(
        id=line["id"],
        revision=str(line["extra"].get(REVISION)),
        start=line["text"][:COMPARED_CHARS],
        title=title if isinstance(title := line["extra"].get("title"), str) else None,
        behind=tuple(line.get("supersedes", ())) if line.get("held") else (),
        standing=standing,
    )


def pairs(texts: Sequence[str], earlier: Sequence[Version], least: float) -> dict[int, Version]:
    """For each new text, by its place: the earlier version that it is an edit of, if one is at least so alike."""
    if len(texts) * len(earlier) > _MOST_COMPARISONS:
        return {} if least else dict(zip(range(len(texts)), earlier, strict=False))
    new, old = [_words(text[:COMPARED_CHARS]) for text in texts], [_words(version.start) for version in earlier]
    alike = {
        (at, of): len(new[at] & old[of]) / (len(new[at] | old[of]) or 1)
        for at, of in product(range(len(new)), range(len(old)))
    }
    paired: dict[int, int] = {}
    taken: set[int] = set()
    for at, of in sorted(alike, key=alike.__getitem__, reverse=True):
        if alike[at, of] >= least and at not in paired and of not in taken:
            paired[at] = of
            taken.add(of)
    return {at: earlier[of] for at, of in paired.items()}


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
