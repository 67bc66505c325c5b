"""`remember`, `edit`, `forget`, `undo` and `restore`."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from keepfs import Entry, InvalidInputError, KeepfsError, Saved
from keepfs.cli import render
from keepfs.cli.console import CYAN, DIM, GREEN, YELLOW, Console
from keepfs.cli.invocation import Invocation, add_filters, declare, named_value
from keepfs.model.record import CHANNELS, KINDS
from keepfs.model.times import local_end
from keepfs.text.quotes import printable

_FIELDS = (
    "kind", "tags", "namespace", "user", "importance", "confidence", "channel", "source", "entities", "anchors",
    "supersedes", "valid_until", "ref", "thread", "created", "session", "durable", "local", "personal", "applies_to",
)  # fmt: skip
_CLEARABLE = ("tags", "entities", "anchors", "applies_to", "source", "ref", "thread", "extra")


def declare_remember(parser: ArgumentParser) -> None:
    declare(
        parser,
        remember,
        'keepfs remember "Use D1 for tenant metadata." --kind decision --tag database',
        'keepfs remember "The timeout is 60 s." --supersedes 7k2m9x4qab3c',
        'keepfs remember "Tests run with vitest." --applies-to packages/web',
        'keepfs remember "I like short commit messages." --kind preference --personal',
        "git log -1 --format=%B | keepfs remember - --kind summary",
    )
    add = parser.add_argument
    add("text", metavar="TEXT", help="one fact, or - to read it from stdin")
    add("--kind", help=f"{', '.join(KINDS)} (note)")
    add("--tag", dest="tags", action="append", metavar="TAG", help="repeat for several")
    add(
        "--namespace",
        help="shared, a topic such as shared/billing, or private (shared; an agent's preference is local)",
    )
    add("--local", action="store_true", help="only for your agents, in every branch and worktree of this project")
    add("--personal", action="store_true", help="only for your agents, in every project")
    add("--user", metavar="NAME", help="keep it in this user's namespace")
    add("--importance", type=float, metavar="0..1", help="settles near-ties, and what a briefing leads with (0.5)")
    add("--confidence", type=float, metavar="0..1", help="the default depends on the channel")
    add("--channel", help=f"where it came from: {', '.join(CHANNELS)}")
    add("--source", help="a URL, file or ticket")
    add("--entity", dest="entities", action="append", metavar="NAME", help="besides those found in the text")
    add("--anchor", dest="anchors", action="append", metavar="FILE[#SYMBOL]", help="the code that it is about")
    add("--applies-to", action="append", metavar="GLOB", help="only for this folder or pattern; repeat for several")
    add("--supersedes", action="append", metavar="ID", help="the memory that this one corrects")
    add("--valid-until", metavar="DATE", help="the last day on which it holds, or never, whatever the text says")
    add("--ref", help="your own id for it")
    add("--thread", help="the conversation that it is part of")
    add("--field", action="append", type=named_value, metavar="NAME=VALUE", help="a field of your own, kept as text")
    add("--created", metavar="DATE", help="when it was said, if not now")
    add("--session", metavar="ID", help="so that `keepfs session undo` can retire it")
    add("--durable", action="store_true", help="store it even if it looks transient")


def remember(call: Invocation) -> None:
    extra = dict(call.options.field) if call.options.field else None
    saved = call.memory.remember(call.text(call.options.text), extra=extra, **call.given(*_FIELDS))
    lines = [describe(call.console, saved)]
    if saved.outcome == "stored" and saved.place == "local" and not call.given("namespace", "supersedes"):
        lines.append(f"It is local: only your agents in this project have it. `keepfs share {saved.id}` shares it.")
    call.console.result(saved, lambda: "\n".join(lines))


def declare_share(parser: ArgumentParser) -> None:
    declare(parser, share, "keepfs list --namespace @local", "keepfs share 7k2m9x4qab3c", "keepfs share 7k2m --undo")
    parser.add_argument("id", metavar="ID", help="a local or personal memory")
    parser.add_argument("--undo", action="store_true", help="take the team's copy out of recall, and keep your own")


def share(call: Invocation) -> None:
    console = call.console
    if call.options.undo:
        entry = call.memory.unshare(call.options.id)
        console.result(
            entry, lambda: f"{entry.id} is {entry.place} again. The team's copy is out of recall; its file stays."
        )
        return
    saved = call.memory.share(call.options.id)
    lines = [describe(console, saved.replace(similar=()))]
    if saved.outcome == "stored":
        lines.append(f"The team has it once you commit or sync. `keepfs share --undo {saved.id}` takes it back.")
    if saved.only_similar:
        lines += ["The team has similar ones:", *(f"  {render.row(console, entry)}" for entry in saved.only_similar)]
    console.result(saved, lambda: "\n".join(lines))


def declare_edit(parser: ArgumentParser) -> None:
    declare(
        parser,
        edit,
        'keepfs edit 7k2m9x4qab3c "The timeout is 60 s."',
        "keepfs edit 7k2m9x4qab3c --kind decision --tag billing",
        "keepfs edit 7k2m9x4qab3c --clear anchors --valid-until never",
    )
    add = parser.add_argument
    add("id", metavar="ID", help="the memory to change. What you leave out stays as it is")
    add("text", nargs="?", metavar="TEXT", help="the new text, or - for stdin. With nothing to change, $EDITOR opens")
    add("--kind", help=", ".join(KINDS))
    add("--tag", dest="tags", action="append", metavar="TAG", help="in place of its tags; repeat for several")
    add("--namespace", help="another topic of the same space, such as shared/billing")
    add("--importance", type=float, metavar="0..1", help="settles near-ties, and what a briefing leads with")
    add("--confidence", type=float, metavar="0..1", help="how sure it is")
    add("--channel", help=f"where the new text came from: {', '.join(CHANNELS)}")
    add("--source", help="a URL, file or ticket")
    add("--entity", dest="entities", action="append", metavar="NAME", help="in place of its entities")
    add("--anchor", dest="anchors", action="append", metavar="FILE[#SYMBOL]", help="in place of its anchors")
    add("--applies-to", action="append", metavar="GLOB", help="in place of the folders and patterns that it is for")
    add("--valid-until", metavar="DATE", help="the last day on which it holds, or never")
    add("--ref", help="your own id for it")
    add("--thread", help="the conversation that it is part of")
    fields = ", ".join(_CLEARABLE)
    add("--clear", action="append", type=_field, choices=_CLEARABLE, metavar="FIELD", help=f"empty one of: {fields}")


def _field(name: str) -> str:
    return name.replace("-", "_")


def edit(call: Invocation) -> None:
    changes: dict[str, Any] = dict.fromkeys(call.options.clear or ()) | call.given(*_FIELDS)
    old = call.memory.show(call.options.id)
    if call.options.text is not None:
        saved = call.memory.update(call.options.id, call.text(call.options.text), **changes)
    elif changes:
        saved = call.memory.update(call.options.id, **changes)
    else:
        with _edited(old.text) as text:
            saved = call.memory.update(call.options.id, text)

    def summary() -> str:
        if saved.id == old.id:
            return f"Nothing changed in {call.console.paint(old.id, CYAN)}."
        lines = [describe(call.console, saved.replace(similar=()))]
        if saved.outcome == "stored":
            lines.append(f"It supersedes {old.id}.")
            lines += [f"! {printable(banner)}" for banner in call.memory.show(saved.id or "").banners]
        return "\n".join(lines)

    call.console.result(saved, summary)


@contextmanager
def _edited(text: str) -> Iterator[str]:
    """The text as the user's editor leaves it. If the block fails, the file stays, so that no typing is lost."""
    import shlex
    import subprocess
    import tempfile

    from keepfs.system.files import decode

    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if not editor and not sys.stdin.isatty():
        raise InvalidInputError("Say what to change: give the new text, or an option such as --kind or --tag.")
    editor = editor or ("notepad" if os.name == "nt" else "vi")
    with tempfile.NamedTemporaryFile(prefix="keepfs-edit-", suffix=".md", delete=False) as file:
        file.write(f"{text}\n".encode())
    # A shell runs it, as git does, since the variable may hold arguments.
    path = f'"{file.name}"' if os.name == "nt" else shlex.quote(file.name)
    if subprocess.call(f"{editor} {path}", shell=True):
        os.remove(file.name)
        raise KeepfsError(f"The editor `{editor}` failed, so nothing was changed. Check VISUAL and EDITOR.")
    try:
        with open(file.name, "rb") as edited:
            yield decode(edited.read())
    except KeepfsError as error:
        error.args = (f"{error} What you typed is in {file.name}: delete that when you are done.",)
        raise
    os.remove(file.name)


def describe(console: Console, saved: Saved) -> str:
    memory_id = console.paint(saved.id or "", CYAN)
    lines = [
        {
            "stored": f"{console.paint('Stored', GREEN)} {memory_id}  {console.paint(saved.path or '', DIM)}",
            "duplicate": f"Already stored as {memory_id} (duplicate).",
            "transient": f"{console.paint('Not stored', YELLOW)} (transient): {saved.reason}. "
            "It is in the audit trail only; add --durable to keep it.",
            "held": f"{console.paint('Held', YELLOW)} {memory_id}: {saved.reason}. It stays out of recall unless "
            f"a person runs `keepfs review approve {saved.id}`.",
        }[saved.outcome]
    ]
    if saved.outcome in ("stored", "duplicate") and saved.reason:
        lines.append(f"Note: {saved.reason}.")
    if saved.applies_to:
        lines.append(printable(f"Applies to {', '.join(saved.applies_to)}"))
    if saved.anchors:
        lines.append(printable(f"Anchored to {', '.join(map(str, saved.anchors))}"))
    if saved.valid_until:
        lines.append(f"Valid until {local_end(saved.valid_until)}; after that only --history finds it.")
    for old in saved.replaced:
        lines += ["It says that this has changed, and so supersedes it:", f"  {render.row(console, old)}"]
        lines.append(f"If both hold: keepfs review keep-both {saved.id} --beside {old.id}")
    for old in saved.rivals:
        lines += ["It may correct this. Agents are told both until you say which:", f"  {render.row(console, old)}"]
        is_teams = old.place == "shared" and saved.place != "shared"
        first = f"keepfs share {saved.id}" if is_teams else f"keepfs review resolve {saved.id} --over {old.id}"
        lines += [
            f"  It replaces that: {first}",
            f"  Both hold:        keepfs review keep-both {saved.id} --beside {old.id}",
        ]
    if old_id := next((old.id for old in saved.rivals if old.place == saved.place), None):
        lines.append(f"The same command with --supersedes {old_id} replaces it too.")
    if similar := saved.only_similar:
        lines += ["Similar, and still live:", *(f"  {render.row(console, entry)}" for entry in similar)]
        lines.append(f"If this corrects it, run the same command with --supersedes {similar[0].id}")
    return "\n".join(lines)


def declare_forget(parser: ArgumentParser) -> None:
    declare(parser, forget, "keepfs forget 7k2m9x4qab3c", "keepfs forget --tag spike --until 2026-01-31")
    parser.add_argument("ids", nargs="*", metavar="ID", help="or give filters instead")
    add_filters(parser)


def forget(call: Invocation) -> None:
    entries = call.memory.forget(*call.options.ids, **call.filters)
    undo = " `keepfs restore ID` undoes it." if entries else ""
    report(call, entries, f"Forgot {render.counted(len(entries))}.{undo}")


def declare_undo(parser: ArgumentParser) -> None:
    declare(parser, undo, "keepfs why   # what was learned", "keepfs undo 7k2m9x4qab3c")
    parser.add_argument("ids", nargs="+", metavar="ID", help="a memory that should not have been saved")


def undo(call: Invocation) -> None:
    entries = call.memory.undo(*call.options.ids)
    back = " What it superseded is back." if any(entry.supersedes for entry in entries) else ""
    report(call, entries, f"Took back {render.counted(len(entries))}.{back} `keepfs restore ID` saves it again.")


def declare_restore(parser: ArgumentParser) -> None:
    declare(parser, restore, "keepfs list --all", "keepfs restore 7k2m9x4qab3c")
    parser.add_argument("ids", nargs="+", metavar="ID", help="a forgotten or archived memory")


def restore(call: Invocation) -> None:
    entries = call.memory.restore(*call.options.ids)
    report(call, entries, f"Restored {render.counted(len(entries))}.")


def report(call: Invocation, entries: list[Entry], summary: str) -> None:
    rows = (render.row(call.console, entry) for entry in entries)
    call.console.result({"memories": entries}, lambda: "\n".join([*rows, summary]))
