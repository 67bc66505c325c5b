"""The graph, and `consolidate`."""

import json

import pytest
from support import texts

from keepfs import NotFoundError


def links(graph):
    return {(link.source, link.type, link.target) for link in graph.links}


def contents(root):
    return {path: path.read_bytes() for path in (root / ".keepfs").rglob("*") if path.is_file()}


def test_the_graph_follows_the_live_files(memory, shared, open_as):
    old = memory.remember("The Checkout service uses Redis.")
    (shared / "bare.md").write_text("Dana owns Redis, and Redis runs on Fargate.")
    open_as("ann").remember("Redis depends on Secretariat.", namespace="private")
    assert links(memory.graph.neighbours("redis")) >= {("Dana", "owns", "Redis"), ("Redis", "runs_on", "Fargate")}
    assert "Secretariat" not in str(memory.graph.all())
    memory.remember("Now Checkout uses Valkey.", supersedes=old.id)
    assert links(memory.graph.neighbours("Checkout")) == {("Checkout", "uses", "Valkey")}
    with pytest.raises(NotFoundError, match="nearest: Redis"):
        memory.graph.neighbours("Reddis")


def test_neighbours_reach_as_deep_as_asked(memory):
    for a, b in (("Alpha", "Beta"), ("Beta", "Gamma"), ("Gamma", "Delta")):
        memory.remember(f"{a} calls {b}.")
    found = [{entity.name for entity in memory.graph.neighbours("Alpha", depth=depth).entities} for depth in (1, 2)]
    assert found == [{"Alpha", "Beta"}, {"Alpha", "Beta", "Gamma"}]


def test_exports_keep_a_name_as_text(keepfs):
    keepfs("remember", "Alpha calls Beta.", "--entity", 'x"]; click n0 <b>')
    lines = keepfs("graph", "export").stdout.splitlines()
    assert lines[:4] == ["flowchart LR", '  n0["Alpha"]', '  n1["Beta"]', '  n2["x#34;#93;#59; click n0 #60;b#62;"]']
    assert "  n0 -->|calls| n1" in lines
    assert json.loads(keepfs("graph", "export", "--format", "json").stdout) == keepfs.json("graph")
    assert "Alpha calls Beta" in keepfs("graph", "show", "beta").stdout
    assert keepfs("graph", "-n", "1").stdout == "    1  Alpha\n"


def test_merged_aliases_join_the_graph_and_recall(memory):
    stated = memory.remember("We deploy to Kubernetes (aka k8s).")
    upgrade = memory.remember("Kubernetes is upgraded each spring.")
    memory.remember("Billing runs on k8s.")
    memory.remember("`auth_service` calls Billing.")
    memory.remember("Dana owns AuthService.")
    assert upgrade.id not in [hit.id for hit in memory.recall("k8s")]
    assert {(a.name, a.alias) for a in memory.consolidate().aliases} == {
        ("Kubernetes", "k8s"),
        ("auth_service", "AuthService"),
    }
    assert upgrade.id in [hit.id for hit in memory.recall("k8s")]
    centre = memory.graph.neighbours("k8s").entities[0]
    assert (centre.name, centre.aliases, len(centre.memories)) == ("Kubernetes", ("k8s",), 3)
    assert links(memory.graph.all()) >= {("Billing", "runs_on", "Kubernetes"), ("Dana", "owns", "auth_service")}
    assert memory.consolidate().aliases == ()
    memory.forget(stated.id)
    assert upgrade.id not in [hit.id for hit in memory.recall("k8s")]


def test_consolidate_marks_proposes_and_archives_but_deletes_nothing(memory, root, clock, keepfs):
    expired = memory.remember("The lab is booked.", valid_until="2026-03-03")
    clock.advance(100)
    lately = memory.remember("The van is booked.", valid_until="2026-06-01")
    thirty, sixty = (memory.remember(f"The timeout is {seconds} s.") for seconds in (30, 60))
    one, other = memory.remember("The backups run nightly."), memory.remember("Backups run nightly")
    for text in ("Billing uses Redis.", "Search uses Redis.", "Billing uses Stripe.", "Dana owns Billing."):
        memory.remember(text)
    before, live = contents(root), len(memory.list())
    planned = memory.consolidate(dry_run=True)
    assert "dry run" in keepfs("consolidate", "--dry-run").stdout
    assert contents(root) == before
    done = memory.consolidate()
    assert done == planned.replace(applied=True)
    assert [(pair.older.id, pair.newer.id) for pair in done.conflicts] == [(thirty.id, sixty.id)]
    assert [(pair.older.id, pair.newer.id) for pair in done.merges] == [(one.id, other.id)]
    assert [memory.show(each.id).status.lifecycle for each in (expired, lately)] == ["archived", "active"]
    assert {entry.id for entry in memory.list() if entry.status.dispute == "conflicted"} == {thirty.id, sixty.id}
    assert len(memory.list()) == live
    assert all(data.startswith(before.get(path, b"")) for path, data in contents(root).items())
    assert before.keys() <= contents(root).keys()
    memory.restore(expired.id)
    keepfs("review", "resolve", other.id, "--over", one.id)
    assert texts(memory.recall("backups")) == ["Backups run nightly"]
    again = memory.consolidate()
    assert again.conflicts == again.merges == again.archived == ()


def test_different_users_topics_and_episodes_do_not_contradict(memory):
    for place in ({"user": "ann"}, {"user": "bob"}, {"namespace": "billing"}, {"namespace": "search"}):
        memory.remember(f"The timeout is {len(memory.list()) + 1} s.", **place)
    memory.remember("The timeout is 9 s.", kind="episode")
    assert memory.consolidate().conflicts == ()


def test_an_extractor_adds_entities_in_consolidate_and_never_in_a_write(memory, tmp_path, monkeypatch):
    (tmp_path / "food_names.py").write_text(
        "class Food:\n    def entities(self, text):\n        return text.split()[-1:]\n"
    )
    (tmp_path / "food-1.dist-info").mkdir()
    (tmp_path / "food-1.dist-info/METADATA").write_text("Name: food\nVersion: 1\n")
    (tmp_path / "food-1.dist-info/entry_points.txt").write_text("[keepfs.extractors]\nfood = food_names:Food\n")
    monkeypatch.syspath_prepend(tmp_path)
    memory.config.set("extractor.provider", "food", user=True)
    saved = memory.remember("the canteen serves soup")
    assert memory.show(saved.id).entities == ()
    assert [memory.consolidate().named for _ in range(2)] == [1, 0]
    assert [entity.name for entity in memory.graph.all().entities] == ["soup"]


def test_a_series_of_values_gives_one_conflict_for_each(memory):
    memory.import_({"text": f"The build number is {number}.", "kind": "note"} for number in range(40))
    assert [len(memory.consolidate().conflicts) for _ in range(2)] == [39, 0]
