"""`session`, a scratch workspace whose findings are stored only if it succeeds."""

from __future__ import annotations

from argparse import ArgumentParser

from keepfs.cli import render
from keepfs.cli.console import CYAN, printable_lines
from keepfs.cli.invocation import Invocation, declare_actions
from keepfs.cli.remember import report
from keepfs.model.reports import Candidate, Session
from keepfs.model.times import local_minute
from keepfs.text.quotes import printable, quoted

_NOTHING = "There is nothing in output/durable-memory.md or output/summary.md."


def declare_session(parser: ArgumentParser) -> None:
    declare_actions(
        parser,
        {
            "list": (_list, "", "sessions, newest first"),
            "start": (_start, "[TASK]", "open a workspace"),
            "read": (_read, "ID [PATH]", "print a file, or list them"),
            "write": (_write, "ID PATH [TEXT]", "replace a file, from stdin if there is no TEXT"),
            "append": (_write, "ID PATH [TEXT]", "add lines to a file"),
            "extract": (_extract, "ID", "show what a success would store"),
            "complete": (_complete, "ID OUTCOME", "end it with success, failure or aborted; only success stores"),
            "resume": (_resume, "ID", "go on with an aborted session"),
            "undo": (_undo, "ID", "retire every memory that it wrote"),
        },
        'keepfs session start "fix the login bug" --id login',
        'keepfs session append login output/durable-memory.md "decision: Tokens are refreshed on the server."',
        "keepfs session complete login success",
    )
    parser.add_argument("--id", help="with start: your own id for it")
    parser.add_argument("--namespace", help="with start: where its memories go (shared)")
    parser.add_argument("--user", metavar="NAME", help="with start: the user that it is about")
    parser.add_argument("--channel", help="with start: where its memories come from")


def _list(call: Invocation) -> None:
    sessions = call.memory.sessions.list()
    rows = (
        f"{s.id}\t{local_minute(s.started)}\t{s.state}\t{printable(s.agent)}\t{printable(s.task)}" for s in sessions
    )
    call.console.result({"sessions": sessions}, lambda: "\n".join(rows) or "No sessions yet.")


def _start(call: Invocation) -> None:
    _opened(
        call, call.memory.sessions.start(*call.options.arguments, **call.given("id", "namespace", "user", "channel"))
    )


def _resume(call: Invocation) -> None:
    _opened(call, call.memory.sessions.resume(*call.options.arguments))


def _opened(call: Invocation, session: Session) -> None:
    lines = [
        f"Session {call.console.paint(session.id, CYAN)} is active in {session.path}",
        f"Put lasting facts in output/durable-memory.md, then: keepfs session complete {session.id} success",
    ]
    call.console.result(session, lambda: "\n".join(lines))


def _read(call: Invocation) -> None:
    session, *path = call.options.arguments
    if path:
        text = call.memory.sessions.read(session, *path)
        call.console.result({"text": text}, lambda: printable_lines(text.removesuffix("\n")))
    else:
        names = call.memory.sessions.files(session)
        call.console.result({"files": names}, lambda: "\n".join(map(printable, names)))


def _write(call: Invocation) -> None:
    session, path, *text = call.options.arguments
    sessions = call.memory.sessions
    write = sessions.append if call.options.action == "append" else sessions.write
    write(session, path, call.text(text[0] if text else "-"))
    call.console.result({"id": session, "path": path})


def _extract(call: Invocation) -> None:
    found = call.memory.sessions.extract(*call.options.arguments)
    lines = [*map(_candidate, found.candidates)] or [_NOTHING]
    if found.follow_ups:
        lines += ["Follow-ups, which are not stored:", quoted(found.follow_ups, "  ")]
    call.console.result(found, lambda: "\n".join(lines))


def _candidate(candidate: Candidate) -> str:
    about = [candidate.outcome, candidate.id, candidate.kind, *(f"supersedes {old}" for old in candidate.supersedes)]
    heading = " ".join(filter(None, about)) or "note"
    if candidate.reason:
        heading += f": {candidate.reason}"
    return f"- {printable(heading)}\n{quoted(candidate.text, '  ')}"


def _complete(call: Invocation) -> None:
    session = call.memory.sessions.complete(*call.options.arguments)
    stored = render.counted(sum(result.outcome == "stored" for result in session.results))
    ending = {
        "success": f"It stored {stored}." if session.results else _NOTHING,
        "aborted": f"Nothing was stored. To go on: keepfs session resume {session.id}",
    }.get(session.state, "Nothing was stored.")
    lines = [*map(_candidate, session.results), f"Session {session.id}: {session.state}. {ending}"]
    call.console.result(session, lambda: "\n".join(lines))


def _undo(call: Invocation) -> None:
    entries = call.memory.sessions.undo(*call.options.arguments)
    summary = f"Retired {render.counted(len(entries))}."
    if entries:
        summary += " `keepfs restore ID` brings one back."
    report(call, entries, summary)
