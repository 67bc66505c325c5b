"""A scope as an SQL condition on `memories`, so that permissions and filters apply before any cut."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from keepfs.model import names
from keepfs.model.access import EVERYTHING, Access
from keepfs.model.filters import Scope
from keepfs.model.times import to_micros

LISTED = "(SELECT value FROM json_each(?))"
Condition = tuple[str, list[Any]]


def where(scope: Scope, hidden: list[str]) -> Condition:
    """`hidden` are the ids that their authors keep from this agent."""
    clauses = [_readable(scope.access), *map(_outside, scope.without)]
    if hidden:
        clauses.append((f"id NOT IN {LISTED}", [json.dumps(hidden)]))
    if scope.kinds:
        # For several kinds the index on kind is slower than a scan, and keeps SQLite from the one on time.
        column = "kind" if len(scope.kinds) == 1 else "+kind"
        clauses.append((f"{column} IN ({', '.join('?' * len(scope.kinds))})", list(scope.kinds)))
    if scope.authors:
        clauses.append((f"author IN {LISTED}", [json.dumps(scope.authors)]))
    if scope.namespaces:
        # `shared` is most of a store, so there too a scan is faster.
        column = "+namespace" if names.SHARED in scope.namespaces else "namespace"
        clauses.append(_joined("OR", (_within(namespace, column) for namespace in scope.namespaces)))
    if scope.files:
        clauses.append((f"id IN (SELECT memory FROM anchors WHERE file IN {LISTED})", [json.dumps(scope.files)]))
    if scope.user:
        clauses.append(_within(scope.user))
    if scope.thread:
        clauses.append(("thread = ?", [scope.thread]))
    if scope.since:
        clauses.append(("created >= ?", [to_micros(scope.since)]))
    if scope.until:
        clauses.append(("created <= ?", [to_micros(scope.until)]))
    clauses += [("EXISTS (SELECT 1 FROM tags WHERE tags.doc = memories.doc AND tag = ?)", [t]) for t in scope.tags]
    return _joined("AND", clauses)


@lru_cache(16)
def _readable(access: Access) -> Condition:
    """The same answer as `Access.may_read`."""
    ruled = [_outside(names.PRIVATE), _outside(names.MESSAGES)]
    if access.read != EVERYTHING:
        ruled.append((_matching("namespace"), [json.dumps([rule.glob for rule in access.read])]))
    if access.deny:
        ruled.append((f"NOT {_matching('lower(namespace)')}", [json.dumps([rule.glob for rule in access.deny])]))
    return _joined("OR", [_joined("AND", ruled), *map(_within, access.own)])


def _matching(column: str) -> str:
    return f"EXISTS (SELECT 1 FROM json_each(?) WHERE {column} || '/' GLOB value)"


def _outside(top: str) -> Condition:
    """As NOT GLOB 'top*', which would cost a function call for each row."""
    return "NOT (namespace >= ? AND namespace < ?)", [top, top[:-1] + chr(ord(top[-1]) + 1)]


def _within(namespace: str, column: str = "namespace") -> Condition:
    return f"({column} = ? OR {column} BETWEEN ? AND ?)", [namespace, f"{namespace}/", f"{namespace}/\U0010ffff"]


def _joined(word: str, clauses: Iterable[Condition]) -> Condition:
    sql, values = zip(*clauses, strict=True)
    return f"({f' {word} '.join(sql)})", [value for group in values for value in group]
