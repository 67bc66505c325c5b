"""What waits for a person: held, conflicted, stale and unverified memories, and on request the changed ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from starlette.responses import Response

from keepfs.model.fields import one_of
from keepfs.web.memories import LAST_PAGE, PER_PAGE
from keepfs.web.page import Page

_OF_EACH = 5


def inbox(page: Page) -> Response:
    queue, check = page.memory.review.list(), page.memory.check()
    waiting: dict[str, Sequence[Any]] = {
        "held": queue.held,
        "conflicted": (*queue.files, *queue.conflicts),
        "stale": check.stale,
        "unverified": check.unverified,
        "changed": check.changed,
    }
    only = page.text("only") and one_of("only", page.text("only"), tuple(waiting))
    number, more = 1, False
    if only:
        # Deciding the last item of the last page leads to the page before.
        last = max(1, math.ceil(len(waiting[only]) / PER_PAGE))
        number = min(page.number("page", 1, LAST_PAGE) or 1, last)
        shown = {only: waiting[only][(number - 1) * PER_PAGE : number * PER_PAGE]}
        more = len(waiting[only]) > number * PER_PAGE
    else:
        shown = {name: items[:_OF_EACH] for name, items in waiting.items() if name != "changed"}
    page.note_code(item for name, items in shown.items() if name not in ("held", "conflicted") for item in items)
    return page.render(
        "inbox.html",
        waiting=waiting,
        shown={name: items for name, items in shown.items() if items},
        only=only,
        changes=page.memory.code_changes(
            *(entry.path for name in ("stale", "changed") for entry in shown.get(name, ()))
        ),
        replaced=page.memory.receipts.entries(id for entry in shown.get("held", ()) for id in entry.supersedes),
        number=number,
        more=more,
    )
