"""A store in format 1 opens whole, in every later keepfs. The clock is the test's, so nothing in it ages."""

import json
import re

import pytest
from promise.samples import unpacked
from support import Command, texts

from keepfs import Memory, NewerFormatError, RefusedError
from keepfs.sources import Connectors

STANDING = {
    "full": (),
    "superseded": ("superseded",),
    "correction": (),
    "anchored": (),
    "stale": ("changed",),  # its code differs, and its text names nothing that is gone
    "expired": ("expired",),
    "of-a-user": (),
    "forgotten": ("archived",),
    "held": ("pending_verification",),
    "approved": (),
    "rival": ("conflicted",),
    "other-rival": ("conflicted",),
    "queues.md": (),
}


@pytest.fixture
def root(tmp_path, clock):
    clock.advance(5)
    return unpacked("store", tmp_path / "project")


def standing(memory):
    """For each memory that has a `ref`, the parts of its status that are not those of a healthy memory."""

    def unusual(status):
        return tuple(value for value in status.as_dict().values() if value not in ("current", "none", "active"))

    return {entry.ref: unusual(entry.status) for entry in memory.list(all=True, all_users=True) if entry.ref}


def test_memories_and_their_events(memory, warned):
    assert standing(memory) == STANDING
    (full,) = memory.recall("tenant metadata", k=1)
    expected = {
        "text": "Use D1 for tenant metadata.", "kind": "decision", "namespace": "shared/storage", "author": "pat",
        "channel": "user", "source": "ADR 12", "importance": 0.9, "confidence": 0.7, "tags": ["database"],
        "thread": "planning", "extra": {"ticket": 41},
    }  # fmt: skip
    assert {name: full.as_dict()[name] for name in expected} == expected
    assert full.created.date().isoformat() == "2026-03-02"
    assert "Tenancy" in full.entities
    assert [event.action for event in full.events] == ["verified"]
    assert texts(memory.list(user="ann")) == ["Ann is allergic to peanuts. 花生"]
    assert memory.doctor().problems == ()
    assert warned == []


def test_core_settings_and_policy(memory, open_as):
    assert memory.core.read().text.strip() == "Never deploy on a Friday."
    assert (memory.config.get("project"), memory.config.get("decay.note")) == ("Web shop", 45)
    rules = memory.policy.explain("scout", "/memory/shared/market/btc.md")
    assert (rules.write.allowed, rules.max_memories) == (True, 500)
    with pytest.raises(RefusedError):
        open_as("scout").remember("Salaries are paid monthly.", namespace="shared/hr")


def test_notes_messages_and_receipts(open_as):
    scout = open_as("scout")
    assert sorted(texts(scout.notes.history("shared/market/btc.md"))) == ["RSI is 55.", "RSI is 70."]
    assert texts(scout.notes.read("shared/market/btc.md")) == ["RSI is 55."]
    assert texts(scout.list(namespace="private")) == ["The scout prefers short reports."]
    inbox = {message.text: (message.priority, message.is_read) for message in scout.messages.inbox()}
    assert inbox == {"Main is frozen.": ("urgent", False), "The migration is ready.": ("normal", True)}
    (receipt,) = open_as("claude").receipts.list()
    assert (receipt.host, receipt.core, bool(receipt.memories)) == ("claude", True, True)


def test_sessions(memory):
    assert {session.id: session.state for session in memory.sessions.list()} == {"done": "success", "open": "active"}
    (stored,) = memory.sessions.complete("open", "success").results
    assert (stored.text, stored.kind, stored.outcome) == ("Tokens are refreshed while open.", "decision", "stored")
    assert texts(memory.sessions.undo("done")) == ["Tokens are refreshed while done."]


def test_the_snapshot(memory, root):
    for path in (root / ".keepfs/memory/shared").glob("the-*.md"):
        path.unlink()
    memory.snapshots.restore("first")
    assert standing(memory) == STANDING  # the snapshot lacks the passage of queues.md, which is derived anew


def test_the_connector_goes_on_where_it_stopped(memory, root, warned):
    (connector,) = Connectors(memory).list()
    assert (connector.name, connector.type, bool(connector.last_run)) == ("adr", "folder", True)
    assert Connectors(memory).run("adr", approve=True).added == 0
    assert [warning for warning in warned if "out of date" in warning] == []  # as when a pass waits for its own lock
    (root / "adr/queues.md").unlink()
    assert Connectors(memory).run("adr").retired == 1


def test_the_export(root, open_as):
    Memory.init(other := root / "other").close()
    (other / "auth.py").write_bytes((root / "auth.py").read_bytes())
    assert (memory := open_as(at=other)).import_(root / "export.jsonl").unreadable == 0
    assert standing(memory) == STANDING


def test_the_audit_trail(root):
    (trail,) = (root / ".keepfs/audit").glob("*/2026-03.jsonl")
    lines = [json.loads(line) for line in trail.read_text(encoding="utf-8").splitlines()]
    assert {line["keepfs"] for line in lines} == {1}
    assert "Elm Street" not in str(lines)


def made_newer(path):
    """Raises the format version in a file to 2, and returns the new content."""
    later = re.sub(rb'(keepfs"?: )1', rb"\g<1>2", path.read_bytes())
    path.write_bytes(later)
    return later


@pytest.mark.parametrize(
    ("file", "use"),
    [
        ("sessions/open/session.json", lambda memory: memory.sessions.complete("open", "success")),
        ("sources/adr.json", lambda memory: Connectors(memory).run("adr", approve=True)),
        ("sources/_salt.json", lambda memory: Connectors(memory).run("adr", approve=True, full=True)),
    ],
    ids=["session", "connector", "salt"],
)
def test_newer_local_state_is_refused_untouched(memory, root, file, use):
    later = made_newer(path := root / ".keepfs/local" / file)
    (root / "adr/mail.md").write_text("We send mail through SES.\n")
    definitions = root / ".keepfs/connectors.toml"  # only a connector that is not followed uses this state
    definitions.write_text(definitions.read_text().replace("shared/adr", "private"))
    with pytest.raises(NewerFormatError, match="Upgrade"):
        use(memory)
    assert path.read_bytes() == later


def test_a_newer_event_is_named(memory, root, warned):
    made_newer(path := min((root / ".keepfs/events/shared").iterdir()))
    memory.list()
    assert [path.name in warning and "Upgrade" in warning for warning in warned] == [True]


def test_a_newer_export_is_refused(root):
    made_newer(root / "export.jsonl")
    done = Command(root)("import", "export.jsonl", status=1)
    assert "Upgrade" in done.stdout + done.stderr
