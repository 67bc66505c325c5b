"""The operations whose growth is measured, on a store from `lived_in`, each with the growth of its job.

benchmarks/growth times them, and tests/status/test_growth.py counts the steps of their queries.
"""

import random
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from lived_in import FIRST_OF_LONG_CHAIN, NOTE

from keepfs import Memory
from keepfs.tree.tree import Tree

# Why an operation may take ten times as long in a store ten times the size.
FIXED = ""
ALL = "reads every memory"
COUNTS = "counts the live memories"
MATCHES = "scores every match"
VERSIONS = "returns every version"
FOUND = "returns ten times as many"


class Operation(NamedTuple):
    name: str
    grows_because: str
    run: Callable[[Memory], object]


def _fresh() -> str:
    """A word that the store does not have. One with digits would be read as several, which it may have."""
    return "zq" + "".join(random.choices("bcfhjkqvwxz", k=9))


def _correct_long_chain(memory: Memory) -> None:
    (latest,) = memory.list(namespace="shared/limits")
    memory.remember(f"The quokka quota is set by {_fresh()}.", supersedes=latest.id)


def _forget_and_restore(memory: Memory) -> None:
    memory.forget("f000000007v0")
    memory.restore("f000000007v0")


def _delete_and_save(memory: Memory) -> None:
    """Some editors save a file this way."""
    memory.notes.delete(NOTE)
    memory.notes.write(NOTE, f"The nightly pipeline built {_fresh()}.")


def _session(memory: Memory) -> None:
    session = memory.sessions.start("Groom the numbat.")
    memory.sessions.write(session.id, "output/durable-memory.md", f"- decision: Each numbat is groomed by {_fresh()}.")
    memory.sessions.complete(session.id, "success")
    memory.sessions.undo(session.id)


def _recall_as_of(memory: Memory) -> None:
    memory.recall("quokka quota", as_of=datetime.now(UTC) - timedelta(days=180))


def _tree_read(path: str) -> Callable[[Memory], object]:
    return lambda memory: Tree.local(memory).file(path).read()


def _tree_list(path: str) -> Callable[[Memory], object]:
    return lambda memory: Tree.local(memory).at(path).list()


OPERATIONS = [
    Operation(*row)
    for row in (
        ("list", ALL, lambda m: m.list()),
        ("list --all", ALL, lambda m: m.list(all=True)),
        ("list --limit 20", FIXED, lambda m: m.list(limit=20)),
        ("list --all --limit 20", FIXED, lambda m: m.list(all=True, limit=20)),
        ("list --kind --limit 5", FIXED, lambda m: m.list(kind="decision", limit=5)),
        ("list --user", FIXED, lambda m: m.list(user="user1")),
        ("list --file", FIXED, lambda m: m.list(file="src/m0.py")),
        ("the latest activity", FIXED, lambda m: m.activity(limit=20)),
        ("graph", ALL, lambda m: m.graph.all()),
        ("export --live", ALL, lambda m: list(m.export(live=True))),
        ("context", COUNTS, lambda m: m.context()),
        ("context QUERY", COUNTS, lambda m: m.context("how are failed payments retried")),
        ("recall", MATCHES, lambda m: m.recall("how are failed payments retried")),
        ("recall --user", MATCHES, lambda m: m.recall("how are failed payments retried", user="user1")),
        ("recall, of a long chain", MATCHES, lambda m: m.recall("quokka quota")),
        ("the same, --as-of", MATCHES, _recall_as_of),
        ("show, the first of a long chain", FIXED, lambda m: m.show(FIRST_OF_LONG_CHAIN)),
        ("chain, a short one", FIXED, lambda m: m.chain("f000000008v0")),
        ("chain, a long one", VERSIONS, lambda m: m.chain(FIRST_OF_LONG_CHAIN)),
        ("status", COUNTS, lambda m: m.status()),
        ("review", FOUND, lambda m: m.review.list()),
        ("verify --check", FOUND, lambda m: m.check()),
        ("consolidate --dry-run", ALL, lambda m: m.consolidate(dry_run=True)),
        ("inbox", FIXED, lambda m: m.messages.inbox()),
        ("read a long note", FIXED, lambda m: m.notes.read(NOTE)),
        ("its history", VERSIONS, lambda m: m.notes.history(NOTE)),
        ("list its folder", FIXED, lambda m: (m.notes.names("shared/status"), m.folders.list("shared/status"))),
        ("list the folders of shared", COUNTS, lambda m: m.folders.list("shared")),
        ("session list", FOUND, lambda m: m.sessions.list()),
        ("snapshot list", FIXED, lambda m: m.snapshots.list()),
        ("snapshot diff", ALL, lambda m: m.snapshots.diff("newer")),
        ("tree: read a long note", FIXED, _tree_read(f"/memory/{NOTE}")),
        ("tree: ls shared", FOUND, _tree_list("/memory/shared")),
        ("tree: ls of all memories", ALL, _tree_list("/stores/default/memories")),
        ("remember", FIXED, lambda m: m.remember(f"Each wombat is groomed by {_fresh()}.")),
        ("correct a long chain", FIXED, _correct_long_chain),
        ("save a long note", FIXED, lambda m: m.notes.write(NOTE, f"The nightly pipeline built {_fresh()}.")),
        ("delete it and save it anew", FIXED, _delete_and_save),
        ("forget and restore", FIXED, _forget_and_restore),
        ("a session, from start to undo", FIXED, _session),
        ("snapshot create", ALL, lambda m: m.snapshots.delete(m.snapshots.create().id)),
    )
]
