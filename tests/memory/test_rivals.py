"""Corrections that name no id: they are noticed when written, told newer first, and settled in one call."""

import json

import pytest
from support import Command, texts

from keepfs import InvalidInputError, Memory

YARN = "Use yarn to install JS dependencies, never npm."
NPM = "We moved to npm; yarn.lock is gone, so run npm ci."
BEFORE, NOW = "The API timeout is 30 seconds.", "The API timeout is now 60 seconds."


@pytest.fixture
def pair(memory):
    return memory.remember(YARN, kind="constraint"), memory.remember(NPM)


def test_a_correction_is_marked_as_it_is_written(memory, pair, keepfs):
    old, new = pair
    assert (texts(new.rivals), new.replaced, texts(new.similar)[0]) == ([YARN], (), YARN)
    assert (texts(memory.show(old.id).newer), memory.show(new.id).newer) == ([NPM], ())
    assert memory.show(new.id).conflicts_with == (old.id,)
    assert keepfs("verify", "--check").returncode == keepfs("doctor").returncode == 0


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("The staging server listens on port 8081.", "The production server listens on port 443."),
        ("The user is allergic to peanuts.", "The user is allergic to shellfish."),
        ("Billing uses Redis.", "Dana owns Billing."),
        (NPM, f"{NPM} It is faster."),
        ("Service 3 listens on port 8003.", "Service 4 listens on port 8004."),
        ("Version 2.3 was released on March 3.", "Version 2.4 was released on April 9."),
    ],
)
def test_look_alikes_are_left_alone(memory, one, other):
    memory.remember(one)
    assert memory.remember(other).rivals == ()
    assert memory.review.list().conflicts == memory.consolidate().conflicts == ()


@pytest.mark.parametrize(
    ("one", "other", "outcome"),
    [
        ("Use tabs for indentation", "use tabs for indentation.", "duplicate"),
        ("Use tabs for indentation!", "Use  Tabs for indentation", "duplicate"),
        ("用户对花生过敏。", "用户对花生过敏", "duplicate"),
        ("Delete branches with git branch -D", "Delete branches with git branch -d", "stored"),
        ("The key is read from API_HOST.", "The key is read from api_host.", "stored"),
        ("The default target is `Build`.", "The default target is `build`.", "stored"),
        ("Stage files with git add", "Stage files with git add .", "stored"),
    ],
)
def test_case_counts_only_in_code_and_a_full_stop_never(memory, one, other, outcome):
    memory.remember(one)
    assert memory.remember(other).outcome == outcome
    assert texts(memory.recall(one, budget=500)).count(other) == (outcome == "stored")
    assert memory.import_([{"text": other, "kind": "note"}]).added == 0


def test_no_read_tells_the_old_one_without_the_new_one_above_it(memory, pair, keepfs):
    query = "install JS dependencies"
    for options in ({"k": 1}, {"kind": "constraint"}, {"min_relevance": 0.1}, {"budget": 400, "k": 1}):
        assert texts(memory.recall(query, **options)) == [NPM, YARN], options
    seen = set()
    for budget in range(30, 330, 20):
        told = "\n".join(texts(memory.recall(query, budget=budget)))
        for text in (told, memory.context(budget=budget).text, memory.context(query, budget=budget).text):
            seen.add(YARN in text)
            assert YARN not in text or -1 < text.find(NPM[:20]) < text.find(YARN), (budget, text)
    assert seen == {True, False}
    for command in (["list"], ["list", "--kind", "constraint"], ["show", pair[0].id], ["cat", "/memory/:search?q=JS"]):
        text = keepfs(*command).stdout
        assert -1 < text.find(NPM) < text.find(YARN), command
    assert [row.split("\t")[0] for row in keepfs("list", "--kind", "constraint").stdout.splitlines()] == [
        "",
        pair[0].id,
    ]


def test_a_hook_tells_the_correction_of_what_it_told_earlier(root):
    def told(session, prompt):
        payload = json.dumps({"session_id": session, "cwd": str(root), "prompt": prompt})
        answer = Command(root)("hook", "claude", "UserPromptSubmit", stdin=payload).stdout
        return sorted((text for text in (YARN, NPM) if text in answer), key=answer.find)

    with Memory.open(root) as memory:
        memory.remember(YARN)
        assert told("a", "install the JS dependencies") == [YARN]
        memory.remember(NPM)
    assert [told("a", "rename the button"), told("a", "and its label")] == [[NPM], []]
    assert told("b", "install the JS dependencies") == [NPM, YARN]


def test_saying_the_old_one_again_makes_it_the_latest_word(memory, pair):
    assert texts(memory.remember(YARN).rivals) == [NPM]
    assert texts(memory.recall("npm ci", k=1)) == [YARN, NPM]


def test_each_command_in_the_reply_settles_it(keepfs, memory):
    def offered(label):
        memory.remember(YARN, kind="constraint")
        reply = keepfs("--agent", "claude", "remember", NPM).stdout
        assert YARN in reply
        return next(line for line in reply.splitlines() if label in line).partition("keepfs ")[2].split()

    keepfs("--agent", "claude", *offered("It replaces that"))
    assert [(entry.text, entry.kind, entry.banners) for entry in memory.list()] == [(NPM, "constraint", ())]
    memory.forget(memory.list()[0].id)
    keepfs("--agent", "claude", *offered("Both hold"))
    assert [entry.conflicts_with for entry in memory.list()] == [(), ()]


def test_a_settled_pair_is_never_marked_again(memory, pair):
    old, new = pair
    memory.review.keep_both(new.id, beside=[old.id])
    memory.remember(YARN)
    edited = memory.update(new.id, tags=["js"])
    memory.review.resolve(edited.id, over=[memory.remember("The office is in Leeds.").id])
    assert memory.consolidate().conflicts == memory.review.list().conflicts == ()


def test_a_certain_correction_supersedes_and_can_be_undone(memory):
    old = memory.remember(BEFORE, kind="constraint", tags=["api"])
    new = memory.remember(NOW)
    assert ([entry.id for entry in new.replaced], new.rivals) == ([old.id], ())
    assert [(entry.text, entry.kind, entry.tags) for entry in memory.list()] == [(NOW, "constraint", ("api",))]
    memory.review.keep_both(new.id)
    assert sorted((entry.text, entry.banners) for entry in memory.list()) == [(BEFORE, ()), (NOW, ())]
    assert memory.consolidate().conflicts == ()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (BEFORE, "The API timeout is 60 seconds."),
        (BEFORE, "The API timeout is now 60 seconds for uploads."),
        (BEFORE, "The API timeout is now also 60 seconds."),
        (f"{BEFORE} It is set in the gateway.", NOW),
        ("We offer a 5 GB plan.", "We now offer a 100 GB plan."),
        ("We support Python 3.12.", "We now support Python 3.13."),
        ("The user is allergic to peanuts.", "The user is now allergic to shellfish."),
        ("Use Redis for caching.", "Use Kafka instead of Redis for queues."),
    ],
)
def test_what_leaves_room_for_both_retires_nothing(memory, one, other):
    memory.remember(one)
    memory.remember(other)
    assert len(memory.list()) == 2


@pytest.mark.parametrize(
    ("options", "is_marked"),
    [
        ({"channel": "agent"}, True),
        ({"local": True}, True),
        ({"valid_until": "2099-01-01"}, True),
        ({"channel": "external"}, False),
        ({"user": "ann"}, False),
        ({"namespace": "private"}, False),
        ({"kind": "episode"}, False),
        ({"applies_to": "api"}, False),
    ],
)
def test_nothing_is_retired_from_less_trust_or_another_place(memory, options, is_marked):
    old = memory.remember(BEFORE)
    memory.remember(NOW, **options)
    entry = memory.show(old.id)
    assert (entry.superseded_by, bool(entry.newer)) == ((), is_marked)


def test_a_local_rival_leaves_no_trace_in_the_teams_files(memory, root):
    old = memory.remember(YARN)
    new = memory.remember(NPM, local=True)
    assert texts(memory.recall("JS dependencies", k=1)) == [NPM, YARN]
    with pytest.raises(InvalidInputError, match="keepfs share"):
        memory.review.resolve(new.id)
    memory.review.resolve(old.id)
    assert texts(memory.list()) == [YARN]
    memory.restore(new.id)
    memory.review.keep_both(old.id)
    teams = [path for path in (root / ".keepfs").rglob("*") if path.is_file() and "local" not in path.parts]
    assert teams
    assert not any(new.id in path.read_text() for path in teams)


def test_a_small_import_marks_and_a_file_from_git_waits_for_consolidate(memory, shared):
    old = memory.remember(BEFORE)
    memory.import_([{"text": NOW, "kind": "note"}])
    assert texts(memory.show(old.id).newer) == [NOW]
    assert [len(memory.consolidate().conflicts) for _ in range(2)] == [1, 0]
    yarn = memory.remember(YARN)
    (shared / "npm.md").write_text(NPM)
    assert memory.show(yarn.id).conflicts_with == ()
    assert [{pair.older.text, pair.newer.text} for pair in memory.consolidate().conflicts] == [{YARN, NPM}]


def test_the_writer_of_a_file_is_told_too(memory, keepfs):
    old = memory.remember(YARN)
    done = keepfs("write", "/memory/shared/npm.md", stdin=NPM)
    assert f"--over {old.id}" in done.stdout + done.stderr
    assert f"may correct it: {NPM[:30]}" in keepfs("cat", "/memory/shared/:list").stdout


def test_the_project_overrules_a_personal_memory_in_other_words(keepfs):
    keepfs("remember", "Use tabs for indentation.", "--personal")
    assert "tabs" in keepfs("context").stdout
    keepfs("remember", "Indent with 4 spaces.")
    assert "tabs" not in keepfs("context").stdout
