import pytest
from support import texts

from keepfs import NewerFormatError, NotFoundError, RefusedError

POLICY = """
[roles.analyst]
write = ["/memory/shared/market/*"]

[agents.scout]
roles = ["analyst"]
read = ["shared", "users/{agent}"]
deny = ["shared/HR"]
max_memories = 3
max_bytes = 200

[agents.guest]
role = "readonly"
"""


@pytest.fixture
def policy(root):
    (root / ".keepfs/policy.toml").write_text(POLICY)
    return root / ".keepfs/policy.toml"


@pytest.mark.parametrize(
    ("agent", "path", "read", "write"),
    [
        ("scout", "shared/market/btc.md", True, True),
        ("scout", "shared/market/deep/down", True, True),
        ("scout", "shared/marketing", True, False),
        ("scout", "shared/hr/pay", False, False),
        ("scout", "users/scout", True, False),
        ("scout", "users/scout2", False, False),
        ("scout", "private/scout", True, True),
        ("scout", "private/scout2", False, False),
        ("scout", "messages/guest", False, True),
        ("scout2", "shared/hr", True, True),
        ("guest", "shared", True, False),
        ("guest", "private/guest", True, False),
    ],
)
def test_explain_agrees_with_what_happens(memory, open_as, policy, agent, path, read, write):
    explained = memory.policy.explain(agent, f"/memory/{path}")
    assert (explained.read.allowed, explained.write.allowed) == (read, write)
    policy.unlink()
    owner = path.split("/")[1] if path.startswith("private") else None
    open_as(owner).remember("Planted here.", namespace=explained.namespace)
    policy.write_text(POLICY)
    asker = open_as(agent)
    assert bool(asker.recall("planted", namespace=explained.namespace)) == read
    if write:
        asker.remember("Written here.", namespace=explained.namespace)
    else:
        with pytest.raises(RefusedError, match="may not write"):
            asker.remember("Written here.", namespace=explained.namespace)


def test_what_may_only_be_read_cannot_be_changed_in_any_way(memory, open_as, policy):
    rule = memory.remember("The timeout is 30 s.")
    memory.remember("The timeout is 60 s.")
    snapshot, before, scout = memory.snapshots.create(), memory.list(all=True), open_as("scout")
    for attempt in (
        lambda: scout.forget(rule.id),
        lambda: scout.verify(rule.id),
        lambda: scout.purge(rule.id),
        lambda: scout.purge(text="The timeout"),
        lambda: scout.remember("The timeout is 5 s.", supersedes=rule.id, namespace="market"),
        lambda: scout.notes.move(before[0].note_path, "shared/market/mine.md"),
        lambda: scout.notes.delete(before[0].note_path),
        lambda: scout.review.resolve(before[0].id, over=[rule.id]),
        lambda: scout.snapshots.restore(snapshot.id),
        lambda: scout.core.write("Mine.", sha256=scout.core.read().sha256),
        lambda: scout.config.set("decay.note", 1),
        lambda: scout.folders.make("stores/mine"),
    ):
        with pytest.raises(RefusedError):
            attempt()
    assert scout.import_([{"text": "Mine.", "namespace": "market", "supersedes": [rule.id]}]).refused == 1
    assert scout.consolidate().conflicts == ()
    assert memory.list(all=True) == before


def test_what_may_not_be_read_shows_nowhere(memory, open_as, policy):
    scout = open_as("scout")
    snapshot = memory.snapshots.create()
    hidden = memory.remember("Dana earns 90 k at Initech.", namespace="hr")
    with pytest.raises(NotFoundError):
        scout.show(hidden.id)
    saved = scout.remember("Dana earns 90 k at Initech!", namespace="market")
    scout.forget(saved.id)
    seen = [
        saved.similar,
        scout.context("Dana"),
        scout.graph.all(),
        scout.folders.list("shared"),
        scout.status().namespaces,
    ]
    assert "Dana" not in str(seen).replace("Memory of", "")
    assert "hr" not in [*seen[3], *seen[4]]
    assert hidden.id not in str([list(scout.export()), scout.snapshots.diff(snapshot.id)])


def test_quotas_count_what_is_live(open_as, policy):
    scout = open_as("scout")
    ids = [scout.remember(f"Fact {name}.", namespace="market").id for name in ("alpha", "beta", "gamma")]
    with pytest.raises(RefusedError, match="quota of 3") as refusal:
        scout.notes.write("private/a.md", "More.")
    assert refusal.value.cause == "quota"
    scout.remember("Fact delta.", supersedes=ids[0])
    with pytest.raises(RefusedError, match="quota of 200"):
        scout.remember("Long " * 40, supersedes=ids[1])
    scout.forget(ids[2])
    report = scout.import_([{"text": f"Line {n}.", "author": "other"} for n in range(3)], namespace="market")
    assert (report.added, report.refused, len(scout.list())) == (1, 2, 3)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('[agents.ann]\nread = ["shared"\nwrite = []\n', 3),
        ('[agents.ann]\nread = ["shared"', 2),
        ('[agents.bob]\nread = []\n[agents.ann]\nread = "shared"\n', 4),
        ("[agents.ann]\n\nreed = []\n", 3),
        ('[agents.ann]\nroles = ["boss"]\n', 2),
        ('[agents.ann]\ndeny = ["hr"]\n', 2),
        ('[agents.ann]\ndeny = ["shared/pay.md"]\n', 2),
        ("[default]\nmax_bytes = -1\n", 2),
        ("# Rules\n[agent.ann]\n", 2),
    ],
)
def test_a_broken_policy_denies_everything_and_names_the_line(memory, policy, text, line):
    memory.remember("A fact.")
    policy.write_text(text)
    for attempt in (lambda: memory.recall("fact"), lambda: memory.remember("Another."), memory.core.read):
        with pytest.raises(RefusedError, match=f"policy.toml.*line {line}"):
            attempt()
    policy.write_bytes(POLICY.replace("\n", "\r\n").encode("utf-8-sig"))
    assert texts(memory.list()) == ["A fact."]


def test_a_newer_policy_is_refused(memory, policy):
    policy.write_text("format = 2\n")
    with pytest.raises(NewerFormatError):
        memory.list()


def test_the_command_says_why(keepfs, policy):
    said = keepfs("policy", "explain", "scout", "/memory/shared/market/btc.md").stdout
    assert 'allowed: the role analyst lets it write "shared/market"' in said
    assert "3 memories, 200 bytes" in said
    assert "the role readonly is read-only" in keepfs("--agent", "guest", "remember", "A fact.", status=3).stderr
