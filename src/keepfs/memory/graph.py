"""`memory.graph`: the entities of live memories, and the links that those memories state."""

from __future__ import annotations

from typing import Unpack

from keepfs.claims import graph
from keepfs.errors import NotFoundError
from keepfs.gate.entities import find_entities
from keepfs.memory.read import listing
from keepfs.memory.runtime import Part, Runtime
from keepfs.model import limits
from keepfs.model.fields import line
from keepfs.model.filters import Filters, Scope
from keepfs.model.names import space_of
from keepfs.model.reports import Graph
from keepfs.model.results import Entry


def live_with_entities(runtime: Runtime, scope: Scope) -> list[Entry]:
    """The live memories, oldest first. A file written by hand never met the gate, so its entities are found here."""
    entries = reversed(listing(runtime, scope, "live", None, 0))
    return [entry if entry.entities else entry.replace(entities=tuple(find_entities(entry.text))) for entry in entries]


class Graphs(Part):
    """Entities and their links, derived from the files on each call."""

    _serves_one_user = True

    def all(self, **filters: Unpack[Filters]) -> Graph:
        """Every entity and link of the live memories that pass the filters.

        Where several users are read, each has entities of their own, named as in `Peggy (users/ann)`.
        """
        runtime = self._runtime
        scope = runtime.scoped(filters)
        parts: dict[str, list[Entry]] = {}
        for entry in live_with_entities(runtime, scope):
            owner = "" if scope.takes_names_from(entry.namespace) else space_of(entry.namespace)
            parts.setdefault(owner, []).append(entry)
        return graph.side_by_side({owner: graph.build(entries) for owner, entries in parts.items()})

    def neighbours(self, name: str, *, depth: int = 1, **filters: Unpack[Filters]) -> Graph:
        """The part of the graph within `depth` links of the entity with this name or alias, which comes first."""
        limits.check_count("depth", depth, 1, limits.NESTING)
        wanted = line("name", name).casefold()
        whole = self.all(**filters)
        by_name = {name.casefold(): entity for entity in whole.entities for name in (entity.name, *entity.aliases)}
        if wanted not in by_name:
            from difflib import get_close_matches

            near = [by_name[key].name for key in get_close_matches(wanted, by_name)]
            fix = f"The nearest: {', '.join(near)}." if near else "`keepfs graph` lists them."
            raise NotFoundError(f"No live memory names the entity {limits.echo(name)}. {fix}")
        return graph.around(whole, by_name[wanted], depth)
