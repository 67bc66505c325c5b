"""`setup`, which wires a person's hosts for every project, and how it and `generate` show what they change."""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Iterable
from contextlib import suppress

from keepfs.agents.hosts import HOSTS, Host
from keepfs.agents.wiring import launcher
from keepfs.agents.wiring.plan import Change, Plan
from keepfs.agents.wiring.sites import Person
from keepfs.cli.console import BOLD, DIM, GREEN, RED, Console
from keepfs.cli.invocation import Invocation, declare
from keepfs.errors import InvalidInputError, KeepfsError, NotFoundError
from keepfs.model import limits
from keepfs.model.value import Value
from keepfs.text.quotes import printable

_WIRED = """
Restart your hosts. What keepfs learns stays with you, outside the working tree.
`keepfs doctor` checks the wiring, and `keepfs setup --remove` takes it out."""


class _Outcome(Value):
    """What `setup` did for one host."""

    host: str
    files: tuple[Change, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    error: str | None = None


def declare_setup(parser: ArgumentParser) -> None:
    declare(parser, setup, "keepfs setup", "keepfs setup claude codex --dry-run", "keepfs setup --remove")
    parser.description = (
        f"{parser.description}\n\nIt adds hooks and an MCP server to your own settings, and writes in no project."
    )
    add = parser.add_argument
    add("hosts", nargs="*", metavar="HOST", help=f"{', '.join(HOSTS)} (those that you have)")
    add("--command", help="how keepfs is started (keepfs if that is on PATH, else its full path)")
    add("--dry-run", action="store_true", help="print the changes, and write nothing")
    add("--remove", action="store_true", help="take out what it added")


def setup(call: Invocation) -> int:
    options, console = call.options, call.console
    person = Person()
    hosts = _hosts(call, person)
    words: launcher.Words = ()
    if not options.remove:
        chosen = launcher.choose(options.command)
        words = chosen.words
        if chosen.caution and options.command:  # the other caution is about teammates, who never see these files
            console.warn(chosen.caution)
    outcomes = [_set_up(call, person, host, words) for host in hosts]
    outcomes = [each for each in outcomes if each.files or each.notes or each.warnings or each.error]
    has_failed = any(each.error for each in outcomes)
    console.result(
        {"applied": not options.dry_run, "command": words, "hosts": outcomes},
        lambda: "\n".join(_report(call, outcomes, has_failed=has_failed)),
    )
    for outcome in outcomes:
        for warning in outcome.warnings:
            console.warn(warning)
        if outcome.error:
            console.note(f"error: {HOSTS[outcome.host].title}: {outcome.error}")
    if options.dry_run:
        console.note("This was a dry run: nothing was written.")
    elif words and not has_failed:
        with suppress(KeepfsError):  # a fault in the store that happens to be here is not this command's
            call.start_download()
    return int(has_failed)


def _hosts(call: Invocation, person: Person) -> list[Host]:
    named = dict.fromkeys(map(str.lower, call.options.hosts))
    if unknown := [name for name in named if name not in HOSTS]:
        raise InvalidInputError(f"There is no host {limits.echo(unknown[0])}. Give any of {', '.join(HOSTS)}.")
    if named or call.options.remove:
        return [HOSTS[name] for name in named or HOSTS]
    if found := person.hosts():
        return found
    raise NotFoundError(f"Found no agent host on this machine. Install one, or name it: {', '.join(HOSTS)}.")


def _set_up(call: Invocation, person: Person, host: Host, words: launcher.Words) -> _Outcome:
    """Wire one host, or with no `words` unwire it. A file that cannot be edited stops only its own host."""
    notes = []
    try:
        plan = Plan(person, host.name)
        if person.has_plugin(host):
            plan.unwire()
            more = "so it needs nothing else" if words else "which `claude plugin uninstall keepfs` removes"
            notes.append(f"It has the keepfs plugin, {more}.")
        elif words:
            plan.wire(words)
            notes += [host.first_step] if host.first_step else []
        else:
            plan.unwire()
        if not call.options.dry_run:
            plan.write()
    except KeepfsError as error:
        return _Outcome(host=host.name, error=str(error))
    return _Outcome(host=host.name, files=tuple(plan.changes()), notes=tuple(notes), warnings=tuple(plan.cautions))


def _report(call: Invocation, outcomes: list[_Outcome], *, has_failed: bool) -> Iterable[str]:
    options, console = call.options, call.console
    for outcome in outcomes:
        if not outcome.error:
            yield console.paint(HOSTS[outcome.host].title, BOLD)
            changes = (diff_lines if options.dry_run else change_lines)(console, list(outcome.files))
            yield from (f"  {line}" for line in (*(list(changes) or _unchanged(outcome)), *outcome.notes))
    if options.remove and not outcomes:
        yield "No host is set up."
    elif not (options.dry_run or has_failed):
        yield "\nNo memory was touched." if options.remove else _WIRED


def _unchanged(outcome: _Outcome) -> list[str]:
    return ["There is nothing to change."] if outcome.files else []


def change_lines(console: Console, changes: list[Change]) -> Iterable[str]:
    width = max((len(change.path) for change in changes), default=0)
    for change in changes:
        yield f"{change.action:<10} {printable(change.path):<{width}}  {console.paint(', '.join(change.holds), DIM)}"


def diff_lines(console: Console, changes: list[Change]) -> Iterable[str]:
    for text in "".join(change.diff for change in changes).split("\n")[:-1]:
        shown = printable(text.removesuffix("\r"))
        if text.endswith("\r"):  # `git apply` needs it
            shown += "\r"
        colour = {"+": GREEN, "-": RED}.get(text[0])
        yield console.paint(shown, colour) if colour else shown
