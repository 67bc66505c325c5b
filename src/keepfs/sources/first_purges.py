"""Keep out what was purged from the copies that keepfs 0.1 stored of a followed file.

Such a purge left only an id, which came from the clone's salt and the text as 0.1 cut it. So each way in which it may
have cut a block is tried against those ids.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Set
from typing import Any

from keepfs.model import names
from keepfs.model.offers import Whole
from keepfs.model.record import REVISION
from keepfs.sources.intake import revision_of
from keepfs.sources.units import Unit
from keepfs.text.passages import sentences
from keepfs.text.versions import body_of, without_statements

_KINDS = ("constraint", "preference", "reference")
_MOST_SENTENCES = 4
_BEFORE_AN_ITEM = re.compile(r"(?m)\n\n|^[ \t]*(?:[-*+]|\d+[.)])[ \t]+")


def without_purged(whole: Whole, via: str, salt: str, purged: Set[str]) -> Whole:
    def was_purged(part: Mapping[str, Any], revision: str) -> bool:
        key = names.space_of(part["namespace"]), whole.key
        return names.derived_id(ascii((salt, via, key, revision, 0))) in purged

    unit, parts = Unit(key=whole.key, parts=()), []
    for part in whole.parts:
        facts = () if via.startswith("connector/") else _facts(part["text"])
        gone = [f for f in facts if any(was_purged(part, revision_of(unit, {"text": f, "kind": k})) for k in _KINDS)]
        text = without_statements(part["text"], gone) if gone else part["text"]
        if text and not was_purged(part, part["extra"][REVISION]):
            parts.append({**part, "text": text})
    return whole.replace(parts=tuple(parts))


def _facts(text: str) -> Iterator[str]:
    """Each list item and each few sentences, after the headings and the lead-in that it may have had."""
    body = body_of(text)
    headings = [each.rstrip(":") for each in re.split(r"\n+#+ | > ", text.removesuffix(body).strip("#\n "))]
    starts = {"", *(f"{' > '.join(headings[at:])}: " for at in range(len(headings)))}
    lead = ""
    for block in filter(str.strip, _BEFORE_AN_ITEM.split(body)):
        said = sentences(" ".join(block.split()))
        runs = {" ".join(said[at : at + size + 1]) for at in range(len(said)) for size in range(_MOST_SENTENCES)}
        yield from (start + before + run for start in starts for before in {"", lead} for run in {*runs, block.strip()})
        lead = f"{said[-1]} " if said[-1].rstrip("*_").endswith(":") else lead
