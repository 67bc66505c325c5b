"""`learn`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser
from typing import TYPE_CHECKING

from keepfs.cli.console import CYAN, DIM, Console
from keepfs.cli.invocation import Invocation, declare
from keepfs.cli.render import counted
from keepfs.errors import InvalidInputError, RefusedError
from keepfs.text.quotes import printable, quoted

if TYPE_CHECKING:
    from keepfs.sources.distilling.asking import Call
    from keepfs.sources.distilling.run import Cost, Learned

_MODELS = ("llm", "claude", "codex", "gemini", "opencode")
_PROPOSALS, _CALLS = 25, 10
_MOST_WARNINGS = 10


def declare_learn(parser: ArgumentParser) -> None:
    declare(
        parser,
        learn,
        "keepfs learn && keepfs review",
        "keepfs learn ~/old-sessions --dry-run",
        "keepfs learn --with claude   # says what it will cost, and asks",
    )
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="sessions, or folders of them (this project's, of every host)")
    add("--with", dest="model", choices=_MODELS, metavar="MODEL", help=f"have a model word them: {', '.join(_MODELS)}")
    add("--limit", type=int, metavar="N", help=f"the most proposals ({_PROPOSALS}), or with a model, calls ({_CALLS})")
    add("--yes", action="store_true", help="agree to the model's cost without being asked")
    add("--dry-run", action="store_true", help="show the proposals, or what a model would be sent, and store nothing")


def learn(call: Invocation) -> int:
    from keepfs.sources.distilling.run import Distiller

    options, console = call.options, call.console
    if options.limit is not None and options.limit < 1:
        raise InvalidInputError("--limit must be 1 or more.")

    def consent(cost: Cost, calls: list[Call]) -> None:
        if options.dry_run:
            console.note("\n".join(each.data for each in calls))
        console.note(
            f"This sends {counted(cost.excerpts, 'excerpt')} of your sessions to {cost.model}: "
            f"{counted(cost.calls, 'call')} with about {cost.tokens:,} tokens in all, and the answers cost their own. "
            "The secrets that keepfs recognises are withheld."
        )
        if options.dry_run or options.yes:
            return
        if not sys.stdin.isatty():
            raise RefusedError("Nothing was sent. To agree, add --yes. --dry-run shows the excerpts.")
        console.note("Send them? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise RefusedError("Nothing was sent.")

    distiller = Distiller(call.memory, options.paths, dry_run=options.dry_run, progress=console.progress)
    if options.model:
        learned = distiller.by_model(options.model, options.limit or _CALLS, consent)
    else:
        learned = distiller.by_rules(options.limit or _PROPOSALS)
    for problem in learned.problems[:_MOST_WARNINGS]:
        console.warn(problem)
    if learned.error:
        console.warn(f"{learned.error} The next run goes on from that call.")
    console.result(learned, lambda: _summary(console, learned))
    return 1 if learned.error else 0


def _summary(console: Console, learned: Learned) -> str:
    if not learned.sessions:
        return (
            "Found no session of this project from Claude Code, Codex, Gemini CLI, Copilot CLI or Cursor. "
            "If yours are elsewhere, run `keepfs learn PATH`."
        )
    lines = []
    for each in learned.proposed:
        about = printable(f"{each['kind']}, from {each['source']}")
        lines += [f"{console.paint(each['id'], CYAN)}  {console.paint(about, DIM)}", quoted(each["text"]), ""]
    parts = [f"Read {counted(learned.sessions, 'session')}: {counted(len(learned.proposed), 'new proposal')}."]
    if learned.known:
        parts.append(f"{learned.known:,} more had been stored or proposed already.")
    if learned.left:
        parts.append(f"{counted(learned.left, 'excerpt' if learned.cost else 'candidate')} wait for the next run.")
    lines.append(" ".join(parts))
    if learned.dry_run:
        lines.append("That was a dry run: nothing was stored or sent.")
    elif learned.proposed:
        lines.append("None is live until you run `keepfs review approve ID`. `keepfs review reject ID` is final.")
    return "\n".join(lines)
