"""Raise what a write would, and store nothing: a mount must refuse before the file is closed.

This is not part of the public interface. Where `text` is only a part of what is written, `size` is that of all.
"""

from __future__ import annotations

from collections.abc import Mapping

from keepfs.errors import InvalidInputError
from keepfs.gate.quota import Allowance, has_quota
from keepfs.memory import storing
from keepfs.memory.facade import Memory
from keepfs.memory.notes import file_text
from keepfs.memory.parts import runtime_of
from keepfs.memory.runtime import Runtime
from keepfs.model import limits, names
from keepfs.status.judge import Judge


def check_folder(memory: Memory, folder: str, text: str, *, size: int | None = None, count: int = 1) -> None:
    """For `count` new memories there."""
    _check_fit(
        runtime_of(memory), {"namespace": memory.folders._namespace(folder)}, text, _size(text, size), count=count
    )


def check_note(memory: Memory, path: str, text: str, *, size: int | None = None, append: bool = False) -> None:
    """For `notes.write`, or `notes.append`."""
    runtime, notes, size = runtime_of(memory), memory.notes, _size(text, size)
    namespace, name = notes._split(path)
    is_needed = append or has_quota(runtime.access)
    own = [*filter(notes._is_own, notes._versions(namespace, name, "live", quick=True))] if is_needed else []
    if append and own:
        before = file_text(own[-1])
        text, size = before[before.rfind("\n", 0, -1000) + 1 :] + text, size + len(before.encode())
    _check_fit(runtime, {"namespace": namespace, "note_name": name}, text, size, tuple(version.id for version in own))


def _size(text: str, given: int | None) -> int:
    return len(text.strip().encode(errors="replace")) if given is None else given


def _check_fit(
    runtime: Runtime, fields: Mapping[str, str], text: str, size: int, supersedes: tuple[str, ...] = (), count: int = 1
) -> None:
    """The limits, the gate, the policy and the quota, for `size` bytes of which `text` is all or a part."""
    if size > limits.TEXT_BYTES:
        raise InvalidInputError(f"The text is over the limit of {limits.TEXT_BYTES // 1024} KiB. Split it.")
    record = storing.screened(runtime, {**fields, "text": text if text.strip() else "-"})

    def judge_it(judge: Judge) -> None:
        storing.check_owner_spelling(judge, record.namespace, {})
        allowance = Allowance(runtime.access, judge)
        for number in range(count if size else 0):
            allowance.spend(record.replace(id=str(number), text="" if number else "-" * size, supersedes=supersedes))

    if has_quota(runtime.access) or names.space_of(record.namespace) != names.SHARED:
        runtime.read(judge_it, depth="folders")
