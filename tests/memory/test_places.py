"""Shared, local and personal memories: who sees each, where its files go, and how one is given to the team."""

import json
import shutil
import threading
from pathlib import Path

import pytest
from support import TOKEN, Command, commit, files_holding, git, texts

from keepfs import ConflictError, InvalidInputError, Memory, NotFoundError, RefusedError

LESSON = "The wombat cache cannot be warmed in parallel."
HABIT = "I like commit messages in the imperative mood."
TEAM = "Deploys go out on Tuesdays."


@pytest.fixture
def repo(root):
    git(root, "init")
    git(root, "config", "user.name", "Ann Lee")
    with Memory.open(root) as memory:
        memory.remember(TEAM)
    commit(root)
    return root


@pytest.fixture
def other(tmp_path):
    Memory.init(tmp_path / "other").close()
    return tmp_path / "other"


@pytest.fixture
def own(home):
    return home / "data/keepfs/personal"


@pytest.fixture
def at():
    """Opens a folder as the CLI, hooks and MCP do."""
    opened = []

    def at(folder, agent=None, personal=True):
        opened.append(Memory.open(folder, agent=agent, personal=personal))
        return opened[-1]

    yield at
    for memory in opened:
        memory.close()


def changes(repo):
    return git(repo, "status", "--porcelain", "--untracked-files=all")


def briefed(folder):
    done = Command(folder)("hook", "claude", "SessionStart", stdin=json.dumps({"session_id": "s", "cwd": str(folder)}))
    assert not done.stderr
    return json.loads(done.stdout).get("hookSpecificOutput", {}).get("additionalContext", "")


def test_a_local_lesson_outlives_its_worktree_and_reaches_every_agent(repo, tmp_path, at):
    git(repo, "worktree", "add", tmp_path / "spike", "-b", "spike")
    saved = Command(tmp_path / "spike").json("remember", LESSON, "--local", "--agent", "codex")
    assert saved["place"] == "local"
    git(repo, "worktree", "remove", "--force", tmp_path / "spike")
    git(repo, "branch", "-D", "spike")
    git(repo, "clean", "-fdx")
    [hit] = at(repo, "claude", personal=False).recall("wombat cache")
    assert (hit.text, hit.place) == (LESSON, "local")
    assert "codex, local\n  > The wombat" in briefed(repo)
    assert f"\tlocal\t{LESSON}" in Command(repo)("list").stdout
    git(tmp_path, "clone", repo, "clone")
    assert texts(at(tmp_path / "clone").list()) == [TEAM]


@pytest.mark.parametrize("place", ["local", "personal"])
def test_nothing_that_happens_to_ones_own_memory_touches_the_teams_files(repo, at, place):
    memory = at(repo, "claude")
    saved = memory.remember(LESSON, namespace="caches", **{place: True})
    assert memory.remember(LESSON, **{place: True}).outcome == "duplicate"
    memory.verify(saved.id)
    later = memory.show(memory.update(saved.id, "The wombat cache can be warmed in parallel.").id)
    assert (later.namespace, later.place) == (f"@{place}/caches", place)
    memory.forget(later.id)
    assert memory.recall("wombat") == []
    memory.restore(later.path)
    memory.consolidate()
    assert texts(memory.recall("wombat")) == [later.text]
    team = memory.recall("deploys")[0]
    with pytest.raises(InvalidInputError, match="is shared, and its correction must be too"):
        memory.remember("Deploys go out on Fridays.", supersedes=team.id, **{place: True})
    assert memory.purge(saved.id, later.id).clean
    assert changes(repo) == ""


def test_a_file_that_claims_to_supersede_the_teams_memory_does_not(repo, at):
    memory = at(repo)
    [team] = memory.list()
    folder = (repo / memory.remember(LESSON, local=True).path).parent
    (folder / "mine.md").write_text(f"---\nsupersedes: [{team.id}]\n---\nDeploys go out daily.\n")
    assert memory.show(team.id).status.validity == "current"


def test_local_memories_of_a_store_outside_git_stay_out_of_a_later_repository(root, at):
    memory = at(root)
    saved = memory.remember(LESSON, local=True)
    assert memory.show(saved.path).id == saved.id
    memory.forget(memory.remember("The numbat queue is slow.", local=True).id)
    git(root, "init")
    commit(root)
    assert "wombat" not in git(root, "ls-files")
    assert texts(memory.list()) == [LESSON]
    assert files_holding("wombat", root / ".keepfs") == []


def test_a_topic_called_local_is_still_the_teams(memory):
    assert memory.show(memory.remember(LESSON, namespace="local").id).namespace == "shared/local"


def test_a_repository_cannot_plant_files_in_the_other_places(repo, at):
    for folder in ("@local", "@personal", "@Personal"):
        (repo / ".keepfs/memory" / folder).mkdir(exist_ok=True)
        (repo / ".keepfs/memory" / folder / "a.md").write_text("Planted.\n")
    for personal in (True, False):
        assert {entry.place for entry in at(repo, personal=personal).list()} == {"shared"}


@pytest.mark.slow
def test_personal_memories_follow_the_person_and_the_sdk_reads_them_only_when_asked(repo, other, own, at):
    saved = Command(repo).json("remember", HABIT, "--personal", "--kind", "preference")
    assert Command(other).recall("commit messages") == [HABIT]
    assert "personal (yields to the project)\n  > I like" in briefed(other)
    sdk, asked = at(other, personal=False), at(other)
    for _ in range(4):  # they share an index, and each starts to watch after a few calls
        assert (sdk.list(), sdk.status().places, texts(asked.list())) == ([], {}, [HABIT])
    with pytest.raises(NotFoundError):
        sdk.show(saved["id"])
    with pytest.raises(RefusedError, match="personal=True"):
        sdk.remember("I like tea.", personal=True)
    assert "imperative" not in Command(other)("cat", "/memory/:recall?q=commit").stdout
    assert (asked.status().memories, asked.status().places) == (0, {"personal": 1})

    by_itself = Command(own)
    assert by_itself.json("show", saved["id"])["namespace"] == "shared"
    by_itself("edit", saved["id"], "I like commit messages in the past tense.")
    by_itself("remember", "My shell is fish.", "--personal")
    assert texts(asked.list()) == ["My shell is fish.", "I like commit messages in the past tense."]
    by_itself("doctor")


def test_a_bare_personal_file_has_one_id_everywhere(other, own, at):
    at(other).remember(HABIT, personal=True)
    (own / ".keepfs/memory/shared/tea.md").write_text("I drink tea.\n")
    at(other).forget(at(other).recall("tea")[0].id)
    assert texts(at(own).list()) == [HABIT]


def test_what_acts_on_a_whole_project_leaves_personal_memories_alone(repo, at):
    memory = at(repo)
    first = memory.remember("My shell is fish.", personal=True, tags="me")
    memory.remember(LESSON, local=True, tags="me")
    snapshot = memory.snapshots.create()
    memory.remember(HABIT, personal=True)
    assert texts(memory.forget(tag="me")) == [LESSON]
    memory.snapshots.restore(snapshot.id)
    assert set(texts(memory.list())) == {TEAM, LESSON, HABIT, "My shell is fish."}
    assert [(line["text"], line["namespace"]) for line in memory.export()] == [(TEAM, "shared"), (LESSON, "@local")]
    assert len(list(memory.export(namespace="@personal"))) == 2
    assert memory.forget(tag="me", namespace="@personal")[0].id == first.id


def test_a_personal_memory_has_no_anchors(repo, at):
    (repo / "setup.py").write_text("x = 1\n")
    memory = at(repo)
    saved = memory.remember("I never want a setup.py in a project.", personal=True)
    assert saved.anchors == ()
    with pytest.raises(InvalidInputError, match="no anchors"):
        memory.remember(HABIT, personal=True, anchors="setup.py")
    with pytest.raises(InvalidInputError, match="no anchors"):
        memory.verify(saved.id, anchors="setup.py")


@pytest.mark.parametrize("from_its_store", [False, True])
def test_purging_a_personal_memory_reaches_every_projects_index(repo, other, own, home, at, from_its_store):
    saved = at(repo).remember(LESSON, personal=True)
    at(own).snapshots.create("before")
    running = at(other)
    assert texts(running.list()) == [LESSON]
    assert at(own if from_its_store else repo).purge(saved.id).clean
    assert files_holding("warmed in parallel", home, repo, other) == []
    at(own).snapshots.restore("before")
    assert running.list() == []


def test_two_projects_write_personal_memories_at_once(repo, other, at):
    memories, outcomes = [at(repo), at(other)], []
    together = threading.Barrier(2)

    def work(memory):
        for number in range(6):
            together.wait()
            saved = memory.remember(f"My locker number {number} is blue.", personal=True)
            together.wait()
            try:
                memory.update(saved.id, f"My locker number {number} is in {memory.root.name}.")
                outcomes.append((saved.outcome, "corrected"))
            except ConflictError:
                outcomes.append((saved.outcome, "too late"))

    threads = [threading.Thread(target=work, args=[memory]) for memory in memories]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [sum(word in each for each in outcomes) for word in ("stored", "duplicate", "corrected")] == [6, 6, 6]
    assert [entry.status.dispute for entry in memories[0].list(namespace="@personal")] == ["none"] * 6


def test_the_projects_word_wins(repo, other, at):
    memory = at(repo)
    rule = memory.remember("The maximum line length is 120 characters.", kind="constraint")
    mine = memory.remember("The maximum line length is 80 characters.", kind="constraint", personal=True)
    first, second = memory.recall("maximum line length 80")
    assert (first.id, second.id) == (rule.id, mine.id)
    assert second.banners == (f"Overruled in this project by {rule.id}: follow that.",)
    assert [hit.id for hit in memory.recall("line length 80", k=1)] == [rule.id]
    assert {rule.id, mine.id} & set(memory.context().ids) == {rule.id}
    assert mine.id in at(other).context().ids
    assert not memory.show(rule.id).banners


def test_a_text_that_two_places_have_is_told_once(repo, at):
    memory = at(repo)
    assert memory.remember(TEAM, local=True).outcome == "stored"
    assert [hit.place for hit in memory.recall("deploys")] == ["shared"]
    assert memory.context().text.count(TEAM) == 1


@pytest.mark.slow
def test_without_a_store_only_personal_memories_are_kept(tmp_path):
    (folder := tmp_path / "downloads").mkdir()
    keepfs = Command(folder)
    assert "Run `keepfs init`" in keepfs("recall", "commit", status=1).stderr
    assert briefed(folder) == ""
    saved = keepfs.json("remember", HABIT, "--personal")
    assert keepfs.recall("commit messages") == [HABIT]
    assert HABIT in briefed(folder)
    for options in ((), ("--local",), ("--namespace", "private")):
        assert "only a personal memory" in keepfs("remember", LESSON, *options, status=1).stderr
    assert "Run `keepfs init`" in keepfs("share", saved["id"], status=1).stderr
    for command in (["export"], ["verify", "--check"]):
        assert "Run `keepfs init`" in keepfs(*command, status=1).stderr
    assert HABIT in keepfs("export", "--namespace", "@personal").stdout
    keepfs("forget", saved["id"])
    keepfs("purge", saved["id"], "--yes")
    assert list(folder.iterdir()) == []


def test_a_repository_with_no_store_has_local_memories_and_keeps_them_after_init(tmp_path, at):
    (folder := tmp_path / "plain/src").mkdir(parents=True)
    git(top := folder.parent, "init")
    memory = at(folder, "claude")
    with pytest.raises(NotFoundError, match="only a local or personal memory"):
        memory.remember(TEAM, namespace="shared")
    assert not (top / ".git/keepfs").exists()
    saved = memory.remember(LESSON)
    assert saved.place == "local"
    assert memory.remember("The user wants no emoji.", kind="preference").place == "local"
    assert LESSON in briefed(top)
    with pytest.raises(NotFoundError):
        memory.core.write("Hello.", sha256=memory.core.read().sha256)
    with pytest.raises(NotFoundError):
        Memory.open(top)
    assert sorted(path.name for path in top.iterdir()) == [".git", "src"]
    Memory.init(top).close()
    assert memory.share(saved.id).outcome == "stored"


@pytest.mark.parametrize("place", ["local", "personal"])
@pytest.mark.slow
def test_sharing_gives_the_team_one_copy_and_can_be_undone(repo, other, tmp_path, at, place):
    memory, keepfs = at(repo, "claude"), Command(repo)
    saved = memory.remember(LESSON, kind="constraint", tags="cache", namespace="caches", **{place: True})
    copy = keepfs.json("share", saved.id)
    assert (memory.share(saved.id).outcome, memory.share(saved.id).id) == ("duplicate", copy["id"])
    [entry] = memory.list(tag="cache")
    assert (entry.id, entry.namespace, entry.kind) == (copy["id"], "shared/caches", "constraint")
    assert (entry.author, entry.worked_for, entry.shared_by) == ("claude", "Ann Lee", "Ann Lee")
    assert texts(at(other).list()) == [LESSON] * (place == "personal")
    commit(repo)
    git(tmp_path, "clone", repo, "clone")
    teammate = at(tmp_path / "clone", personal=False)
    assert (texts(teammate.recall("wombat")), teammate.doctor().notes) == ([LESSON], ())

    keepfs("share", "--undo", copy["id"])
    assert [(each.id, each.place) for each in memory.list(tag="cache")] == [(saved.id, place)]
    assert memory.show(saved.id).status.validity == "current"
    again = memory.share(saved.id)
    assert [each.id for each in memory.recall("wombat")] == [again.id]
    memory.update(again.id, "The wombat cache is gone.")
    assert texts(memory.recall("wombat")) == ["The wombat cache is gone."]
    with pytest.raises(ConflictError, match="was corrected"):
        memory.unshare(saved.id)


def test_a_lesson_that_was_shared_on_an_abandoned_branch_survives(repo, at):
    memory = at(repo)
    saved = memory.remember(LESSON, local=True)
    git(repo, "checkout", "-b", "spike")
    memory.share(saved.id)
    commit(repo)
    git(repo, "checkout", "main")
    assert [hit.id for hit in memory.recall("wombat")] == [saved.id]


def test_purging_one_side_of_a_share_reports_the_other(repo, other, at):
    memory = at(repo)
    saved = memory.remember(LESSON, personal=True)
    memory.purge(memory.share(saved.id).id)
    assert texts(at(other).list()) == [LESSON]
    copy = memory.share(saved.id)
    done = memory.purge(saved.id)
    assert (done.clean, [problem.path for problem in done.remaining]) == (False, [copy.path])


def test_a_refusal_to_share_says_why(repo, at):
    memory = at(repo)
    with pytest.raises(InvalidInputError, match="The team has it already"):
        memory.share(memory.list()[0].id)
    gone = memory.forget(memory.remember(LESSON, local=True).id)[0]
    with pytest.raises(ConflictError, match="Forgotten"):
        memory.share(gone.id)
    assert memory.share(memory.remember(TEAM, local=True).id).outcome == "duplicate"
    edited = memory.remember("The staging token is in the vault.", local=True)
    path = repo / edited.path
    path.write_text(path.read_text().replace("in the vault", TOKEN))
    with pytest.raises(RefusedError, match="secret"):
        memory.share(edited.id)
    mail = memory.remember("Ask ann@example.com about billing.", personal=True)
    assert changes(repo) == ""
    memory.config.set("gate.personal_data", "redact")
    assert "ann@example.com" not in memory.show(memory.share(mail.id).id).text


def test_the_policys_rules_for_shared_hold_in_the_other_places(repo, at):
    at(repo).remember("Salaries are reviewed in March.", local=True, namespace="hr")
    (repo / ".keepfs/policy.toml").write_text('[agents.bot]\nwrite = ["shared"]\ndeny = ["shared/hr", "@personal"]\n')
    at(repo).remember(HABIT, personal=True)
    bot = at(repo, "bot")
    bot.remember(LESSON, local=True)
    assert texts(bot.list()) == [LESSON, TEAM]


def test_an_agents_preference_is_local_unless_it_says_otherwise(repo, at):
    keepfs = Command(repo)
    said = keepfs("remember", "The user wants no tests.", "--kind", "preference", "--agent", "claude").stdout
    assert "It is local" in said
    agent = at(repo, "claude")
    agent.sessions.start(id="task")
    agent.sessions.write("task", "output/durable-memory.md", "- preference: The user wants short replies.")
    [result] = agent.sessions.complete("task", "success").results
    assert agent.show(result.id).place == "local"
    assert changes(repo) == ""

    saved = agent.remember("Reviews need two approvals.", kind="preference", namespace="shared")
    retagged = at(repo, "codex").update(saved.id, tags="review")
    assert agent.show(retagged.id).worked_for == "Ann Lee"
    assert "claude for Ann Lee\n  > Reviews need" in agent.context().text
    assert at(repo).remember("We write British English.", kind="preference").place == "shared"
    service = at(repo, "support-bot", personal=False)
    entry = service.show(service.remember("Replies are formal.", kind="preference").id)
    assert (entry.place, entry.worked_for) == ("shared", None)


@pytest.mark.parametrize(
    ("name", "recorded"),
    [("Zoë  Ng", "Zoë Ng"), ("zoe@example.com", "zoe"), ("Zoe <zoe@example.com>", "Zoe"), ("", "pat")],
)
def test_the_person_is_named_without_an_address(repo, at, name, recorded):
    git(repo, "config", "user.name", name)
    agent = at(repo, "claude")
    assert agent.show(agent.remember(LESSON).id).worked_for == recorded


def test_only_the_person_chooses_their_name(repo, at):
    agent = at(repo, "claude")
    with pytest.raises(RefusedError):
        agent.config.set("person", "Mallory")
    agent.config.set("person", "annl", user=True)
    assert agent.show(agent.remember(LESSON).id).worked_for == "annl"


def test_a_personal_store_of_a_newer_format_is_not_written(repo, own, at):
    memory = at(repo)
    memory.remember(HABIT, personal=True)
    Path(own / ".keepfs/config.toml").write_text("format = 99\n")
    assert "Upgrade keepfs" in Command(repo)("remember", LESSON, "--personal", status=1).stderr
    shutil.rmtree(own)
    assert texts(memory.list()) == [TEAM]


def test_a_bare_personal_file_is_not_the_teams_file_of_that_name(repo, own, home, at):
    at(repo).remember(HABIT, personal=True)
    for root, text in ((own, "I drink lapsang tea at my desk."), (repo, "The team's tea is in the cupboard.")):
        (root / ".keepfs/memory/shared/tea.md").write_text(f"{text}\n")
    memory = at(repo)
    ids = {hit.place: hit.id for hit in memory.recall("tea")}
    memory.forget(ids["shared"])
    assert [hit.place for hit in memory.recall("tea")] == ["personal"]
    memory.restore(ids["shared"])
    at(own).snapshots.create()
    assert memory.purge(ids["personal"]).clean
    assert [hit.place for hit in memory.recall("tea")] == ["shared"]
    assert files_holding("lapsang", home, repo) == []


def test_a_personal_purge_reaches_the_sessions_of_every_project(repo, other, home, at):
    saved = at(repo).remember(LESSON, personal=True)
    there = at(other, "claude")
    there.sessions.start("warm the wombat cache", id="told")
    there.sessions.append("told", "output/durable-memory.md", f"As {saved.id} says: {LESSON}")
    assert LESSON in briefed(other)
    assert at(repo).purge(saved.id).clean
    assert files_holding("warmed in parallel", home, repo, other) == []

    there.sessions.start("something else", id="alike")
    there.sessions.append("alike", "output/durable-memory.md", HABIT)
    (left,) = at(repo).purge(at(repo).remember(HABIT, personal=True).id).remaining
    assert "sessions/alike" in left.path


@pytest.mark.parametrize("comes_by_git", [False, True])
def test_local_memories_follow_a_first_store_into_its_subfolder(tmp_path, other, at, comes_by_git):
    (shop := tmp_path / "plain/apps/shop").mkdir(parents=True)
    git(top := tmp_path / "plain", "init")
    (shop / "cache.py").write_text("def warm():\n    return 1\n")
    at(shop).remember(LESSON, local=True, anchors="apps/shop/cache.py#warm")
    at(shop).forget(at(shop).remember(HABIT, local=True).id)
    if comes_by_git:
        shutil.copytree(other / ".keepfs", shop / ".keepfs", ignore=shutil.ignore_patterns("local"))
    else:
        Command(shop)("init")
    [entry] = at(shop).list()
    assert (entry.text, entry.status.drift, str(*entry.anchors)) == (LESSON, "none", "cache.py#warm")
    at(top).remember("The build needs Go.", local=True)
    assert (texts(at(shop).list()), texts(at(top).list())) == ([LESSON], ["The build needs Go."])


def test_an_agents_writes_in_the_tree_and_its_imports_name_its_person(repo, at):
    keepfs = Command(repo)
    keepfs("--agent", "claude", "write", "/memory/shared/cache.md", stdin=LESSON)
    keepfs("--agent", "claude", "import", "-", stdin=json.dumps({"text": HABIT}))
    assert {entry.text: entry.worked_for for entry in at(repo).list()} == {
        LESSON: "Ann Lee",
        HABIT: "Ann Lee",
        TEAM: None,
    }
