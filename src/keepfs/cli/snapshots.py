"""`snapshot`, which saves, compares and restores the whole store."""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Sequence

from keepfs.cli.console import CYAN
from keepfs.cli.invocation import Invocation, declare_actions
from keepfs.model.reports import Difference
from keepfs.model.times import local_minute
from keepfs.text.quotes import printable


def declare_snapshot(parser: ArgumentParser) -> None:
    declare_actions(
        parser,
        {
            "list": (_list, "", "snapshots, newest first"),
            "create": (_create, "[LABEL]", "save the core, the memories and their events"),
            "diff": (_diff, "ID [OTHER]", "what changed since a snapshot, or between two; ID may be a label"),
            "restore": (_restore, "ID", "go back to a snapshot, after taking a new one"),
            "delete": (_delete, "ID", "remove a snapshot"),
        },
        "keepfs snapshot create before-import",
        "keepfs snapshot diff before-import",
        "keepfs snapshot restore before-import",
    )


def _list(call: Invocation) -> None:
    snapshots = call.memory.snapshots.list()
    rows = (f"{s.id}\t{local_minute(s.created)}\t{printable(s.by)}\t{printable(s.label)}" for s in snapshots)
    call.console.result({"snapshots": snapshots}, lambda: "\n".join(rows) or "No snapshots yet.")


def _create(call: Invocation) -> None:
    snapshot = call.memory.snapshots.create(*call.options.arguments)
    call.console.result(snapshot, lambda: f"Saved snapshot {call.console.paint(snapshot.id, CYAN)} in {snapshot.path}")


def _diff(call: Invocation) -> None:
    changes = call.memory.snapshots.diff(*call.options.arguments)
    call.console.result({"changes": changes}, lambda: _described(changes))


def _restore(call: Invocation) -> None:
    done = call.memory.snapshots.restore(*call.options.arguments)
    summary = f"Restored {done.snapshot.id}. To undo it: keepfs snapshot restore {done.backup.id}"
    call.console.result(done, lambda: f"{_described(done.changes)}\n{summary}")


def _delete(call: Invocation) -> None:
    snapshot = call.memory.snapshots.delete(*call.options.arguments)
    call.console.result(snapshot, lambda: f"Deleted snapshot {snapshot.id}.")


def _described(changes: Sequence[Difference]) -> str:
    lines = []
    for change in changes:
        lines.append(f"{change.change:<8} {change.path}  {change.summary}".rstrip())
        lines += [f"    {line}" for line in change.diff.splitlines()]
    return "\n".join(map(printable, lines)) or "No differences."
