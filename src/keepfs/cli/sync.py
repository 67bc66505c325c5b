"""`login` and `sync`."""

from __future__ import annotations

import gc
import os
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import TYPE_CHECKING

from keepfs import ConflictError, InvalidInputError, Memory, NotFoundError
from keepfs.cli.console import DIM, YELLOW
from keepfs.cli.invocation import Invocation, declare, declare_actions
from keepfs.cli.render import counted
from keepfs.disk.sizes import format_size
from keepfs.model.times import local_day
from keepfs.system.files import as_text
from keepfs.text.quotes import printable

if TYPE_CHECKING:
    from keepfs.sync.results import Change, Exchange

_MOST_LISTED = 20
_NAMELESS = "(a memory, whose name is erased too)"
_RESTORED = (
    "What is restored was missing here, or older than the team's. To delete a file for the team, use "
    "`keepfs sync delete PATH`. To share an older version, put it back and use `keepfs sync push --force`."
)
_ONLY_WITH = {"dry_run": "push", "force": "push", "restore": "pull"}


def declare_login(parser: ArgumentParser) -> None:
    declare(
        parser,
        login,
        "keepfs login https://keepfs.example.com kfi_...   # with an invitation",
        "keepfs login https://keepfs.example.com - < key.txt",
        "keepfs login https://keepfs.example.com           # in a second checkout",
    )
    parser.description = f"{parser.description} It makes a store if there is none, and pulls. It never pushes."
    parser.add_argument("server", metavar="SERVER", help="the server's address")
    parser.add_argument("secret", nargs="?", metavar="SECRET", help="an invitation or a key; - reads it from stdin")
    parser.add_argument("--project", metavar="NAME", help="which saved key to use, if this server has several")


def login(call: Invocation) -> None:
    _collect_garbage_rarely()
    options = call.options
    secret = _read_secret() if options.secret == "-" else options.secret
    try:
        memory = call.memory
    except NotFoundError:
        with Memory.init(call.root, agent=call.agent) as made:
            call.root = str(made.root)
        memory = call.memory
    done = memory.sync.login(options.server, secret, project=options.project)
    if os.environ.get("KEEPFS_KEY"):
        call.console.warn("KEEPFS_KEY is set, and is used instead of this login until you unset it.")
    access = ", read-only" if done.project.read_only else ""
    lines = [
        printable(f"Joined {done.project.name}{access}, in {memory.root}."),
        f"Pulled {counted(len(done.incoming), 'file')}.",
        *_problems(call, done),
        "",
        "  keepfs context                 # the team's briefing",
    ]
    if not done.project.read_only:
        lines.append("  keepfs sync push --dry-run     # what you would share")
    call.console.result(done, lambda: "\n".join(lines))


def _read_secret() -> str:
    if sys.stdin.isatty():
        from getpass import getpass

        return getpass("Invitation or key: ")
    if not (secret := as_text(sys.stdin.buffer.readline(1000)).strip()):
        raise InvalidInputError("Standard input is empty. Give an invitation or a key there.")
    return secret


def declare_sync(parser: ArgumentParser) -> None:
    declare_actions(
        parser,
        {
            "status": (_status, "", "what a pull and a push would do, and open conflicts"),
            "pull": (_pull, "", "bring in what the team has pushed, after a snapshot"),
            "push": (_push, "", "pull, then share what has changed here"),
            "delete": (_delete, "PATH...", "delete files, folders or ids for the team, with the next push"),
            "deleted": (_deleted, "", "list what was deleted for the team in the last 30 days"),
            "restore": (_restore, "PATH...", "bring deleted files, folders or ids back from the server"),
            "history": (_history, "PATH", "show the versions of a file or id that were replaced in the last 30 days"),
            "revert": (_revert, "PATH VERSION", "put one of those versions back, for the team with the next push"),
            "logout": (_logout, "", "leave the project and forget its key; the memories stay"),
        },
        "keepfs sync push --dry-run",
        "keepfs sync push",
        "KEEPFS_CONTROL_PLANE=https://keepfs.example.com KEEPFS_KEY=kfk_... keepfs sync pull",
        only_with=_ONLY_WITH,
    )
    parser.add_argument("--dry-run", action="store_true", help="push: list what would be shared, and stop")
    parser.add_argument(
        "--force", action="store_true", help="push: also older versions that git or a snapshot put back"
    )
    parser.add_argument(
        "--restore", action="store_true", help="pull: also files that a git stash or branch would bring back"
    )


def _status(call: Invocation) -> None:
    done = call.memory.sync.status()
    project = done.project
    usage = f"{format_size(project.used_bytes)} of {format_size(project.quota_bytes)} used"
    access = ", read-only" if project.read_only else ""
    heading = printable(f"{project.name} at {project.server}{access}: {usage}.")
    changes = _listed(call, "To pull:", done.incoming) + _listed(call, "To push:", done.outgoing)
    _show(call, done, [heading, *(changes or ["Up to date."])])


def _pull(call: Invocation) -> int:
    _collect_garbage_rarely()
    done = call.memory.sync.pull(restore=call.options.restore)
    lines = _pulled(call, done) + _listed(call, "Sent", done.outgoing)
    _show(call, done, lines or ["Nothing was pulled." if done.skipped else "Up to date."])
    return ConflictError.exit_status if done.conflicts else 0


def _push(call: Invocation) -> None:
    done = call.memory.sync.push(dry_run=call.options.dry_run, force=call.options.force)
    if done.applied:
        lines = _pulled(call, done) + (_listed(call, "Pushed", done.outgoing) or ["Nothing to push."])
    else:
        lines = _listed(call, "Would share", done.outgoing, most=None) or ["Nothing to push."]
    _show(call, done, lines)


def _delete(call: Invocation) -> None:
    done = call.memory.sync.delete(*_from_the_root(call))
    last = "`keepfs sync push` deletes that for the team. For 30 days, `keepfs sync restore` can undo it."
    call.console.result(done, lambda: "\n".join([*_listed(call, "Deleted", done), last]))


def _deleted(call: Invocation) -> None:
    found = call.memory.sync.deleted()
    rows = [printable(f"{local_day(each.at)} by {each.by}  {each.path}  {each.summary}") for each in found]
    last = "`keepfs sync restore PATH` brings one back." if rows else "Nothing was deleted in the last 30 days."
    call.console.result(found, lambda: "\n".join([*rows, last]))


def _restore(call: Invocation) -> None:
    done = call.memory.sync.restore(*_from_the_root(call))
    last = "`keepfs sync push` gives that back to the team."
    call.console.result(done, lambda: "\n".join([*_listed(call, "Restored", done), last]))


def _history(call: Invocation) -> None:
    found = call.memory.sync.history(*_from_the_root(call))
    lines = []
    for each in found:
        lines.append(printable(f"{each.version}  until {each.at:%Y-%m-%d %H:%M} UTC, replaced by {each.by}"))
        lines += [f"    {printable(line)}" for line in each.text.splitlines()]
    last = "`keepfs sync revert PATH VERSION` puts one back." if found else "The server keeps no earlier version of it."
    call.console.result(found, lambda: "\n".join([*lines, last]))


def _revert(call: Invocation) -> None:
    done = call.memory.sync.revert(_from_the_root(call)[0], call.options.arguments[1])
    last = "`keepfs sync push` gives that to the team."
    call.console.result(done, lambda: "\n".join([*_listed(call, "Restored", [done]), last]))


def _from_the_root(call: Invocation) -> list[str]:
    """The arguments, with each that is a path from a working folder inside the store made whole."""
    folder = os.path.join(call.memory.root, ".keepfs", "")
    whole = {each: os.path.abspath(each) for each in call.options.arguments}
    return [
        path if path.startswith(folder) and (os.path.lexists(path) or "." in each) else each
        for each, path in whole.items()
    ]


def _logout(call: Invocation) -> None:
    had_one = call.memory.sync.logout()
    text = "Logged out. The key works until an admin revokes it." if had_one else "This store has no login."
    call.console.result({"logged_out": had_one}, lambda: text)


def _collect_garbage_rarely() -> None:
    """A sync makes several objects for each file and no reference cycles, so collecting them is wasted time."""
    gc.set_threshold(200_000)


def _pulled(call: Invocation, done: Exchange) -> list[str]:
    lines = _listed(call, "Pulled", done.incoming)
    if any(change.change == "restored" for change in done.incoming):
        lines.append(_RESTORED)
    if done.snapshot:
        lines.append(f"Snapshot {done.snapshot} has the store as it was.")
    return lines


def _listed(call: Invocation, title: str, changes: Sequence[Change], most: int | None = _MOST_LISTED) -> list[str]:
    rows = [_row(call, change) for change in changes[:most]]
    if len(rows) < len(changes):
        rows.append(f"  and {len(changes) - len(rows):,} more, which --json lists")
    return [f"{title} {counted(len(changes), 'file')}", *rows] if changes else []


def _row(call: Invocation, change: Change) -> str:
    summary = call.console.paint(printable(change.summary), DIM)
    return f"  {change.change:<9}{printable(change.path) or _NAMELESS}  {summary}".rstrip()


def _problems(call: Invocation, done: Exchange) -> list[str]:
    kinds = (("conflict:", done.conflicts), ("skipped:", done.skipped))
    return [f"{call.console.paint(kind, YELLOW)} {printable(str(each))}" for kind, found in kinds for each in found]


def _show(call: Invocation, done: Exchange, lines: list[str]) -> None:
    call.console.result(done, lambda: "\n".join([*lines, *_problems(call, done)]))
