"""Find the memories that may have stopped being true, and renew those that have not."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from keepfs.errors import ConflictError, InvalidInputError, KeepfsError
from keepfs.memory import changes
from keepfs.memory.runtime import Runtime
from keepfs.model import fields
from keepfs.model.filters import Scope
from keepfs.model.record import FORMAT, VERIFIED, Anchor
from keepfs.model.reports import Check, Proposal
from keepfs.model.results import Entry, is_in_view
from keepfs.status.judge import Judge
from keepfs.store.store import LOCAL
from keepfs.system import files

PROPOSALS = f"{LOCAL}/proposals"
_CODE_CHARS = 12_000
_PROPOSAL_BYTES = 16 * 1024


def verify(runtime: Runtime, ids: Sequence[str], anchors: object) -> list[Entry]:
    from keepfs.gate.anchors import pinned
    from keepfs.gate.screen import screen

    root, given = runtime.store.code_root, None
    if anchors is not None:
        screen({"anchors": anchors}, "allow")
        given = tuple(dict.fromkeys(pinned(anchor, root) for anchor in fields.anchors("anchors", anchors)))

    def renewal(entry: Entry) -> dict[str, Any]:
        if not is_in_view(entry.status, "live"):
            raise ConflictError(f"{entry.id} is not live, so it cannot be verified. {' '.join(entry.banners)}")
        try:
            return {
                "action": VERIFIED,
                "anchors": tuple(pinned(a, root) for a in entry.anchors) if given is None else given,
            }
        except InvalidInputError as error:
            raise ConflictError(
                f"{entry.id}: {error} If the memory still holds, add --anchor FILE[#SYMBOL] or --no-anchor."
            ) from None

    return changes.change(runtime, changes.by_ids(runtime, ids), renewal)


def check(runtime: Runtime, ids: Sequence[str], scope: Scope, *, decay: bool, propose: bool) -> Check:
    def find(judge: Judge) -> Check:
        if not ids:
            aged = judge.entries(judge.unverified(scope)).values() if decay else ()
            return Check(stale=tuple(judge.stale(scope)), unverified=tuple(aged))
        chosen = changes.by_ids(runtime, ids)(judge)
        return Check(
            stale=tuple(entry for entry in chosen if entry.status.drift == "stale"),
            unverified=tuple(entry for entry in chosen if decay and entry.status.lifecycle == "unverified"),
        )

    found = runtime.read(find, depth="everything", thorough=True)
    proposals = [_proposal(runtime, entry) for entry in found.stale] if propose else []
    return found.replace(proposals=tuple(filter(None, proposals)))


def _proposal(runtime: Runtime, entry: Entry) -> Proposal | None:
    """A model is asked once about each state of the code."""
    from keepfs.gate.secrets import redacted

    name, choice = f"{PROPOSALS}/{files.sha256(entry.id.encode())[:16]}.json", runtime.config.provider("verifier")
    if not choice[0]:
        raise InvalidInputError("No verifier is set. Choose one: `keepfs config set --user verifier.provider openai`.")
    code = {str(anchor): _code(runtime.store.code_root, anchor) for anchor in entry.anchors}
    asked = files.sha256(ascii((choice, entry.text, code)).encode())
    with suppress(KeepfsError, ValueError, TypeError, KeyError):
        kept = json.loads(runtime.store.read(name, _PROPOSAL_BYTES) or b"")
        if (kept[fields.VERSION_KEY], kept["asked"]) == (FORMAT, asked):
            return Proposal(id=entry.id, verdict=kept["verdict"], reason=kept["reason"])
    with runtime.slow.lock:
        if not (answer := runtime.models.verdict(redacted(entry.text), code)):
            return None
    proposal = Proposal(id=entry.id, verdict=answer[0], reason=" ".join(redacted(answer[1]).split())[:500])
    with suppress(KeepfsError, OSError):
        runtime.store.make_folder(PROPOSALS)
        kept = {fields.VERSION_KEY: FORMAT, "asked": asked, **proposal.as_dict()}
        files.replace_file(runtime.store.path(name), json.dumps(kept).encode())
    return proposal


def _code(root: str, anchor: Anchor) -> str:
    """The file, or in a long one the part from the symbol on, with its secrets left out."""
    from keepfs.code.hashes import position_of
    from keepfs.code.project import read_inside
    from keepfs.gate.secrets import redacted

    data = read_inside(root, anchor.file)
    if data is None:
        return "(This file no longer exists.)"
    text = redacted(data[: 200 * _CODE_CHARS].decode(errors="replace"))
    start = position_of(text, anchor.symbol) if anchor.symbol and len(text) > _CODE_CHARS else 0
    return text[max(0, start - _CODE_CHARS // 6) :][:_CODE_CHARS]
