import json

import pytest
import yaml
from support import TOKEN, files_holding, texts

from keepfs import ConflictError, InvalidInputError, NotFoundError, RefusedError


def audit(root, trail="audit/*"):
    return [
        json.loads(line) for path in root.glob(f".keepfs/{trail}/*.jsonl") for line in path.read_text().splitlines()
    ]


def test_a_memory_is_one_markdown_file_with_front_matter(open_as, root):
    saved = open_as("reviewer").remember("Use D1 for tenant metadata.", kind="Decision", tags=["db"], source="ADR 7")
    _, head, body = (root / saved.path).read_text().split("---\n")
    fields = yaml.safe_load(head)
    assert saved.path == f".keepfs/memory/shared/use-d1-for-tenant-metadata-{saved.id}.md"
    assert body == "Use D1 for tenant metadata.\n"
    assert fields.pop("created").date().isoformat() == "2026-03-02"
    assert str(fields.pop("id")) == saved.id or saved.id[0].isdigit()
    assert fields == {
        "keepfs": 1, "kind": "decision", "author": "reviewer", "source": "ADR 7", "channel": "agent",
        "confidence": 0.8, "importance": 0.5, "tags": ["db"], "entities": ["D1"],
    }  # fmt: skip
    assert [(line["action"], line["id"], line["agent"]) for line in audit(root)] == [("stored", saved.id, "reviewer")]


@pytest.mark.parametrize(
    "field",
    ["text", "tags", "source", "entities", "anchors", "ref", "thread", "namespace", "user", "kind", "supersedes"],
)
def test_a_secret_in_any_field_is_refused_and_kept_nowhere(memory, root, home, field):
    with pytest.raises(RefusedError, match="GitHub token") as refusal:
        memory.remember(**{"text": "The deploy key was rotated.", field: TOKEN})
    assert TOKEN[4:] not in str(refusal.value)
    assert memory.list(all=True) == []
    assert files_holding(TOKEN[4:], root, home) == []


def test_a_secret_as_the_agents_name_is_kept_nowhere(open_as, root, home):
    with pytest.raises(RefusedError, match="author"):
        open_as(TOKEN).remember("The sky is blue.")
    assert files_holding(TOKEN[4:], root, home) == []


def test_transient_text_goes_to_the_audit_trail_only_unless_overridden(memory, root):
    saved = memory.remember("I am rerunning the tests now")
    assert (saved.outcome, saved.id, saved.path) == ("transient", None, None)
    assert memory.recall("rerunning tests") == []
    assert [(line["action"], line["text"]) for line in audit(root, "local/audit")] == [
        ("transient", "I am rerunning the tests now")
    ]
    assert audit(root) == []
    assert memory.remember("I am rerunning the tests now", durable=True).outcome == "stored"


def test_saying_a_fact_three_times_gives_one_memory(memory):
    said = [
        memory.remember(text) for text in ("We deploy on Fridays.", "we  deploy on fridays.", "WE DEPLOY ON\nFRIDAYS.")
    ]
    assert [saved.outcome for saved in said] == ["stored", "duplicate", "duplicate"]
    assert {saved.id for saved in said} == {entry.id for entry in memory.list()} == {said[0].id}


@pytest.mark.parametrize(
    ("old", "new", "query"),
    [
        ("Timeout is 30 s", "Timeout is 60 s", "timeout"),
        ("Timeout is 30 s", "Timeout is 60 s now, because uploads are slow", "what is the timeout?"),
        ("Postgres listens on port 5432", "Postgres listens on port 5433", "postgres port"),
        ("Use moment.js", "Never use moment.js", "moment"),
        ("The database is Postgres", "The database is MySQL", "database"),
    ],
)
def test_a_correction_is_kept_ranked_first_and_shown_its_predecessor(memory, old, new, query):
    first, second = memory.remember(old), memory.remember(new)
    assert (second.outcome, [entry.id for entry in second.similar]) == ("stored", [first.id])
    assert texts(memory.recall(query)) == [new, old]
    memory.remember(new, supersedes=first.id)  # what the writer is told to do
    assert texts(memory.recall(query)) == texts(memory.list()) == [new]


def test_asking_for_the_old_value_finds_it_below_the_new_one(memory):
    memory.remember("Timeout is 30 s")
    memory.remember("Timeout is 60 s")
    assert texts(memory.recall("timeout 30", k=1)) == ["Timeout is 60 s", "Timeout is 30 s"]


def test_saying_the_first_value_again_makes_it_the_latest_word(memory):
    for seconds in (30, 60, 30):
        memory.remember(f"Timeout is {seconds} s")
    assert texts(memory.recall("timeout")) == ["Timeout is 30 s", "Timeout is 60 s"]


def test_unrelated_memories_are_not_called_similar(memory):
    memory.remember("The billing service is written in Go.")
    assert memory.remember("Standup is at ten on the billing floor, in the big room.").similar == ()


def test_a_repeat_is_stored_again_if_the_first_is_gone_or_out_of_reach(memory, open_as, root):
    text = "Invoices are rounded half up."
    (root / memory.remember(text).path).unlink()
    memory.forget(memory.remember(text).id)
    edited = root / memory.remember(text).path
    edited.write_text(edited.read_text().replace("half up", "half down"))
    assert open_as("ann").remember(text, namespace="private").outcome == "stored"
    assert [memory.remember(text, user=user).outcome for user in ("kim", "lee", "kim")] == [
        "stored",
        "stored",
        "duplicate",
    ]
    assert memory.remember(text).outcome == "stored"


def test_entities_are_found_and_given_ones_come_first(memory):
    saved = memory.remember("Redis is the cache; ask Maria Lopez about get_user and `pnpm`.", entities=["caching"])
    assert memory.show(saved.id).entities == ("caching", "Redis", "Maria Lopez", "get_user", "pnpm")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"text": " \n"}, "empty"),
        ({"text": "x" * 600_000}, "512 KiB"),
        ({"text": "語" * 200_000}, "512 KiB"),
        ({"text": "a\0b"}, "NUL"),
        ({"text": "a\ud800"}, "broken Unicode"),
        ({"text": 7}, "string"),
        ({"kind": "fact"}, "Use one of: decision"),
        ({"importance": 7}, "0 to 1"),
        ({"importance": float("nan")}, "0 to 1"),
        ({"tags": [str(n) for n in range(65)]}, "more than 64"),
        ({"tags": ["a\nkind: goal"]}, "one line"),
        ({"source": "s" * 1001}, "1000 characters"),
        ({"namespace": "../outside"}, "not a namespace"),
        ({"namespace": "/etc"}, "not a namespace"),
        ({"namespace": "a\\b"}, "not a namespace"),
        ({"namespace": "shared/CON"}, "not a namespace"),
        ({"namespace": "a/" * 9 + "a"}, "not a namespace"),
        ({"namespace": "users"}, "whose"),
        ({"user": ""}, "user must have"),
        ({"valid_until": "01/02/2027"}, "either way round"),
        ({"created": "soon"}, "not a date"),
    ],
)
def test_bad_input_is_named_and_stores_nothing(memory, fields, message):
    with pytest.raises(InvalidInputError, match=message):
        memory.remember(**{"text": "The sky is blue.", **fields})
    assert memory.list(all=True) == []


def test_names_that_would_collide_in_any_case_stay_two(memory, root):
    start = "Always run the whole test suite before every single release of the "
    paths = [memory.remember(text).path for text in (start + "API", start.upper() + "app", "数据库", "缓存", "con")]
    assert len({path.lower() for path in paths}) == len(memory.list()) == 5
    assert all(path.isascii() and (root / path).is_file() for path in paths)


def test_users_with_odd_names_stay_inside_the_store_and_apart(memory):
    users = ["../x", "a/b", "a%2Fb", "auth0|1", ".", "nul", "ann", "ann2", "Zoë", "Ann"]
    for user in users:
        assert memory.remember(f"Customer {user} likes tea.", user=user).path.count("/") == 4
    assert [texts(memory.recall("tea", user=user)) for user in users] == [[f"Customer {u} likes tea."] for u in users]


def test_private_memory_is_only_its_agents(open_as, root, warned):
    ann, other = open_as("ann"), open_as("ann2")
    saved = ann.remember("The launch code name is Heron.", namespace="private")
    (root / ".keepfs/memory/private/ann/heron.md").write_text("---\nkind: [")
    assert other.recall("heron") == other.list(all=True) == list(other.export()) == []
    assert other.remember("The launch code name is Egret.").similar == ()
    assert (other.status().memories, other.doctor().ok, warned) == (1, True, [])
    assert "Heron" not in other.context("launch code name").text
    for wanted in (saved.id, saved.path):
        with pytest.raises(NotFoundError):
            other.show(wanted)
    with pytest.raises(RefusedError, match="another agent's"):
        other.remember("Planted.", namespace="private/ann")
    assert saved.id not in {line.get("id") for line in audit(root)}
    assert texts(ann.recall("heron")) == ["The launch code name is Heron."]


def test_personal_data_is_allowed_redacted_or_rejected_by_setting(memory):
    assert "kim@example.org" in memory.show(memory.remember("Billing contact: kim@example.org").id).text
    memory.config.set("gate.personal_data", "redact")
    entry = memory.show(memory.remember("Call +44 20 7946 0958 or lee@example.org.", source="lee@example.org").id)
    assert (entry.text, entry.source) == ("Call [phone number] or [e-mail address].", "[e-mail address]")
    memory.config.set("gate.personal_data", "reject")
    with pytest.raises(RefusedError, match="e-mail address"):
        memory.remember("Sales contact: max@example.org")


def test_forgetting_is_recoverable_and_leaves_the_file_alone(memory, root):
    saved = memory.remember("The office plant is a ficus.")
    before = (root / saved.path).read_bytes()
    assert memory.forget(saved.id[:6])[0].status.lifecycle == "archived"
    assert memory.recall("ficus") == memory.recall("ficus", history=True) == memory.list() == []
    assert memory.restore(saved.id)[0].status.lifecycle == "active"
    assert texts(memory.recall("ficus")) == ["The office plant is a ficus."]
    assert (root / saved.path).read_bytes() == before


@pytest.mark.parametrize(
    "filters", [{}, {"tag": ""}, {"tag": []}, {"namespace": " "}, {"kind": None}, {"user": ""}, {"since": ""}]
)
def test_an_empty_filter_never_forgets_everything(memory, filters):
    memory.remember("The office plant is a ficus.")
    with pytest.raises(InvalidInputError):
        memory.forget(**filters)
    assert len(memory.list()) == 1


def test_forgetting_by_filter_takes_only_what_matches(memory):
    memory.remember("Tried GraphQL.", tags="spike")
    memory.remember("REST stays.")
    assert texts(memory.forget(tag="SPIKE")) == ["Tried GraphQL."]
    assert texts(memory.list()) == ["REST stays."]


def test_writing_the_core_never_overwrites_an_edit(memory, root):
    read = memory.core.read()
    (root / ".keepfs/core.md").write_text("Edited by hand.\n")
    with pytest.raises(ConflictError, match=r"core\.md changed"):
        memory.core.write("From the agent.", sha256=read.sha256)
    with pytest.raises(RefusedError):
        memory.core.write(TOKEN, sha256=memory.core.read().sha256)
    read = memory.core.read()
    assert memory.core.write(read.text + "And more.", sha256=read.sha256).text == "Edited by hand.\nAnd more.\n"


def test_shared_lists_that_stand_for_gigabytes_are_refused(memory):
    value = ["x" * 100]
    for _ in range(7):
        value = [value] * 30
    with pytest.raises(InvalidInputError, match="over the limit"):
        memory.remember("The shop opens at nine.", extra={"rows": value})


def test_a_users_id_that_passes_a_cards_checksum_is_an_id(memory):
    user = "4" + "1" * 15
    assert memory.remember("Pays by card.", user=user).outcome == "stored"
    with pytest.raises(RefusedError):
        memory.remember(f"Pays with {user}.", user=user)
