"""`recall` and `context`."""

from __future__ import annotations

from argparse import ArgumentParser

from keepfs import Hit, InvalidInputError
from keepfs.cli import render
from keepfs.cli.console import DIM
from keepfs.cli.invocation import Invocation, add_filters, declare

_MODE_HELP = "lexical, hybrid (with embeddings) or rerank; the default is the setting recall.mode"


def declare_recall(parser: ArgumentParser) -> None:
    declare(
        parser,
        recall,
        'keepfs recall "why did we drop Redis?"',
        'keepfs recall "deploy steps" --kind reference --budget 500',
        'keepfs recall "request timeout" --as-of 2026-03-01 --explain',
    )
    parser.usage = "keepfs recall QUERY [options]"
    parser.add_argument("query", nargs="*", metavar="QUERY", help="plain words, or - to read them from stdin")
    parser.add_argument("-k", "--limit", dest="k", type=int, metavar="N", help="at most this many hits (10)")
    parser.add_argument("--budget", type=int, metavar="TOKENS", help="as many hits as fit in this many tokens")
    parser.add_argument("--mode", help=_MODE_HELP)
    parser.add_argument("--min-relevance", type=float, metavar="0..1", help="give nothing rather than weak matches")
    parser.add_argument("--history", action="store_true", help="include superseded and expired memories")
    parser.add_argument("--all", action="store_true", help="include the forgotten and held too")
    parser.add_argument("--as-of", metavar="DATE", help="answer with what was believed then")
    parser.add_argument("--explain", action="store_true", help="show each signal of each score")
    add_filters(parser)


def recall(call: Invocation) -> None:
    console = call.console
    if not call.options.query:
        raise InvalidInputError('Give a query, as in: keepfs recall "how do we deploy?"')
    given = call.given("k", "budget", "mode", "min_relevance", "history", "all", "as_of", "explain")
    hits = call.memory.recall(call.text(" ".join(call.options.query)), **given, **call.filters)

    def shown(hit: Hit) -> str:
        block = render.block(console, hit)
        if not hit.signals:
            return block
        signals = "  ".join(f"{name[0]}{value:.2f} {name[1:]}" for name, value in hit.signals.items())
        explanation = console.paint(f"  score {hit.score:.3f}, relevance {hit.relevance:.2f}:  {signals}", DIM)
        gap = "\n" if console.is_terminal else ""
        return f"{block.rstrip()}\n{explanation}{gap}"

    console.result({"hits": hits}, lambda: "\n".join(map(shown, hits)).rstrip("\n"))
    if not hits and not console.as_json:
        console.note(
            ("No memory matches" + (" and fits the budget." if "budget" in given else ".")) + call.hint_at_users()
        )


def declare_context(parser: ArgumentParser) -> None:
    declare(
        parser,
        context,
        "keepfs context",
        'keepfs context "fix the auth bug" --task-type debug --budget 1500',
        "keepfs context --section constraints --offset 10",
    )
    parser.usage = "keepfs context [QUERY] [options]"
    parser.add_argument("query", nargs="*", metavar="QUERY", help="the task at hand, or - to read it from stdin")
    parser.add_argument("--task-type", metavar="TYPE", help="coding, debug, refactor, docs or general")
    parser.add_argument("--budget", type=int, metavar="TOKENS", help="at most this many tokens (about 6 KB)")
    parser.add_argument("--section", metavar="NAME", help="only core, constraints, relevant or recent")
    parser.add_argument("--offset", type=int, metavar="N", help="skip the section's first N")
    parser.add_argument("--folder", metavar="PATH", help="with the rules for this folder (the current one)")
    parser.add_argument("--mode", help=_MODE_HELP)
    add_filters(parser)


def context(call: Invocation) -> None:
    given = call.given("task_type", "budget", "section", "offset", "mode", "folder")
    if call.agent:
        from keepfs.agents.loaded import spare_loaded

        spare_loaded(call.memory)
    briefing = call.memory.context(call.text(" ".join(call.options.query)), **given, **call.filters)
    call.console.result(briefing, lambda: briefing.text)
