"""The entity graph."""

from __future__ import annotations

from starlette.responses import Response

from keepfs import NotFoundError
from keepfs.web.drawing import draw
from keepfs.web.page import Page

_CANVASES = {"wide": (40, 960), "narrow": (14, 360)}
"""The number of entities and the width of each drawing. The style sheet shows the one that fits the screen."""
_MOST_LISTED = 20


def graph(page: Page) -> Response:
    memory, name = page.memory, page.text("entity")
    missing = None
    try:
        found = memory.graph.neighbours(name, all_users=True) if name else memory.graph.all(all_users=True)
    except NotFoundError as error:
        found, missing = memory.graph.all(all_users=True), str(error)
    centre = found.entities[0] if name and not missing else None
    ids = centre.memories[::-1][:_MOST_LISTED] if centre else ()
    entries = memory.receipts.entries(ids)
    return page.render(
        "graph.html",
        404 if missing else 200,
        graph=found,
        drawings={name: draw(found.first(most), width) for name, (most, width) in _CANVASES.items()},
        centre=centre,
        missing=missing,
        entries=[entries[id] for id in ids if id in entries],
    )
