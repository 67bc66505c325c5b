"""The actions of `disk` for snapshots, forks and fsck."""

from __future__ import annotations

from argparse import ArgumentParser

from keepfs.cli.invocation import Action, Invocation
from keepfs.disk.control import ControlPlane
from keepfs.disk.sizes import format_size, parse_size
from keepfs.disk.snapshots import FsckReport
from keepfs.recall.quoting import printable


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="with restore: cut off a writer that holds the disk")
    parser.add_argument("--size", help="with fork: the new disk's grant (the same)")
    parser.add_argument("--repair", action="store_true", help="with fsck: forget bad chunks, and correct the usage")


def take(call: Invocation) -> None:
    snapshot = ControlPlane.from_env().snapshots.create(*call.options.arguments)
    call.console.result(snapshot, lambda: snapshot.name)


def list_snapshots(call: Invocation) -> None:
    (agent,) = call.options.arguments
    found = ControlPlane.from_env().snapshots.list(agent)
    lines = [f"{one.created_at:%Y-%m-%d %X} UTC  {format_size(one.used_bytes):>7}  {one.name}" for one in found]
    nothing = f"There is no snapshot. `keepfs disk snapshot {agent}` takes one."
    call.console.result({"snapshots": found}, lambda: "\n".join(lines) or nothing)


def drop(call: Invocation) -> None:
    agent, name = call.options.arguments
    ControlPlane.from_env().snapshots.delete(agent, name)
    call.console.result({"agent_id": agent, "name": name}, lambda: f"Deleted the snapshot {name} of {agent}.")


def restore(call: Invocation) -> None:
    agent, name = call.options.arguments
    disk = ControlPlane.from_env().snapshots.restore(agent, name, force=call.options.force)
    call.console.result(disk, lambda: f"The disk of {agent} is as it was at {name}.")


def fork(call: Invocation) -> None:
    agent, new, *named = call.options.arguments
    size = 0 if call.options.size is None else parse_size(call.options.size)
    disk = ControlPlane.from_env().snapshots.fork(agent, new, snapshot=named[0] if named else None, grant_bytes=size)
    next_step = f"`keepfs token issue --agent {new}` gives its token"
    call.console.result(disk, lambda: f"{new} has a disk that holds {format_size(disk.used_bytes)}. {next_step}.")


def fsck(call: Invocation) -> int:
    (agent,) = call.options.arguments
    report = ControlPlane.from_env().fsck(agent, repair=call.options.repair)
    call.console.result(report, lambda: findings(report))
    return int(not report.ok)


def findings(report: FsckReport) -> str:
    if report.ok:
        return f"{report.agent_id}: no damage in the tree, the usage or {report.chunks:,} chunks."
    lines = [f"{report.agent_id}: the disk is damaged. Bad chunks: {report.bad_chunks:,} of {report.chunks:,}."]
    for file in report.damaged:
        where = f" ({'also' if file.live else 'only'} in {', '.join(file.snapshots)})" if file.snapshots else ""
        lines.append(f"  damaged: {file.path}{where}")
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


ACTIONS: dict[str, Action] = {
    "snapshot": (take, "AGENT [NAME]", "keep the disk as it is now, at once"),
    "snapshots": (list_snapshots, "AGENT", "list them, oldest first"),
    "delete-snapshot": (drop, "AGENT NAME", "delete one"),
    "restore": (restore, "AGENT NAME", "put the disk back as it was then"),
    "fork": (fork, "AGENT NEW [SNAPSHOT]", "give a new agent a disk that starts the same"),
    "fsck": (fsck, "AGENT", "check every chunk, the tree and the usage; exits 1 on damage"),
}
