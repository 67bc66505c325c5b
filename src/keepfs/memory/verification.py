"""Find the memories that may have stopped being true, and renew those that have not."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from keepfs.errors import ConflictError, InvalidInputError, KeepfsError
from keepfs.memory import changes
from keepfs.memory.runtime import Runtime
from keepfs.model import evidence, fields
from keepfs.model.filters import Scope
from keepfs.model.record import EPISODE, FORMAT, OUTSIDE, VERIFIED, Anchor
from keepfs.model.reports import Check, Proposal
from keepfs.model.results import Entry, is_in_view
from keepfs.status.judge import Judge
from keepfs.store.store import LOCAL
from keepfs.system import files

PROPOSALS = f"{LOCAL}/proposals"
_CODE_CHARS = 12_000
_REASON_CHARS = 500
_PROPOSAL_BYTES = 16 * 1024


def verify(runtime: Runtime, ids: Sequence[str], anchors: object) -> list[Entry]:
    """Record that memories still hold, with their present evidence, and the hashes of their anchors or of `anchors`."""
    from keepfs.gate.anchors import pinned
    from keepfs.gate.screen import screen
    from keepfs.memory.evidence import found_now

    root = runtime.store.code_root
    given = None
    if anchors is not None:
        screen({"anchors": anchors}, "allow")
        given = tuple(
            dict.fromkeys(pinned(anchor, root, runtime.here) for anchor in fields.anchors("anchors", anchors))
        )

    def renewal(entry: Entry) -> dict[str, Any]:
        if not is_in_view(entry.status, "live"):
            raise ConflictError(f"{entry.id} is not live, so it cannot be verified. {' '.join(entry.banners)}")
        try:
            now = tuple(pinned(a, root) for a in entry.anchors) if given is None else given
        except InvalidInputError as error:
            raise ConflictError(
                f"{entry.id}: {error} If the memory still holds, add --anchor FILE[#SYMBOL] or --no-anchor."
            ) from None
        return {"action": VERIFIED, "anchors": now, "code_evidence": found_now(runtime, entry, now, is_hurried=False)}

    return changes.change(runtime, changes.by_ids(runtime, ids), renewal)


def code_state(runtime: Runtime, entry: Entry) -> str:
    """A digest that differs once `verify` would confirm another text or other code."""
    from keepfs.code.project import read_inside
    from keepfs.gate.anchors import pinned_if_there

    anchors = pinned_if_there(entry.anchors, runtime.store.code_root)
    others = sorted({*entry.drifted_files, *evidence.files_of(entry.code_evidence)} - {a.file for a in anchors})
    contents = [files.sha256(read_inside(runtime.store.code_root, file) or b"") for file in others]
    return files.sha256(ascii((entry.text, anchors, contents)).encode())


def check(runtime: Runtime, ids: Sequence[str], scope: Scope, *, decay: bool, propose: bool, base: str | None) -> Check:
    """The stale, changed and unverified memories among `ids`, or with no ids in the whole scope."""
    branch = None
    if base is not None:
        from keepfs.memory.branch import Branch

        branch = Branch(runtime, base)

    def find(judge: Judge) -> Check:
        if not ids:
            aged = list(judge.entries(judge.unverified(scope)).values()) if decay else []
            # What an outsider once said of a file, as in a review comment, is not the project's to keep true.
            chosen = [e for e in judge.drifted(scope) if scope.kinds or e.kind != EPISODE or e.channel not in OUTSIDE]
        else:
            chosen = changes.by_ids(runtime, ids)(judge)
            aged = [entry for entry in chosen if decay and entry.status.lifecycle == "unverified"]
        if branch:
            chosen = branch.to_blame_for(judge, [entry for entry in chosen if entry.status.drift != "none"])
        if judge.verdicts and (count := len(judge.verdicts.lacking_history)):
            runtime.warn(
                f"This clone is shallow, so the evidence of memories whose files state none ({count:,}) was not found. "
                "Fetch the whole history, as with `git fetch --unshallow`."
            )
        return Check(
            stale=tuple(entry for entry in chosen if entry.status.drift == "stale"),
            changed=tuple(entry for entry in chosen if entry.status.drift == "changed"),
            unverified=tuple(aged),
        )

    found = runtime.read(find, depth="everything", thorough=True)
    proposals = [_proposal(runtime, entry) for entry in (*found.stale, *found.changed)] if propose else []
    return found.replace(proposals=tuple(filter(None, proposals)))


def _proposal(runtime: Runtime, entry: Entry) -> Proposal | None:
    """The verifier's verdict on a stale memory. It is kept, so the model is asked once for each state of the code."""
    from keepfs.gate.secrets import redacted

    name = proposal_name(entry.id)
    choice = runtime.config.provider("verifier")
    if not choice[0]:
        raise InvalidInputError("No verifier is set. Choose one: `keepfs config set --user verifier.provider openai`.")
    places = entry.anchors or [Anchor(file=file) for file in entry.drifted_files]
    code = {str(anchor): _code(runtime.store.code_root, anchor) for anchor in places}
    asked = files.sha256(ascii((choice, entry.text, code)).encode())
    with suppress(KeepfsError, ValueError, TypeError, KeyError):
        kept = json.loads(runtime.store.read(name, _PROPOSAL_BYTES) or b"")
        if (kept[fields.VERSION_KEY], kept["asked"]) == (FORMAT, asked):
            return Proposal(id=entry.id, verdict=kept["verdict"], reason=kept["reason"])
    with runtime.slow.lock:
        if not (answer := runtime.models.verdict(redacted(entry.text), code)):
            return None
    verdict, reason = answer
    proposal = Proposal(id=entry.id, verdict=verdict, reason=" ".join(redacted(reason).split())[:_REASON_CHARS])
    with suppress(KeepfsError, OSError):
        kept = {fields.VERSION_KEY: FORMAT, "asked": asked, **proposal.as_dict()}
        files.replace_file(runtime.store.path_to_write(name), json.dumps(kept).encode())
    return proposal


def _code(root: str, anchor: Anchor) -> str:
    """An anchor's file for the verifier to read, without its secrets. Of a long file, the part around the symbol."""
    from keepfs.code.hashes import position_of
    from keepfs.code.project import read_inside
    from keepfs.gate.secrets import redacted

    data = read_inside(root, anchor.file)
    if data is None:
        return "(This file no longer exists.)"
    text = redacted(data[: 200 * _CODE_CHARS].decode(errors="replace"))
    start = position_of(text, anchor.symbol) if anchor.symbol and len(text) > _CODE_CHARS else 0
    return text[max(0, start - _CODE_CHARS // 6) :][:_CODE_CHARS]


def proposal_name(memory_id: str) -> str:
    return f"{PROPOSALS}/{files.sha256(memory_id.encode())[:16]}.json"
