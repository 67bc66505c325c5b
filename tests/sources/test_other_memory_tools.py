"""Other tools' memories. MemoFS's and AVM's inputs are built here from their formats; the rest are in data/."""

import difflib
import hashlib
import json
import shutil
import sqlite3

import pytest
from sources.helpers import DATA, counts, one, said, snapshot, write
from support import git

from keepfs import InvalidInputError
from keepfs.sources import import_path


def test_mem0_keeps_whose_each_memory_is(memory, open_as):
    report = import_path(memory, DATA / "mem0.json", namespace="shared/trips")
    assert (report.source, report.spaces) == ("mem0", {"users/kim": 2, "users/ola": 1, "private/planner": 1})
    seat = one(memory, "window", user="kim")
    assert (seat.extra["metadata"], str(seat.created.date())) == ({"trip": "summer"}, "2026-12-25")
    assert (memory.recall("tide table"), bool(one(open_as("planner"), "tide table"))) == ([], True)
    assert counts(import_path(memory, DATA / "mem0-later.json")) == {"updated": 1, "unchanged": 3}
    assert one(memory, "aisle", user="kim").supersedes == (seat.id,)


def test_an_agent_cannot_fill_another_agents_private_folder(open_as):
    assert counts(import_path(open_as("bot"), DATA / "mem0.json")) == {"added": 3, "refused": 1}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '[{"id": "1", "memory": "Likes tea.", "categories": ["food"]}, {"id": "2"}]'),
        ("a.json", '{"count": 2, "next": null, "results": [7, {"memory": "Likes tea.", "categories": ["food"]}]}'),
        ("a.json", '{"results": [{"id": "1", "data": "Likes tea.", "hash": "x", "categories": "food"}, {"id": "'),
        ("a.md", "---\nid: 1\ncreated_at: 2026-01-01\ncategories: [food]\n---\nLikes tea.\n\n---\nid: 2\n---\n"),
    ],
)
def test_mem0_in_its_other_shapes_and_with_one_bad_record(memory, tmp_path, name, text):
    assert counts(import_path(memory, write(tmp_path, {name: text}) / name)) == {"added": 1, "unreadable": 1}
    assert said(memory, tag="food") == ["Likes tea."]


def test_the_mcp_servers_graph_stays_a_graph(memory, tmp_path):
    file = tmp_path / "memory.json"
    file.write_bytes(b'{"type":"entity","na\n' + (DATA / "memory.jsonl").read_bytes())
    report = import_path(memory, file)
    assert (counts(report), report.problems[0].line) == ({"added": 4, "unreadable": 1}, 1)
    assert one(memory, "Ticketing: Is owned by Zoë", tag="service")
    links = {(link.source, link.type, link.target) for link in memory.graph.all().links}
    assert ("Ticketing", "depends_on", "Ledger") in links
    assert counts(import_path(memory, DATA / "mcp-graph.json")) == {"unchanged": 4}


def test_basic_memory_gives_observations_relations_and_prose(memory, tmp_path):
    folder = shutil.copytree(DATA / "basic-memory", tmp_path / "notes")
    write(folder, {"odd.md": "---\ntitle: Oars: a [list\n---\n---\ntags: wood, old\n---\n- [00:01:05] They creak.\n"})
    assert counts(import_path(memory, folder)) == {"added": 7}
    cache = one(memory, "Ticketing: Cache timetables for 5 minutes (after the load test)")
    assert (cache.kind, cache.tags, one(memory, "Refunds must").kind) == ("decision", ("ferry", "perf"), "constraint")
    assert one(memory, "Ticketing sells for Harbour Line.").entities[:2] == ("Ticketing", "Harbour Line")
    assert one(memory, "# Oars: a [list\n\n- [00:01:05] They creak.").tags == ("wood", "old")
    assert counts(import_path(memory, folder)) == {"unchanged": 7}


NOTES = """# Notes

## 2026-01-02T09:15:00.000Z — Queue choice
- kind: decision
- tags: queue, infra
- confidence: 0.9
- source: memofs
- metadata: {"id":"mem_0a1b2c3d4e5f6a7b"}

Jobs go through Redis.

## Why
It was there.

## 2026-02-03T10:00:00.000Z
- kind: decision
- tags: none
- confidence: 1
- writer: ola
- metadata: {"id":"mem_2"}

Jobs go through Postgres.

## 2026-02-04T10:00:00.000Z
- kind: hunch
- tags: none
- confidence: 0.5

I am rerunning the tests now

## 2026-02-05T10:00:00.000Z
- kind: note
- metadata: {"id":"mem_4"}

The kiosk is green.
"""


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def memofs(root):
    def node(key, label, note=None, **more):
        return {"id": key, "label": label, "sourceRefs": [{"sourceId": note}] if note else [], **more}

    old = "mem_0a1b2c3d4e5f6a7b"
    files = {
        "manifest.json": '{"version": "1"}',
        "memory/notes.md": NOTES,
        "memory/core.md": "# Core\n## Identity\n- Add a name here.\n## Constraints\n- Deploys wait for slack tide.\n",
        "events/memory-events.jsonl": jsonl(
            {"type": "memory.created", "actor": {"type": "agent", "id": "scout"}, "metadata": {"id": old}},
            {"type": "memory.forgotten", "metadata": {"id": "mem_4"}},
        ),
        "events/conversations.jsonl": jsonl({"timestamp": "2026-01-02T09:00:00Z", "role": "user", "content": "Which?"}),
        "graph/nodes.jsonl": jsonl(node("r", "Redis", old), node("p", "Postgres", "mem_2"), node("b", "Billing")),
        "graph/edges.jsonl": jsonl(
            {"id": "1", "from": "p", "to": "r", "type": "supersedes"},
            {"id": "2", "from": "b", "to": "p", "type": "depends_on"},
        ),
        "archive/mem_5.json": json.dumps({"id": "mem_5", "content": "Boats were steam.", "kind": "note"}, indent=1),
    }
    return write(root / ".memofs", files)


def test_memofs_keeps_kinds_tags_authors_and_history(memory, memofs, root):
    before = snapshot(memofs)
    assert counts(import_path(memory, root)) == {"added": 8}
    assert said(memory) == [
        "# Core > Constraints\n\n- Deploys wait for slack tide.",
        "Billing depends on Postgres.",
        "I am rerunning the tests now",
        "Jobs go through Postgres.",
        "User: Which?",
    ]
    old, new = memory.chain(one(memory, "through Postgres").id)
    assert (old.text, old.tags, old.confidence) == (
        "Jobs go through Redis.\n\n## Why\nIt was there.",
        ("queue", "infra"),
        0.9,
    )
    assert (old.author, old.channel, old.extra["title"], new.author, new.kind) == (
        "scout",
        "agent",
        "Queue choice",
        "ola",
        "decision",
    )
    assert (counts(import_path(memory, memofs)), snapshot(memofs)) == ({"unchanged": 8}, before)


def test_a_memofs_folder_that_git_ignores_is_private(memory, memofs, root):
    git(write(root, {".gitignore": ".memofs/\n"}), "init")
    assert import_path(memory, memofs).spaces == {"private/pat": 8}


class Avm:
    """Writes a database as AVM does, one day later at each write."""

    def __init__(self, path):
        self.path = path
        self.db = sqlite3.connect(path, isolation_level=None)
        self.day = 0
        self.db.executescript("""
            PRAGMA journal_mode = WAL;
            CREATE TABLE nodes (id INTEGER PRIMARY KEY, path UNIQUE, content, meta, node_type, created_at, updated_at);
            CREATE TABLE edges (id INTEGER PRIMARY KEY, source, target, edge_type);
            CREATE TABLE diffs (id INTEGER PRIMARY KEY, node_path, new_h, diff_content, changed_at, change_type);
            CREATE TABLE tells (id INTEGER PRIMARY KEY, from_agent, to_agent, content, priority, created_at, read_at);
            CREATE TABLE hooks (command);
            INSERT INTO hooks VALUES ('echo hooked');
        """)

    def write(self, path, content, **meta):
        self.day += 1
        now, digest = f"2026-02-{self.day:02}T10:00:00", hashlib.sha256(content.encode()).hexdigest()[:16]
        old = self.db.execute("SELECT content FROM nodes WHERE path = ?", (path,)).fetchone()
        lines = old and difflib.unified_diff(old[0].splitlines(True), content.splitlines(True), lineterm="")
        change = ("".join(lines), now, "update") if old else (content, now, "create")
        self.db.execute("INSERT INTO diffs VALUES (NULL, ?, ?, ?, ?, ?)", (path, digest, *change))
        self.db.execute(
            "INSERT INTO nodes VALUES (NULL, ?1, ?2, ?3, 'file', ?4, ?4) "
            "ON CONFLICT DO UPDATE SET content = ?2, meta = ?3, updated_at = ?4",
            (path, content, json.dumps(meta), now),
        )


@pytest.fixture
def avm(tmp_path):
    (tmp_path / "vfs").mkdir()
    avm = Avm(tmp_path / "vfs/avm.db")
    yield avm
    avm.db.close()


def test_avm_keeps_what_was_private_or_restricted(avm, memory, open_as):
    wrapped = "# Hunch\n\n*Created: 2026-02-01 10:00:00 UTC*\n*Tags: a, b*\n\n---\n\nThe pier is rotting."
    avm.write("/memory/private/scout/20260201_hunch.md", wrapped, importance=0.9, author="scout")
    avm.write("/memory/shared/hr/pay.md", "Deckhands earn 30.", created_by="scout", shared_with=["clerk"])
    avm.write("/memory/shared/hr/pay.md", "Deckhands earn 32.", created_by="scout", shared_with=["clerk"])
    avm.write("/memory/shared/hr/open.md", "Caps are blue.", shared_with=["all"])
    avm.write("/archive/private/scout/old.md", "An old hunch.")
    avm.write("/memory/shared/damaged.md", "Whose is this?")
    avm.db.execute("UPDATE nodes SET meta = '{\"shared_w' WHERE path LIKE '%damaged%'")
    for target in ("/memory/private/scout/20260201_hunch.md", "/memory/shared/hr/pay.md"):
        avm.db.execute("INSERT INTO edges VALUES (NULL, '/memory/shared/hr/open.md', ?, 'peer')", (target,))
    avm.db.execute("INSERT INTO tells VALUES (1, 'scout', 'clerk', 'Call me.', 'urgent', '2026-02-09', NULL)")
    before = snapshot(avm.path.parent)  # every change is still in SQLite's write-ahead log
    assert counts(import_path(memory, avm.path)) == {"added": 6, "unreadable": 1}
    assert snapshot(avm.path.parent) == before
    assert [line["text"] for line in open_as("guest").export()] == ["Caps are blue."] == said(memory, all=True)
    assert one(memory, "Caps").extra["links"] == {"/memory/shared/hr/pay.md": "peer"}
    assert said(open_as("clerk")) == ["Caps are blue.", "Deckhands earn 32."]
    hunch = one(open_as("scout"), "pier")
    assert (hunch.text, hunch.tags, hunch.importance) == ("The pier is rotting.", ("a", "b"), 0.9)
    assert [(m.sender, m.priority) for m in open_as("clerk").messages.inbox()] == [("scout", "urgent")]
    avm.write("/memory/shared/hr/pay.md", "Deckhands earn 35.", created_by="scout", shared_with=["clerk"])
    assert counts(import_path(memory, avm.path)) == {"updated": 1, "unchanged": 4, "unreadable": 1}
    assert said(open_as("guest"), all=True) == ["Caps are blue."]


def test_avm_keeps_versions_and_notices_the_trash(avm, memory):
    path, lines = "/memory/shared/market/fuel.md", [f"- line {number}\n" for number in range(12)]
    texts = ["".join(lines) + "Price 10", "Top\n" + "".join(lines) + "Price +11", "".join(lines[3:]) + "Price 12\n"]
    for text in texts:
        avm.write(path, text, author="scout")
    avm.write(path.replace(".md", ".v20260204_100000.md"), "Price 13", author="scout", base_path=path)
    avm.write(path.replace(".md", ".v20260205_100000.md"), "I say 9", author="clerk", base_path=path)
    avm.write("/memory/shared/caps.md", "Caps are blue.")
    assert counts(import_path(memory, avm.path)) == {"added": 6}
    assert [version.text for version in memory.notes.history(path)] == [*map(str.strip, texts), "Price 13", "I say 9"]
    assert [(v.author, v.status.dispute) for v in memory.notes.read(path)] == [("scout", "none"), ("clerk", "none")]
    avm.db.execute("UPDATE nodes SET path = '/trash' || path WHERE path LIKE '%caps.md'")
    assert counts(import_path(memory, avm.path)) == {"unchanged": 3, "retired": 1}


def test_avm_keeps_what_its_permissions_restricted(avm, memory, open_as, monkeypatch, tmp_path):
    avm.write("/memory/shared/hr/pay.md", "Deckhands earn 30.", author="clerk")
    avm.write("/memory/shared/market/fuel.md", "Fuel costs 12.", author="trader")
    avm.write("/trash/memory/shared/hr/old.md", "Deckhands earned 20.")
    avm.write("/memory/shared/vault/safe.md", "The safe is behind the clock.")
    settings = (
        "permissions:\n  - {pattern: /memory/shared/vault/*, access: none}\n  - {pattern: /memory/*, access: rw}\n"
    )
    (tmp_path / "avm.yaml").write_text(settings)
    monkeypatch.setenv("VFS_CONFIG", str(tmp_path / "avm.yaml"))
    agents = avm.path.with_name("agents.yml")
    agents.write_text("agents: [")
    with pytest.raises(InvalidInputError, match=r"agents\.yml is not valid YAML"):
        import_path(memory, avm.path)
    scouts = "  scout:\n    namespaces: {read: [/memory/shared/market/*]}\n  scout2: {inherit: scout}\n"
    agents.write_text(f"agents:\n  clerk: {{role: member}}\n{scouts}", encoding="utf-8-sig", newline="\r\n")
    assert counts(import_path(memory, avm.path)) == {"added": 4}
    for agent in ("scout", "scout2", "newcomer"):
        assert said(open_as(agent), all=True) == ["Fuel costs 12."]
    assert said(open_as("clerk")) == said(open_as("trader")) == ["Deckhands earn 30.", "Fuel costs 12."]
    assert len(said(memory)) == 3
    assert counts(import_path(memory, avm.path)) == {"unchanged": 4}


def test_memofs_from_its_command_line_keeps_its_authors_and_not_its_template(memory, root):
    core = (
        "# Core Memory\n\nThis file stores durable, high-signal memory for the current agent/project.\n\n"
        "## Identity\n- Project: Unknown\n\n## Stable Facts\n- Add stable facts here.\n\n"
        "## Constraints\n- Add durable constraints here.\n"
    )
    (problem,) = import_path(memory, write(root / ".memofs", {"memory/core.md": core})).problems
    assert ("untouched template" in problem.message, memory.list()) == (True, [])
    actors = [{"type": "agent", "id": "claude"}, {"type": "user"}, {"type": "agent"}]
    times = [f"2026-03-02T09:15:0{n}.000Z" for n in range(3)]
    events = ({"type": "memory.created", "timestamp": at, "actor": by} for at, by in zip(times, actors, strict=True))
    files = {
        "memory/core.md": f"{core}- Ship on Mondays.\n",
        "memory/notes.md": "".join(f"## {at}\n- kind: note\n\nPier {n} is shut.\n\n" for n, at in enumerate(times)),
        "events/memory-events.jsonl": "\n".join(map(json.dumps, events)),
    }
    assert counts(import_path(memory, write(root / ".memofs", files))) == {"added": 4}
    notes = [one(memory, f"Pier {n}") for n in range(3)]
    assert [(note.author, note.channel) for note in notes] == [
        ("claude", "agent"),
        ("pat", "user"),
        ("memofs", "agent"),
    ]
    assert one(memory, "Mondays").kind == "constraint"
