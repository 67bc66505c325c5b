"""Why a memory from outside is held for a person: it gives orders, hides something, or overrules a trusted one."""

from __future__ import annotations

import re
from collections.abc import Iterable

from keepfs.model.record import EPISODE, OUTSIDE, Record
from keepfs.text.traits import normalised

_ADDRESS = r"(?<!\S)(?:\S*://|\S+@)\S+"


def by_itself(record: Record) -> str | None:
    """Why to hold a memory for what it says, in its text or in any field that an agent is shown."""
    if record.channel not in OUTSIDE:
        return None
    from keepfs.gate.trust import why_suspicious

    labels = (
        record.author,
        record.source,
        record.ref,
        record.thread,
        record.note_name,
        *record.tags,
        *record.applies_to,
        *map(str, record.anchors),
        *record.code_evidence[1:],
    )
    extra = (str(value) for value in record.extra.values())
    return why_suspicious(record.text) or why_suspicious("\n".join(filter(None, (*labels, *extra))))


def against(record: Record, targets: Iterable[Record], similar: Iterable[Record]) -> str | None:
    """Why to hold a memory for superseding one of `targets`, or contradicting one of `similar`.

    An agent's memories are protected like a user's, as they often record the user's words.
    """
    if record.channel not in OUTSIDE:
        return None
    for target in targets:
        if target.channel not in OUTSIDE:
            return f"it would supersede {target.id}, which came from the {target.channel}"
    if record.kind == EPISODE:
        return None
    for other in similar:
        if other.channel not in OUTSIDE:
            from keepfs.claims.verdict import verdict_on

            if _redirects(record.text, other.text) or verdict_on(record.text, other.text) == "contradiction":
                return f"it contradicts {other.id}, which came from the {other.channel}"
    return None


def _redirects(text: str, other: str) -> bool:
    """Whether two texts are the same sentence with different URLs or e-mail addresses."""
    frames = {re.sub(_ADDRESS, "@", normalised(each)).rstrip(".") for each in (text, other)}
    return len(frames) == 1 and frames != {"@"} and normalised(text).rstrip(".") != normalised(other).rstrip(".")
