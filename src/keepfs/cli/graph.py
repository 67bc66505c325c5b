"""`graph`, which shows the entities that memories name, and their links."""

from __future__ import annotations

import json
from argparse import ArgumentParser

from keepfs.cli import render
from keepfs.cli.invocation import Invocation, add_filters, declare_actions
from keepfs.model import limits
from keepfs.model.reports import Entity, Graph
from keepfs.text.quotes import printable


def declare_graph(parser: ArgumentParser) -> None:
    actions = {
        "list": (_list, "", "entities, the most mentioned first"),
        "show": (_show, "NAME", "an entity and its neighbours"),
        "export": (_export, "[NAME]", "the graph, or the part around one entity"),
    }
    declare_actions(
        parser, actions, "keepfs graph", "keepfs graph show Redis --depth 2", "keepfs graph export > graph.mmd"
    )
    parser.add_argument("--depth", type=int, default=1, metavar="N", help="how many links to follow from NAME (1)")
    parser.add_argument("--format", choices=("mermaid", "json"), default="mermaid", help="for export (mermaid)")
    parser.add_argument("-n", "--limit", type=int, metavar="N", help="only the N most mentioned entities")
    add_filters(parser)


def _chosen(call: Invocation) -> Graph:
    """The part of the graph that the arguments and options ask for."""
    options = call.options
    if options.arguments:
        graph = call.memory.graph.neighbours(*options.arguments, depth=options.depth, **call.filters)
    else:
        graph = call.memory.graph.all(**call.filters)
    if options.limit is None:
        return graph
    limits.check_count("limit", options.limit, 1)
    return graph.first(options.limit)


def _title(entity: Entity) -> str:
    return printable(entity.name + (f" (also {', '.join(entity.aliases)})" if entity.aliases else ""))


def _list(call: Invocation) -> None:
    graph = _chosen(call)
    lines = (f"{len(entity.memories):>5}  {_title(entity)}" for entity in graph.entities)
    call.console.result(graph, lambda: "\n".join(lines) or "No live memory names an entity.")


def _show(call: Invocation) -> None:
    graph = _chosen(call)
    centre = graph.entities[0]
    lines = [f"{_title(centre)}, in {render.counted(len(centre.memories))}: {_some(centre.memories)}"]
    lines += [printable(f"  {link.source} {link.type} {link.target}  [{_some(link.memories)}]") for link in graph.links]
    call.console.result(graph, lambda: "\n".join(lines))


def _some(ids: tuple[str, ...]) -> str:
    last = ", ".join(ids[-5:])
    return f"{last}, ..." if len(ids) > 5 else last


def _export(call: Invocation) -> None:
    graph = _chosen(call)
    as_json = call.options.format == "json"
    call.console.result(graph, lambda: json.dumps(graph.as_dict(), ensure_ascii=False) if as_json else graph.mermaid())
