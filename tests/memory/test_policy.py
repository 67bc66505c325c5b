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


def test_denials_add_up_and_only_exempt_lifts_one(memory, policy):
    policy.write_text(
        '[default]\ndeny = ["shared/hr"]\nread_only = true\n[agents.intern]\ndeny = ["shared/money"]\n'
        '[agents.hr]\nexempt = ["shared/hr"]\n[agents.boss]\nrole = "admin"\n'
    )
    found = [memory.policy.explain(agent, "shared/hr/pay.md:meta") for agent in ("intern", "hr", "boss")]
    assert [(each.read.allowed, each.write.allowed) for each in found] == [(False, False), (True, False), (True, True)]


def test_neither_a_conflict_nor_an_import_tells_of_what_may_not_be_read(memory, open_as, policy):
    memory.remember("The bonus pool is 5 percent.")
    memory.remember("The bonus pool is 9 percent.", namespace="hr")
    assert len(memory.consolidate().conflicts) == 1
    assert [hit.banners for hit in open_as("scout").recall("bonus")] == [()]
    policy.write_text('[agents.clerk]\nread = ["shared/ops"]\n')
    assert open_as("clerk").import_([{"text": "The bonus pool is 9 percent.", "namespace": "hr"}]).added == 1


def test_restoring_counts_against_the_quota(open_as, policy):
    scout = open_as("scout")
    first = scout.forget(scout.remember("Fact zero.", namespace="market").id)[0]
    for name in ("alpha", "beta", "gamma"):
        scout.remember(f"Fact {name}.", namespace="market")
    with pytest.raises(RefusedError, match="quota"):
        scout.restore(first.id)


def test_only_its_sender_changes_a_broadcast(open_as):
    lead, other = open_as("lead"), open_as("other")
    sent = lead.messages.tell("@all", "Main is frozen.")
    for attempt in (other.forget, other.purge, lambda id: other.remember("Main is open.", supersedes=id)):
        with pytest.raises(RefusedError, match="sender"):
            attempt(sent.id)
    lead.forget(sent.id)
    assert other.messages.inbox() == []


def test_a_restricted_note_stays_so_in_a_snapshot_alone(open_as):
    ann, eve = open_as("ann"), open_as("eve")
    empty = ann.snapshots.create()
    saved = ann.notes.write("shared/deal.md", "We buy Initech.")
    ann.notes.share("shared/deal.md", "bob")
    assert eve.snapshots.diff(ann.snapshots.restore(empty.id).backup.id) == []
    with pytest.raises(NotFoundError):
        eve.purge(saved.id)
