"""`token` and `disk`, which reach the server named by KEEPFS_CONTROL_PLANE and KEEPFS_ADMIN_TOKEN."""

from __future__ import annotations

import os
import shlex
import sys
from argparse import ArgumentParser
from collections.abc import Sequence

from keepfs.cli import disk_files, render
from keepfs.cli.invocation import Action, Invocation, declare_actions
from keepfs.disk.control import ControlPlane, DiskInfo, FsckReport, is_undo_snapshot
from keepfs.disk.sizes import format_size, parse_size
from keepfs.errors import InvalidInputError, checking
from keepfs.model.times import local
from keepfs.text.quotes import printable


def declare_token(parser: ArgumentParser) -> None:
    declare_actions(
        parser,
        {"issue": (issue, "", "print a token for --agent, whose disk is allocated if it has none")},
        "export KEEPFS_ENROLL_TOKEN=$(keepfs token issue --agent agent-7 --size 1G)",
        "keepfs token issue --agent agent-7 --read-only --json",
    )
    parser.add_argument(
        "--size",
        dest="grant_bytes",
        metavar="SIZE",
        help="the grant of a new disk, such as 512M or 10G (the server's default)",
    )
    parser.add_argument("--owner", dest="owner_id", metavar="ID", help="whose budget a new disk counts against")
    parser.add_argument("--read-only", action="store_true", help="for a mount that only reads the present disk")
    parser.add_argument("--snapshot", metavar="NAME", help="for a read-only mount that may read this snapshot")


def issue(call: Invocation) -> None:
    options = call.options
    if not (agent := call.agent or os.environ.get("KEEPFS_AGENT")):
        raise InvalidInputError("Say whose token it is, as in `keepfs token issue --agent agent-7`.")
    size = _grant(call)
    control = ControlPlane.from_env()
    disk = control.allocate(agent, options.owner_id or "", size)
    if size and size != disk.quota_bytes:
        change = f"keepfs disk resize {agent} {format_size(size)}"
        call.console.warn(f"The disk exists, and keeps its grant of {format_size(disk.quota_bytes)}: see `{change}`.")
    token = control.issue_token(agent, read_only=options.read_only, snapshot=options.snapshot)
    more = {"control_plane": control.url, "read_only": options.read_only or bool(options.snapshot)}
    call.console.result(token.as_dict() | disk.as_dict() | more, lambda: token.token)
    if call.console.is_terminal and not call.console.as_json:
        call.console.note(
            f"It works once, until {local(token.expires_at):%X %Z}. "
            "In the sandbox, set KEEPFS_ENROLL_TOKEN to it, and:\n"
            f"  export KEEPFS_AGENT_ID={shlex.quote(agent)} KEEPFS_CONTROL_PLANE={control.url}\n"
            "  KEEPFS_MOUNT_POINT=./agent-memory keepfs mount --from-env"
        )


def declare_disk(parser: ArgumentParser) -> None:
    declare_actions(
        parser,
        _ACTIONS | disk_files.ACTIONS,
        "keepfs disk list --owner alice",
        "keepfs disk resize agent-7 10G",
        "keepfs disk budget alice 100G",
    )
    parser.add_argument("--owner", dest="owner_id", metavar="ID", help="with list: only this owner's disks")
    parser.add_argument("-y", "--yes", action="store_true", help="with delete: do not ask first")
    parser.add_argument("--force", action="store_true", help="with restore: cut off a writer that holds the disk")
    parser.add_argument("--size", dest="grant_bytes", metavar="SIZE", help="with fork: the new disk's grant (the same)")
    parser.add_argument("--repair", action="store_true", help="with fsck: forget bad chunks, and correct the usage")
    disk_files.add_options(parser)


def list_disks(call: Invocation) -> None:
    disks = list(ControlPlane.from_env().disks(call.options.owner_id))
    nothing = "There is no disk. `keepfs token issue --agent ID` allocates one."
    call.console.result({"disks": disks}, lambda: _table(disks) if disks else nothing)


def show(call: Invocation) -> None:
    disk = ControlPlane.from_env().get(*call.options.arguments)
    lines = {
        "agent": disk.agent_id,
        "owner": disk.owner_id,
        "handle": disk.handle,
        "used": f"{format_size(disk.used_bytes)} of {format_size(disk.quota_bytes)}",
        "created": f"{local(disk.created_at):%Y-%m-%d %X %Z}",
        "writer": printable(disk.holder or "none"),
    }
    call.console.result(disk, lambda: "\n".join(f"{name:<9}{value}" for name, value in lines.items()))


def resize(call: Invocation) -> None:
    agent, size = call.options.arguments
    disk = ControlPlane.from_env().resize(agent, parse_size(size))
    if disk.used_bytes > disk.quota_bytes:
        call.console.warn(f"The disk holds {format_size(disk.used_bytes)}, so it takes no more until some is removed.")
    call.console.result(disk, lambda: f"The grant of {agent} is {format_size(disk.quota_bytes)}.")


def list_enrollments(call: Invocation) -> None:
    (agent,) = call.options.arguments
    found = ControlPlane.from_env().enrollments(agent)
    rows = [("ENROLLMENT", "SINCE", "MAY")]
    for one in found:
        since = f"{local(one.created_at):%Y-%m-%d %X %Z}"
        reads = f"read, also {one.snapshot}" if one.snapshot else "read"
        rows.append((one.enrollment_id, since, reads if one.read_only else "write"))
    nothing = f"No key opens the disk of {agent}."
    call.console.result({"enrollments": found}, lambda: render.columns(rows) if found else nothing)


def revoke(call: Invocation) -> None:
    (agent,) = call.options.arguments
    ControlPlane.from_env().revoke(agent)
    call.console.result({"agent_id": agent}, lambda: f"Revoked {agent}. Its files stay, and a new token mounts them.")


def revoke_enrollment(call: Invocation) -> None:
    agent, enrollment = call.options.arguments
    ControlPlane.from_env().revoke_enrollment(agent, enrollment)
    result = {"agent_id": agent, "enrollment_id": enrollment}
    call.console.result(result, lambda: f"Revoked that enrollment of {agent}. Its others stay.")


def delete(call: Invocation) -> None:
    control = ControlPlane.from_env()
    disk = control.get(*call.options.arguments)
    if not call.options.yes:
        loss = f"This erases the disk of {disk.agent_id} ({format_size(disk.used_bytes)}) and its snapshots for good."
        if not sys.stdin.isatty():
            raise InvalidInputError(f"{loss} Add --yes to go ahead.")
        call.console.note(f"{loss} Type the agent's id to go ahead:")
        if sys.stdin.readline().strip() != disk.agent_id:
            raise InvalidInputError("That is not its id. Nothing was deleted.")
    control.delete(disk.agent_id)
    call.console.result(disk, lambda: f"Deleted the disk of {disk.agent_id}.")


def reassign(call: Invocation) -> None:
    agent, owner = call.options.arguments
    control = ControlPlane.from_env()
    control.reassign(agent, owner)
    disk = control.get(agent)
    call.console.result(disk, lambda: f"The disk of {agent} belongs to {disk.owner_id}.")


def budget(call: Invocation) -> None:
    owner, *size = call.options.arguments
    control = ControlPlane.from_env()
    if size:
        control.set_budget(owner, None if size == ["none"] else parse_size(*size))
    usage = control.usage(owner)
    cap = "no budget" if usage.disk_bytes is None else f"a budget of {format_size(usage.disk_bytes)}"
    call.console.result(usage, lambda: f"The disks of {owner} hold {format_size(usage.used_bytes)}, with {cap}.")


def take_snapshot(call: Invocation) -> None:
    snapshot = ControlPlane.from_env().snapshots.create(*call.options.arguments)
    _warn_unless_flushed(call, snapshot.flushed)
    call.console.result(snapshot, lambda: snapshot.name)


def list_snapshots(call: Invocation) -> None:
    (agent,) = call.options.arguments
    found = ControlPlane.from_env().snapshots.list(agent)
    lines = [f"{local(one.created_at):%Y-%m-%d %X %Z}  {format_size(one.used_bytes):>7}  {one.name}" for one in found]
    nothing = f"There is no snapshot. `keepfs disk snapshot {agent}` takes one."
    call.console.result({"snapshots": found}, lambda: "\n".join(lines) or nothing)


def delete_snapshot(call: Invocation) -> None:
    agent, name = call.options.arguments
    ControlPlane.from_env().snapshots.delete(agent, name)
    call.console.result({"agent_id": agent, "name": name}, lambda: f"Deleted the snapshot {name} of {agent}.")


def restore(call: Invocation) -> None:
    agent, name = call.options.arguments
    snapshots = ControlPlane.from_env().snapshots
    disk = snapshots.restore(agent, name, force=call.options.force)
    undo = next((one.name for one in reversed(snapshots.list(agent)) if is_undo_snapshot(one.name)), None)
    how = f" To undo this, run `keepfs disk restore {shlex.quote(agent)} {undo}`." if undo else ""
    call.console.result(disk.as_dict() | {"kept_as": undo}, lambda: f"The disk of {agent} is as it was at {name}.{how}")


def fork(call: Invocation) -> None:
    agent, new, *named = call.options.arguments
    size = _grant(call)
    disk = ControlPlane.from_env().snapshots.fork(agent, new, snapshot=named[0] if named else None, grant_bytes=size)
    _warn_unless_flushed(call, disk.flushed)
    next_step = f"`keepfs token issue --agent {new}` gives its token"
    call.console.result(disk, lambda: f"{new} has a disk that holds {format_size(disk.used_bytes)}. {next_step}.")


def fsck(call: Invocation) -> int:
    (agent,) = call.options.arguments
    report = ControlPlane.from_env().fsck(agent, repair=call.options.repair)
    call.console.result(report, lambda: findings(report))
    return int(not report.ok)


def findings(report: FsckReport) -> str:
    """What fsck found on one disk, and what to do about it."""
    if report.ok:
        return f"{report.agent_id}: no damage in the tree, the usage or {report.chunks:,} chunks."
    lines = [f"{report.agent_id}: the disk is damaged. Bad chunks: {report.bad_chunks:,} of {report.chunks:,}."]
    for file in report.damaged:
        line = f"  damaged: {file.path}"
        if file.snapshots:
            line += f" ({'also' if file.live else 'only'} in {', '.join(file.snapshots)})"
        lines.append(line)
    lines += [f"  bad object: {name}" for name in report.bad_objects]
    lines += [f"  {problem}" for problem in report.problems]
    if report.repaired:
        lines.append("Bad chunks are forgotten, and the usage is right.")
    if report.bad_chunks and not report.repaired:
        first = "Copy the bad objects back from a backup. Failing that, run" if report.bad_objects else "Run"
        lines.append(f"{first} this with --repair, and then write each file again or remove it.")
    elif report.damaged:
        lines.append("Write each file again from a good copy, or remove it.")
    return "\n".join(map(printable, lines))


def _warn_unless_flushed(call: Invocation, flushed: bool | None) -> None:
    if flushed is False:
        call.console.warn(
            "The disk's writer did not flush: it was killed, is out of reach or of room, or is an older keepfs. "
            "What it had not fsynced may be missing."
        )


def _table(disks: Sequence[DiskInfo]) -> str:
    rows = [("AGENT", "OWNER", "USED", "GRANT", "WRITER")]
    for disk in disks:
        sizes = format_size(disk.used_bytes), format_size(disk.quota_bytes)
        rows.append((disk.agent_id, disk.owner_id, *sizes, printable(disk.holder or "-")))
    return render.columns(rows)


def _grant(call: Invocation) -> int:
    """--size in bytes, or 0 for the default."""
    with checking("grant_bytes"):
        return 0 if call.options.grant_bytes is None else parse_size(call.options.grant_bytes)


_ACTIONS: dict[str, Action] = {
    "list": (list_disks, "", "every agent's disk"),
    "show": (show, "AGENT", "its owner, grant, usage and writer"),
    "resize": (resize, "AGENT SIZE", "change its grant, also while it is mounted"),
    "enrollments": (list_enrollments, "AGENT", "list the sandboxes' keys that open it"),
    "revoke": (revoke, "AGENT", "void its certificates and tokens; its files stay"),
    "revoke-enrollment": (revoke_enrollment, "AGENT ID", "void one sandbox's key or token, and leave the others"),
    "delete": (delete, "AGENT", "revoke, and erase its files for good"),
    "reassign": (reassign, "AGENT OWNER", "count it against another owner's budget"),
    "budget": (budget, "OWNER [SIZE]", "show or set the cap on all an owner's disks; `none` lifts it"),
    "snapshot": (take_snapshot, "AGENT [NAME]", "keep the disk as it is now, at once"),
    "snapshots": (list_snapshots, "AGENT", "list its snapshots, oldest first"),
    "delete-snapshot": (delete_snapshot, "AGENT NAME", "delete a snapshot"),
    "restore": (restore, "AGENT NAME", "put the disk back to a snapshot, and keep what it held as one"),
    "fork": (fork, "AGENT NEW [SNAPSHOT]", "give a new agent a disk that starts as a copy"),
    "fsck": (fsck, "AGENT", "check every chunk, the tree and the usage; exits 1 on damage"),
}
