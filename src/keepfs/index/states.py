"""Keep the columns of `memories` that depend on other files: state, readers, affirmed, family and in_cycle.

They let a query skip retired memories and count live ones without judging each. They only repeat what `status` works
out from the same files, and where that takes more than a look at a memory's direct corrections, the state is UNSURE.
tests/status/test_index_agrees.py holds the two to each other.
"""

from __future__ import annotations

import json
import sqlite3
from collections import defaultdict

from keepfs.index.database import ENDING, HELD, LIVE, NEVER, PLAIN, SHELVED, SUPERSEDED, UNSURE
from keepfs.model import names, record


def _latest(memory: str, *actions: str) -> str:
    """SQL for the last of these actions among a memory's events, or NULL. Ties break as in `Catalog.events`."""
    listed = ", ".join(f"'{action}'" for action in actions)
    return f"""(
        SELECT action FROM events WHERE memory = {memory}.id AND action IN ({listed})
        ORDER BY at DESC, action DESC LIMIT 1
    )"""


_EVENTS = "FROM events WHERE memory = memories.id"
_SHELVING = _latest("memories", record.FORGOTTEN, record.UNDONE, record.ARCHIVED, record.RESTORED)
_VERDICT = _latest("memories", record.APPROVED, record.REJECTED)
# As `users.is_filed_as_shared`.
_IS_FILED_AS_SHARED = """(
    memories.space GLOB 'users/*' AND (SELECT folder FROM files WHERE doc = memories.doc) NOT LIKE 'memory/users/%'
)"""
# The corrections of a memory that are in its space, or are the team's copy of it, and wait for no approval.
_CORRECTIONS = f"""
    FROM supersessions CROSS JOIN memories later ON later.doc = supersessions.doc
    WHERE target = memories.id AND later.id != memories.id
    AND (
        later.space = memories.space
        OR (later.space = 'shared' AND (memories.space IN {names.OWN_TOPS} OR {_IS_FILED_AS_SHARED}))
    )
    AND (NOT later.held OR {_latest("later", record.APPROVED, record.REJECTED)} = '{record.APPROVED}')
"""
_IS_UNDONE = f"""(
    (
        later.held OR later.session NOT NULL OR later.space = 'shared' AND memories.space IN {names.OWN_TOPS}
        OR EXISTS (SELECT 1 FROM citations WHERE citations.doc = later.doc)
    )
    AND {_latest("later", record.UNDONE, record.RESTORED)} IS '{record.UNDONE}'
)"""
_HAS_HISTORY = f"""(
    held OR EXISTS (SELECT 1 {_EVENTS})
    OR EXISTS (SELECT 1 FROM supersessions WHERE target = memories.id)
    OR EXISTS (SELECT 1 FROM supersessions WHERE supersessions.doc = memories.doc)
)"""
_SETTLE = f"""
UPDATE memories SET
    state = CASE
        WHEN EXISTS (SELECT 1 {_EVENTS} AND action = '{record.PURGED}' AND at >= memories.created) THEN {SHELVED}
        WHEN {_SHELVING} != '{record.RESTORED}' THEN {SHELVED}
        WHEN held AND {_VERDICT} = '{record.REJECTED}' THEN {SHELVED}
        WHEN held AND {_VERDICT} IS NULL THEN {HELD}
        WHEN EXISTS (SELECT 1 {_EVENTS} AND action = '{record.SUPERSEDED}' AND other NOT NULL) THEN {SUPERSEDED}
        WHEN EXISTS (
            SELECT 1 {_CORRECTIONS} AND NOT {_IS_UNDONE} AND (NOT memories.in_cycle OR later.created > memories.created)
        ) THEN {SUPERSEDED}
        WHEN EXISTS (SELECT 1 {_CORRECTIONS}) THEN {UNSURE}
        WHEN valid_until < {NEVER} THEN {ENDING}
        WHEN {_HAS_HISTORY} THEN {LIVE}
        ELSE {PLAIN}
    END,
    readers = (SELECT events.readers {_EVENTS} AND action = '{record.RESTRICTED}' ORDER BY at DESC, doc DESC LIMIT 1),
    affirmed = max(created, ifnull((SELECT max(at) {_EVENTS} AND action = '{record.VERIFIED}'), created))
WHERE id IN (SELECT value FROM json_each(?))
"""

# The ids among some whose rows may be wrong. A new row says PLAIN, which is right for most.
_UNSETTLED = f"""
SELECT id FROM memories WHERE id IN (SELECT value FROM json_each(?))
AND (state != {PLAIN} OR valid_until < {NEVER} OR {_HAS_HISTORY})
"""

_TARGETS = """
SELECT target FROM json_each(?) CROSS JOIN memories ON memories.id = value CROSS JOIN supersessions USING (doc)
"""

# The two families of each supersession that has one of some ids at either end.
_LINKED_FAMILIES = """
SELECT earlier.family, later.family FROM json_each(?1) CROSS JOIN memories later ON later.id = value
CROSS JOIN supersessions ON supersessions.doc = later.doc CROSS JOIN memories earlier ON earlier.id = target
UNION
SELECT earlier.family, later.family FROM json_each(?1) CROSS JOIN supersessions ON target = value
CROSS JOIN memories later ON later.doc = supersessions.doc CROSS JOIN memories earlier ON earlier.id = target
"""

# Each supersession that can be reached from some ids by following corrections forward, as (earlier id, later id).
_LATER_LINKS = """
WITH RECURSIVE reached (memory) AS (
    SELECT value FROM json_each(?)
    UNION SELECT id FROM reached CROSS JOIN supersessions ON target = memory CROSS JOIN memories USING (doc)
)
SELECT target, id FROM reached CROSS JOIN supersessions ON target = memory CROSS JOIN memories USING (doc)
"""


def settle(db: sqlite3.Connection, changed: set[str], added: set[str]) -> None:
    """Update the columns at the end of a write transaction.

    `changed` has the ids whose file, events or corrections came or went. `added` has those of the new memories.
    """
    ids = {memory_id for (memory_id,) in db.execute(_UNSETTLED, (_listed(changed),))}
    if not ids:
        return
    if new := ids & added:
        _join_families(db, new)
        ids |= _mark_cycles(db, new)
    # Whether a memory is superseded depends on the events of its corrections too.
    ids.update(target for (target,) in db.execute(_TARGETS, (_listed(ids),)))
    db.execute(_SETTLE, (_listed(ids),))


def _join_families(db: sqlite3.Connection, new: set[str]) -> None:
    """Give memories that supersessions connect one family number, the lowest doc among them.

    A family is not split when a file goes. That costs only a needless search for rivals, until the next rebuild.
    """
    linked = defaultdict[int, list[int]](list)
    for one, other in db.execute(_LINKED_FAMILIES, (_listed(new),)):
        linked[one].append(other)
        linked[other].append(one)
    renumbered = []
    for lowest in sorted(linked):
        waiting = linked.pop(lowest, [])
        while waiting:
            family = waiting.pop()
            if family in linked:
                renumbered.append((lowest, family))
                waiting += linked.pop(family)
    db.executemany("UPDATE memories SET family = ? WHERE family = ?", renumbered)


def _mark_cycles(db: sqlite3.Connection, new: set[str]) -> set[str]:
    """Mark the memories on a cycle that the new ones close, and their later corrections. Returns the marked ids.

    Only files that were written by hand or imported can form a cycle. A mark stays when the cycle is broken.
    """
    earlier_ids = defaultdict[str, set[str]](set)
    for earlier, later in db.execute(_LATER_LINKS, (_listed(new),)):
        earlier_ids[later].add(earlier)
    if not earlier_ids:
        return set()
    from graphlib import CycleError, TopologicalSorter

    order = TopologicalSorter(earlier_ids)
    try:
        order.prepare()
    except CycleError:
        marked = set(earlier_ids)
        while free := order.get_ready():  # the sorter still gives all that no cycle blocks
            marked.difference_update(free)
            order.done(*free)
        db.execute("UPDATE memories SET in_cycle = 1 WHERE id IN (SELECT value FROM json_each(?))", (_listed(marked),))
        return marked
    return set()


def _listed(ids: set[str]) -> str:
    return json.dumps(list(ids))
