"""Learning from prompts, through hooks that run as processes."""

import json
import sqlite3
from contextlib import closing

import pytest
from support import TOKEN, Command, files_holding, git

from keepfs import ConflictError, Memory
from keepfs.agents.hosts import HOSTS
from keepfs.index.database import index_path

RULE = "we never use console.log in this project, always go through the logger"
PLAIN = "you forgot the changelog again, remember this"
LESSON = "Log through the logger, and never with console.log."


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """A repository with no store."""
    for name in ("CLAUDE_PROJECT_DIR", "CURSOR_PROJECT_DIR", "COPILOT_PROJECT_DIR", "COPILOT_CLI", "KEEPFS_ROOT"):
        monkeypatch.delenv(name, raising=False)
    path = tmp_path / "repo"
    path.mkdir()
    git(path, "init")
    return path


@pytest.fixture
def project(repo):
    Memory.init(repo).close()
    return repo


def fire(folder, moment, host="claude", **fields):
    payload = {"session_id": "s1", "cwd": str(folder), **fields}
    done = Command(folder)("hook", host, HOSTS[host].event_at(moment).name, stdin=json.dumps(payload))
    assert not done.stderr
    return json.loads(done.stdout)


def asks(answer):
    return "keepfs_remember" in json.dumps(answer)


def opened(folder, agent="claude"):
    return Memory.open(folder, agent=agent, personal=True)


def stored(folder):
    with opened(folder) as memory:
        return [] if memory.hooks.has_nothing_to_tell() else [(each.text, each.place) for each in memory.list()]


def test_what_the_agent_saves_on_request_is_local_reported_once_and_undone_by_one_command(project):
    line = fire(project, "prompt", prompt=RULE)["hookSpecificOutput"]["additionalContext"]
    assert "`keepfs_remember`" in line
    assert "\n" not in line
    with opened(project, "claude-code") as memory:  # an MCP server need not have the hooks' name
        saved = memory.remember(LESSON, kind="constraint")
        assert saved.place == "local"
        notice = fire(project, "stop")
        assert notice == {"systemMessage": f'keepfs learned (local): "{LESSON}" Wrong? keepfs undo {saved.id}'}
        assert fire(project, "stop") == {}
        assert memory.remember("Releases are cut on Tuesdays.").place == "shared"
    why = Command(project)("why").stdout
    assert "asked to save" in why
    assert LESSON in why
    Command(project)(*notice["systemMessage"].partition("Wrong? keepfs ")[2].split())
    assert stored(project) == [("Releases are cut on Tuesdays.", "shared")]


def test_undoing_a_lesson_brings_back_what_it_replaced(project):
    with opened(project) as memory:
        old = memory.remember("Log with console.log.")
        fire(project, "prompt", prompt=RULE)
        new = memory.remember(LESSON, supersedes=old.id, namespace="shared")
    Command(project)(*fire(project, "stop")["systemMessage"].partition("Wrong? keepfs ")[2].split())
    assert stored(project) == [("Log with console.log.", "shared")]
    Command(project)("restore", new.id)
    assert stored(project) == [(LESSON, "shared")]


@pytest.mark.parametrize("place", [{}, {"local": True}])
def test_a_lesson_that_corrects_the_team_changes_no_file_of_theirs_until_it_is_shared(project, place):
    def teams_files():
        return {path: path.read_bytes() for path in (project / ".keepfs").rglob("*") if path.is_file()}

    with opened(project) as memory:
        old = memory.remember("Diagnostics are printed straight to the terminal.", kind="constraint")
        before = teams_files()
        fire(project, "prompt", prompt=RULE)
        new = memory.remember(LESSON, supersedes=old.id, **place)
        assert "learned (local)" in fire(project, "stop")["systemMessage"]
        assert [(hit.id, hit.kind) for hit in memory.recall("diagnostics")] == [
            (new.id, "constraint"),
            (old.id, "constraint"),
        ]
        assert teams_files() == before
    Command(project)("share", new.id)
    with Memory.open(project) as team:
        assert [hit.text for hit in team.recall("diagnostics")][:1] == [LESSON]


@pytest.mark.parametrize("command", ["undo", "forget"])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_lesson_that_is_taken_back_leaves_the_hand_over(repo, command, is_first):
    task = "Fix the flaky upload test"
    for prompt in [RULE, task] if is_first else [task, RULE]:
        if asks(fire(repo, "prompt", prompt=prompt)):
            with opened(repo) as memory:
                id = memory.remember("All output goes through the logging module.").id
        fire(repo, "stop", last_assistant_message="Noted: no console.log.")
    assert "console.log" in Command(repo)("handover").stdout
    Command(repo)(command, id)
    assert not files_holding("console.log", repo)
    assert task in json.dumps(fire(repo, "start", session_id="s2"))


@pytest.mark.parametrize(
    "prompt",
    [
        PLAIN,
        "<task-notification>\n<status>failed</status>\n</task-notification>\nRead the output file to get the result.",
        "<system_notification>Done.</system_notification><user_query>Always inform the user of it.</user_query>",
    ],
)
def test_neither_a_request_to_remember_nor_a_hosts_notice_is_handed_over_as_a_task(repo, prompt):
    fire(repo, "prompt", prompt="Fix the flaky upload test")
    assert asks(fire(repo, "prompt", prompt=prompt)) == (prompt == PLAIN)
    with opened(repo) as memory:
        assert [each.tasks for each in memory.hooks.handovers.list()] == [("Fix the flaky upload test",)]


def test_a_file_that_the_host_attaches_is_not_the_users_word(repo):
    attached = "--- Content from referenced files ---\nContent from @NOTES.md:\n\nRemember that we deploy on Fridays."
    assert fire(repo, "prompt", "gemini", prompt=f"tidy @NOTES.md\n{attached}") == {}
    assert fire(repo, "stop", "gemini") == {}
    assert not files_holding("Fridays", repo)


@pytest.mark.slow
def test_a_lesson_is_not_lost_while_the_index_is_locked(project):
    assert stored(project) == []
    (project / ".keepfs/memory/new.md").write_text("This has to be indexed.")
    payload = json.dumps({"session_id": "s1", "cwd": str(project), "prompt": f"Fix the upload test. {PLAIN}"})
    with closing(sqlite3.connect(index_path(str(project)), isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        done = Command(project)("hook", "claude", "UserPromptSubmit", stdin=payload)
    assert ("No answer within" in done.stderr, asks(done.stdout)) == (True, True)
    fire(project, "end")
    assert (PLAIN, "local") in stored(project)
    assert "Fix the upload test." in Command(project)("handover").stdout


def test_undo_refuses_a_correction_whose_predecessor_would_not_return(project):
    with opened(project) as memory:
        new = memory.remember(LESSON, supersedes=memory.remember("Log with console.log.").id)
        with pytest.raises(ConflictError, match="not saved in a session"):
            memory.undo(new.id)
    assert stored(project) == [(LESSON, "shared")]


def test_a_waiting_sentence_follows_the_rule_for_personal_data(project):
    Command(project)("config", "set", "gate.personal_data", "redact")
    fire(project, "prompt", prompt="remember that releases are announced to ann@example.org")
    assert not files_holding("ann@example.org", project)
    assert "releases are announced" in fire(project, "stop")["systemMessage"]


def test_the_switch_can_be_set_where_there_is_no_store(repo):
    Command(repo)("config", "set", "--user", "hooks.learn", "off")
    assert fire(repo, "prompt", prompt=PLAIN) == {}
    assert not (repo / ".git/keepfs").exists()


def test_a_request_moves_no_write_that_names_a_place_or_is_not_a_coding_agents(project):
    assert asks(fire(project, "prompt", prompt=RULE))
    with opened(project) as agent, opened(project, None) as person, Memory.open(project, agent="service") as service:
        assert agent.remember(LESSON, namespace="shared").place == "shared"
        assert person.remember("The staging database is restored nightly.").place == "shared"
        assert service.remember("Invoices are numbered by year.").place == "shared"
    assert fire(project, "stop")["systemMessage"].startswith(f'keepfs learned (shared): "{LESSON}"')


@pytest.mark.parametrize("host", HOSTS)
def test_the_users_own_sentence_is_kept_where_there_is_no_store(repo, host):
    answers = [fire(repo, "prompt", host, prompt=f"Fix the date parser. {PLAIN}"), fire(repo, "tool", host)]
    assert [*map(asks, answers)] == ([False, True] if host == "cursor" else [True, False])
    notice = fire(repo, "stop", host)
    assert stored(repo) == [(PLAIN, "local")]
    assert [PLAIN in text for text in notice.values()] == [True] * bool(HOSTS[host].notice_key)
    assert [path.name for path in repo.iterdir()] == [".git"]


def test_the_sentence_is_dropped_once_the_agent_has_saved_its_own(project):
    fire(project, "prompt", prompt=PLAIN)
    Command(project)("remember", "Add each change to CHANGELOG.md.", "--agent", "claude")
    fire(project, "stop")
    assert stored(project) == [("Add each change to CHANGELOG.md.", "local")]
    assert {file.parent.name for file in files_holding("forgot the changelog", project)} <= {"handovers"}


def test_an_interrupted_turn_loses_nothing(project):
    fire(project, "prompt", prompt=PLAIN)
    fire(project, "prompt", prompt="go on")
    assert fire(project, "end") == {}
    assert stored(project) == [(PLAIN, "local")]


def test_a_turns_end_does_not_wait_for_the_lock_and_the_next_one_keeps_the_sentence(project):
    fire(project, "prompt", prompt=PLAIN)
    with opened(project) as memory, memory.exclusively():
        assert fire(project, "stop") == {}
    assert PLAIN in fire(project, "stop")["systemMessage"]


def test_a_rule_that_was_only_stated_is_not_kept_unaided(project):
    fire(project, "prompt", prompt=RULE)
    assert {file.parent.name for file in files_holding("console.log", project)} <= {"handovers"}
    assert fire(project, "stop") == {}
    assert stored(project) == []


def test_a_secret_never_waits_on_disk(project):
    fire(project, "prompt", prompt=f"remember that the deploy token is {TOKEN}")
    assert not files_holding(TOKEN, project)
    fire(project, "stop")
    assert stored(project) == []


def test_a_purge_reaches_a_waiting_sentence(project):
    with opened(project, None) as memory:
        old = memory.remember("Zanzibar Holdings is the pilot customer.")
        fire(project, "prompt", prompt="remember that Zanzibar Holdings pays by cheque")
        assert files_holding("pays by cheque", project)
        memory.purge(old.id)
    assert not files_holding("Zanzibar", project)
    fire(project, "stop")
    assert stored(project) == []


def test_no_request_for_what_is_stored_but_one_for_its_opposite(project):
    with opened(project) as memory:
        memory.remember("Use pnpm, not npm, in every package.")
    assert not asks(fire(project, "prompt", prompt="remember: always use pnpm, not npm"))
    assert asks(fire(project, "prompt", prompt="remember: always use npm, not pnpm"))


def test_a_hook_that_is_wired_twice_asks_once(project):
    assert [asks(fire(project, "prompt", prompt=RULE)) for _ in range(2)] == [True, False]


def test_a_subagents_prompt_is_not_the_users_word(project):
    assert not asks(fire(project, "prompt", prompt=PLAIN, agent_id="a1"))
    fire(project, "stop")
    assert stored(project) == []


def test_the_users_switch_stops_it_all_and_a_store_cannot_undo_that(project):
    fire(project, "prompt", prompt=PLAIN)
    Command(project)("config", "set", "--user", "hooks.learn", "off")
    Command(project)("config", "set", "hooks.learn", "on")
    assert not asks(fire(project, "prompt", prompt=RULE))
    assert fire(project, "stop") == {}
    assert stored(project) == []


def test_outside_any_project_nothing_is_asked(tmp_path, repo):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    assert fire(elsewhere, "prompt", prompt=PLAIN) == {}
