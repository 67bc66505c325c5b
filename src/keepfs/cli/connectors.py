"""`connector`, which keeps an outside source in the memory."""

from __future__ import annotations

from argparse import ArgumentParser
from typing import TYPE_CHECKING

from keepfs.cli import render, transfer
from keepfs.cli.invocation import Action, Invocation, declare_actions
from keepfs.errors import InvalidInputError, KeepfsError, NotFoundError
from keepfs.text.quotes import printable

if TYPE_CHECKING:
    from keepfs.sources.connectors.manager import Connectors, Listed

_ONLY_WITH = {
    **dict.fromkeys(("name", "namespace", "url", "token_env", "option"), "add"),
    **dict.fromkeys(("full", "dry_run", "approve"), "run"),
    "retire": "remove",
}


def declare_connector(parser: ArgumentParser) -> None:
    actions: dict[str, Action] = {
        "list": (list_, "", "each connector, and when it last ran"),
        "add": (add, "TYPE [TARGET]", "git, github OWNER/REPO, notion [DATABASE], folder DIR, or a plug-in's type"),
        "run": (run, "[NAME]...", "fetch what has changed, for the named connectors or for all"),
        "remove": (remove, "NAME", "remove a connector; what it stored stays, unless --retire"),
    }
    declare_actions(
        parser,
        actions,
        "keepfs connector add git",
        "keepfs connector add github acme/shop",
        "keepfs connector add github https://git.acme.example/web/shop --token-env ACME_TOKEN",
        "keepfs connector add folder docs/adr",
        "keepfs connector run --full",
        only_with=_ONLY_WITH,
    )
    adding = parser.add_argument_group("add")
    adding.add_argument("--name", help="what to call it (made from its target)")
    adding.add_argument("--namespace", help="where its memories go (shared/NAME)")
    adding.add_argument("--url", help="the address of the API, as for GitHub Enterprise")
    adding.add_argument("--token-env", metavar="VARIABLE", help="the variable with the token (the vendor's usual)")
    adding.add_argument("--option", action="append", metavar="KEY=VALUE", help="any other option of the type")
    running = parser.add_argument_group("run")
    running.add_argument("--full", action="store_true", help="read everything again, and retire what is gone")
    running.add_argument("--dry-run", action="store_true", help="say what would happen, and store nothing")
    running.add_argument(
        "--approve", action="store_true", help="trust the named connectors on this machine, as they are"
    )
    parser.add_argument_group("remove").add_argument(
        "--retire", action="store_true", help="take its memories out of recall"
    )


def _connectors(call: Invocation) -> Connectors:
    from keepfs.sources import Connectors

    return Connectors(call.memory, on_warning=call.console.warn)


def list_(call: Invocation) -> None:
    listed = _connectors(call).list()
    rows: dict[str, object] = {each.name: f"{each} into {each.namespace}; {_standing(each)}" for each in listed}
    none = "There are no connectors. `keepfs connector --help` shows how to add one."
    call.console.result({"connectors": listed}, lambda: render.table(call.console, rows) or none)


def _standing(listed: Listed) -> str:
    if listed.followed:
        return "followed"
    if not listed.approved:
        return "not approved on this machine"
    return "interrupted" if listed.interrupted else f"last run {listed.last_run or 'never'}"


def add(call: Invocation) -> None:
    pairs = [pair.partition("=") for pair in call.options.option or ()]
    if not all(equals for _, equals, _ in pairs):
        raise InvalidInputError("Write --option as KEY=VALUE.")
    options = {key.replace("-", "_"): value for key, _, value in pairs} | call.given("url", "token_env")
    added = _connectors(call).add(*call.options.arguments, options=options, **call.given("name", "namespace"))
    if added.type == "git":  # now, so that the next command does not have to
        report = _connectors(call).run(added.name)
        transfer.warn_of_problems(call.console, report)
        if report.error:
            raise KeepfsError(f"{added.name} was added, but not read. {report.error}")
        call.console.note(transfer.summary(report))
    then = "It stays current by itself." if added.followed else f"Next: keepfs connector run {added.name}"
    call.console.result(added, lambda: printable(f"Added {added.name}, into {added.namespace}. {then}"))


def run(call: Invocation) -> int:
    from keepfs.sources import Report

    connectors = _connectors(call)
    names = call.options.arguments
    if call.options.approve and not names:
        raise InvalidInputError("Name each connector that you approve. `keepfs connector list` shows what they do.")
    names = names or [each.name for each in connectors.list()]
    if not names:
        raise NotFoundError("There are no connectors. Add one with `keepfs connector add`.")
    reports = []
    status = 0
    for name in names:
        try:
            report = connectors.run(name, **call.given("full", "dry_run", "approve"))
        except KeepfsError as error:
            if len(names) == 1:
                raise
            report = Report(source=name, error=str(error))
            status = error.exit_status
        transfer.warn_of_problems(call.console, report)
        if report.error:
            kept = " What was stored stays, and the next run goes on from it." if report.spaces else ""
            call.console.note(f"error: {name}: {report.error}{kept}")
        status = status or int(bool(report.error or report.unreadable))
        reports.append(report)
    call.console.result({"runs": reports}, lambda: "\n".join(map(transfer.summary, reports)))
    return status


def remove(call: Invocation) -> None:
    report = _connectors(call).remove(call.options.arguments[0], retire=call.options.retire)
    kept = (
        f"Retired {render.counted(report.retired)}." if call.options.retire or report.retired else "Its memories stay."
    )
    call.console.result(
        {"removed": report.source, "retired": report.retired}, lambda: f"Removed {report.source}. {kept}"
    )
