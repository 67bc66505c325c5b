"""`admin`, which works directly on a server's database and chunk store, whether or not servers are running."""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keepfs.cli.disk import findings
from keepfs.cli.invocation import Action, Invocation, declare_actions
from keepfs.cli.serve import check_server_extra
from keepfs.disk.sizes import format_size
from keepfs.errors import InvalidInputError
from keepfs.system.files import decode, explained
from keepfs.text.quotes import printable

if TYPE_CHECKING:
    from keepfs.server.storage.administration import Administration
    from keepfs.server.storage.backup import Copied, Restored
    from keepfs.server.teams.damage import ProjectReport

_SETTINGS = ("config", "data_dir", "database", "chunks", "encryption_key_file")
_ONLY_WITH = {
    "dry_run": "gc",
    "gc_grace_seconds": "gc",
    "repair": "fsck",
    "project": "fsck",
    "revoke_all": "rotate-ca",
    "old_database": "restore",
    "old_chunks": "restore",
}


def declare_admin(parser: ArgumentParser) -> None:
    declare_actions(
        parser,
        _ACTIONS,
        "keepfs admin gc --dry-run",
        "keepfs admin backup /backups/keepfs --config server.toml",
        "keepfs admin copy postgresql://keepfs@db/keepfs s3://bucket/keepfs",
        only_with=_ONLY_WITH,
    )
    add = parser.add_argument
    add("--dry-run", action="store_true", help="with gc: change nothing")
    add(
        "--grace",
        dest="gc_grace_seconds",
        type=float,
        metavar="SECONDS",
        help="with gc: how long an unused chunk stays (gc_grace_seconds)",
    )
    add("--project", metavar="NAME", help="with fsck: check this project of a team, and no other")
    add("--repair", action="store_true", help="with fsck: forget bad chunks and lost files, and correct the usage")
    add("--revoke-all", action="store_true", help="with rotate-ca: void every certificate and token now")
    add("--old-chunks", metavar="URL", help="with restore: the original's chunk store if it has moved, for revocations")
    add("--old-database", metavar="URL", help="with restore: the original's database, for the same")
    add = parser.add_argument_group("which server, as for `keepfs serve`").add_argument
    add("--config", metavar="FILE", help="settings in TOML; each is also a KEEPFS_* variable")
    add("--data-dir", metavar="DIR", help="where data goes that no other option places (./keepfs-data)")
    add("--database", metavar="URL", help="postgresql://..., or a SQLite file")
    add("--chunks", metavar="URL", help="s3://BUCKET/PREFIX, or a folder")
    add("--encryption-key-file", metavar="FILE", help="if the data is encrypted; backup, restore and copy need none")


def status(call: Invocation) -> None:
    with _administration(call) as admin:
        found = admin.status()
    shown = {name: format_size(value) if name.endswith("bytes") else value for name, value in found.items()}
    call.console.result(found, lambda: "\n".join(f"{name:<17}{value}" for name, value in shown.items()))


def gc(call: Invocation) -> int:
    dry_run = call.options.dry_run
    with _administration(call, gc_grace_seconds=call.options.gc_grace_seconds) as admin:
        report = admin.collect(dry_run=dry_run)
    for problem in report.problems:
        call.console.warn(problem)
    text = (
        f"{'Would delete' if dry_run else 'Deleted'} {report.chunks_deleted:,} chunks, {report.disks_deleted:,} disks, "
        f"{report.contents_deleted:,} unused contents of projects and {report.objects_deleted:,} stray objects, "
        f"to free {format_size(max(report.bytes_freed, 0))}. "
        f"{report.chunks_waiting:,} unused chunks are within their grace period."
    )
    call.console.result({"dry_run": dry_run, **asdict(report)}, lambda: text)
    return int(bool(report.problems))


def fsck(call: Invocation) -> int:
    agents, project, repair = call.options.arguments, call.options.project, call.options.repair
    with _administration(call) as admin:
        disks, bad_disks = admin.check(agents, repair=repair) if agents or project is None else (0, [])
        projects, bad = admin.check_projects(project, repair=repair) if project is not None or not agents else (0, [])
    lines = [
        *map(findings, bad_disks),
        *map(_project_findings, bad),
        f"Disks checked: {disks:,}. Damaged: {len(bad_disks):,}.",
        f"Projects checked: {projects:,}. Damaged: {len(bad):,}.",
    ]
    result = {"ok": not (bad_disks or bad), "disks": disks, "damaged": bad_disks, "projects": projects}
    call.console.result({**result, "damaged_projects": [*map(asdict, bad)]}, lambda: "\n".join(lines))
    return int(not result["ok"])


def _project_findings(report: ProjectReport) -> str:
    count = len(report.damaged) + report.nameless
    lines = [f"{report.project}: the project is damaged. Bad files: {count:,} of {report.files:,}."]
    lines += [f"  damaged: {path}" for path in report.damaged]
    if report.nameless:
        lines.append(f"  damaged, names and all: {report.nameless:,}")
    shown_again = "shown again as it was before" if report.repaired else "withheld"
    lines += [f"  {shown_again}: {path}" for path in report.withheld]
    if report.earlier_versions:
        lines.append(f"  damaged among the deleted and replaced versions: {report.earlier_versions:,}")
    lines += [f"  bad object: {name}" for name in report.bad_objects]
    lines += [f"  {problem}" for problem in report.problems]
    if report.repaired:
        lines.append("What was lost is forgotten, and the usage is right. Whoever has such a file can push it again.")
    elif report.bad_objects:
        first = "A sync in a checkout that has these files repairs them. Or copy" if count else "Copy"
        lines.append(f"{first} the bad objects back from a backup. Failing that, run this with --repair.")
    else:
        lines.append("Run this with --repair.")
    if report.withheld:
        lines.append("A lost file may have retired or restricted those memories. After --repair, do that again.")
    return "\n".join(map(printable, lines))


def backup(call: Invocation) -> int:
    with _administration(call) as admin:
        return _copied(call, admin.back_up(Path(*call.options.arguments)), "The backup is complete.")


def restore(call: Invocation) -> int:
    with _administration(call) as admin:
        done = admin.restore(Path(*call.options.arguments), **call.given("old_database", "old_chunks"))
    access = {name: value for name, value in done._asdict().items() if name != "copied"}
    return _copied(call, done.copied, "Start the server, and give each agent a new token.", _access(done), **access)


def _access(done: Restored) -> list[str]:
    """Who has access to teams' projects after a restore."""
    lines = [f"  key {key.id}  {key.project.name}  {key.name}  {key.access}" for key in done.keys]
    lines += [f"  invitation {each.id}  {each.project.name}  {each.member}  {each.access}" for each in done.invitations]
    lines += [f"  admin {name}" for name in done.admins]
    if done.access_changes is not None:
        heading = f"Changes of access since the backup, made again: {done.access_changes:,}. These are live:"
    else:
        heading = (
            "Nothing of the original was found, so these are live as in the backup. Revoke again what you revoked "
            "since, or run this again with --old-chunks or --old-database before you start the server:"
        )
    return [heading, *map(printable, lines)] if lines else []


def copy(call: Invocation) -> int:
    with _administration(call) as admin:
        report = admin.copy(*call.options.arguments)
    behind = "A server is still running on the original. Stop it, and run this again to copy what is new."
    return _copied(call, report, "Start the server on the copy." if report.complete else behind)


def rotate_ca(call: Invocation) -> None:
    revoke_all = call.options.revoke_all
    with _administration(call) as admin:
        generation = admin.rotate_authority(revoke_all=revoke_all)
    then = "Every agent needs a new token." if revoke_all else "Mounts move to it as they renew their certificates."
    result = {"generation": generation, "revoke_all": revoke_all}
    call.console.result(result, lambda: f"Certificate authority {generation} is in use. {then}")


def change_key(call: Invocation) -> None:
    (path,) = call.options.arguments
    with explained("read the new key in", path):
        new = decode(Path(path).read_bytes()).strip()
    with _administration(call) as admin:
        admin.change_key(new)
    text = "The key is changed. Restart each server with the new one, and keep the old one for older backups."
    call.console.result({"changed": True}, lambda: text)


def _administration(call: Invocation, **settings: Any) -> AbstractContextManager[Administration]:
    if "" in call.options.arguments:
        raise InvalidInputError("An argument is empty. Is a variable unset?")
    check_server_extra()
    from keepfs.server.settings import load_settings
    from keepfs.server.storage.administration import administering

    return administering(load_settings(**call.given(*_SETTINGS) | settings), call.console.progress)


def _copied(call: Invocation, report: Copied, next_step: str, lines: Sequence[str] = (), **more: object) -> int:
    """Print the result of a backup, restore or copy. Returns 1 if the original lacks objects."""
    if report.missing:
        lost = f"The original lacks {len(report.missing):,} objects, such as {report.missing[0]}, or has them damaged"
        call.console.warn(f"{lost}. Everything else is copied. `keepfs admin fsck` names the damaged files.")
        next_step = ""
    size = format_size(report.bytes_copied)
    text = f"Copied {report.rows:,} rows and {report.objects_copied:,} new objects ({size}). {next_step}"
    call.console.result(asdict(report) | more, lambda: "\n".join([text.strip(), *lines]))
    return int(bool(report.missing))


_ACTIONS: dict[str, Action] = {
    "status": (status, "", "what the server holds"),
    "gc": (gc, "", "collect garbage now"),
    "fsck": (fsck, "[AGENT]", "check one disk, or all disks and projects; exits 1 on damage"),
    "backup": (backup, "FOLDER", "make a backup, or bring one up to date"),
    "restore": (restore, "FOLDER", "fill an empty database and chunk store from a backup"),
    "copy": (copy, "DATABASE CHUNKS", "copy everything to another database and chunk store; repeat it to catch up"),
    "rotate-ca": (rotate_ca, "", "replace the certificate authority"),
    "change-key": (change_key, "FILE", "replace the encryption key with the one in this file"),
}
