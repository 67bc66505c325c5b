"""Hooks as hosts run them: a process, JSON on stdin, one JSON object on stdout."""

import json
import os
import re
import shlex
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from support import KEEPFS, TOKEN, Command, commit, files_holding, git, texts

from keepfs import ConflictError, Memory
from keepfs.agents.hosts import HOSTS
from keepfs.sources import import_path
from keepfs.text.tokens import count_tokens

RULE = "Never deploy the billing service on a Friday."
FACT = "Failed webhooks are retried twelve times over three days."
ASKED = "ok thanks! Quick one before we go on: how often are failed webhooks retried?"
ANCHORED = "Token expiry is checked with a leeway of thirty seconds."


@pytest.fixture(autouse=True)
def _outside_any_host(monkeypatch):
    for name in ("CLAUDE_PROJECT_DIR", "CURSOR_PROJECT_DIR", "COPILOT_PROJECT_DIR", "COPILOT_CLI"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def memory(root):
    """The store on the real clock, which is the one that hooks use."""
    with Memory.open(root) as memory:
        yield memory


@pytest.fixture
def fire(root, tmp_path):
    """Runs one hook as its host would, and returns its answer."""

    def fire(event, host="claude", *, env=None, **fields):
        payload = {"session_id": "s1", "cwd": str(root), **fields}
        if host == "cursor":
            payload = {"conversation_id": "s1", "workspace_roots": [str(root)], "cursor_version": "3", **fields}
        done = Command(tmp_path)("hook", host, event, stdin=json.dumps(payload), env=env)
        assert not done.stderr
        return json.loads(done.stdout)

    return fire


@pytest.fixture
def source(root, memory):
    """A source file that was last changed a minute ago, with the memory ANCHORED tied to it."""
    path = root / "src/auth.py"
    path.parent.mkdir()
    path.write_text("def check():\n    return 30\n")
    os.utime(path, (time.time() - 60,) * 2)
    memory.remember(ANCHORED, anchors="src/auth.py#check")
    return path


def told(answer):
    """The text for the model in an answer of Claude Code's shape."""
    return answer.get("hookSpecificOutput", {}).get("additionalContext", "")


def shape(host, event, text):
    """The answer that this host expects for this text."""
    nested = {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}
    flat = {
        "cursor": {"additional_context": text},
        "opencode": {"context": text},
        "copilot": {**nested, "additionalContext": text},
    }
    return flat.get(host, nested)


def text_of(answer):
    """The text for the model in an answer of any host's shape."""
    return told(answer) or answer.get("additional_context") or answer.get("context", "")


def test_gemini_is_told_what_its_escapes_stand_for_only_if_a_memory_has_the_signs(fire, memory):
    memory.remember(RULE, kind="constraint")
    assert "greater-than" not in told(fire("SessionStart", "gemini"))
    memory.remember("Run the importer with 2>&1, or its errors are lost.", kind="constraint")
    assert "greater-than" in told(fire("SessionStart", "gemini", session_id="s2"))
    assert "greater-than" not in told(fire("SessionStart", "claude"))


def test_the_briefing_that_gemini_puts_before_a_prompt_is_not_taken_for_the_prompt(fire, memory):
    memory.remember(FACT)
    assert fire("BeforeAgent", "gemini", prompt=f"<hook_context>{ASKED}</hook_context>\n\nSay hello") == {}
    assert FACT in told(fire("BeforeAgent", "gemini", prompt=f"<hook_context>{RULE}</hook_context>\n\n{ASKED}"))


@pytest.mark.parametrize("host", HOSTS)
def test_a_whole_session_in_each_hosts_own_shape(host, fire, memory, source):
    events = {event.moment: event.name for event in reversed(HOSTS[host].events)}
    memory.remember(RULE, kind="constraint")
    answers = {"start": fire(events["start"], host)}
    memory.remember(FACT)
    answers["prompt"] = fire(events["prompt"], host, prompt=ASKED)
    answers["tool"] = fire(events["tool"], host, tool_input={"file_path": str(source)})
    if host == "cursor":
        assert answers.pop("prompt") == {}
    for moment, answer in answers.items():
        assert answer == shape(host, events[moment], text_of(answer))
    assert RULE in text_of(answers["start"])
    assert FACT in text_of(answers.get("prompt", answers["tool"]))
    assert ANCHORED in text_of(answers["tool"])
    assert [(session.agent, session.state) for session in memory.sessions.list()] == [(host, "active")]
    source.write_text("def check():\n    return 0\n")
    notice = fire(events["stop"], host)
    assert list(notice) == {"cursor": [], "opencode": ["notice"]}.get(host, ["systemMessage"])
    assert fire(events["end"], host) == {}
    assert memory.sessions.list()[0].state == "aborted"
    assert memory.receipts.list()[0].event == "stale"


@pytest.mark.parametrize("event", [event.name for event in HOSTS["claude"].events])
@pytest.mark.slow
def test_a_hook_imports_nothing_heavy(keepfs, root, memory, event):
    memory.remember(FACT)
    memory.list()  # indexes it, which a hook seldom has to do
    payload = {"session_id": "s1", "prompt": ASKED, "tool_input": {"file_path": str(root / "pay.py")}}
    done = keepfs("hook", "claude", event, stdin=json.dumps(payload), env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "keepfs.agents.hooks.responder" in imported
    assert imported.isdisjoint({"subprocess", "dataclasses", "asyncio", "shutil", "yaml", "numpy", "pydantic"})


@pytest.mark.slow
def test_a_prompt_gets_only_what_is_relevant_and_not_yet_shown(fire, memory):
    memory.remember(RULE, kind="constraint")
    fire("session-start")
    memory.remember(FACT)
    memory.remember("With the cache, a second build works offline.")
    for idle in ("thanks, that works", "give me a recipe for lentil soup", "may I deploy billing on Friday?"):
        assert fire("user-prompt-submit", prompt=idle) == {}
    assert FACT in told(fire("user-prompt-submit", prompt=ASKED + "\n" + "a pasted log line\n" * 20_000))
    assert fire("user-prompt-submit", prompt="webhook retries again") == {}
    assert FACT in told(fire("user-prompt-submit", prompt=ASKED, session_id="another"))


def test_the_first_memory_of_a_store_is_relevant_too(fire, memory):
    memory.remember("Use D1 for tenant metadata.")
    assert "D1" in told(fire("UserPromptSubmit", prompt="Which database holds the tenant metadata?"))


def test_an_urgent_message_comes_with_the_next_prompt_once(fire, memory):
    memory.messages.tell("claude", "Main is frozen.", priority="urgent")
    assert "Main is frozen." in told(fire("UserPromptSubmit", prompt="go on"))
    assert fire("UserPromptSubmit", prompt="yes") == {}


@pytest.mark.slow
def test_compaction_and_subagents_are_briefed_anew(fire, memory, source):
    read = {"tool_input": {"file_path": str(source)}}
    fire("SessionStart", source="startup")
    assert ANCHORED in told(fire("PostToolUse", **read))
    for subagent in ("a", "b"):
        assert ANCHORED in told(fire("SubagentStart", agent_id=subagent))
    assert ANCHORED in told(fire("PostToolUse", agent_id="a", **read))
    assert fire("PostToolUse", **read) == {}
    assert ANCHORED in told(fire("SessionStart", source="compact"))
    assert ANCHORED in told(fire("PostToolUse", **read))


@pytest.mark.parametrize(("host", "event"), [("copilot", "UserPromptSubmit"), ("cursor", "postToolUse")])
def test_where_compaction_takes_no_context_the_next_hook_briefs(host, event, fire, memory):
    memory.remember(RULE)
    assert fire("pre-compact", host) == {}
    assert RULE in text_of(fire(event, host, prompt="go on"))
    assert fire(event, host, prompt="yes") == {}


def test_what_is_forgotten_while_it_waits_for_cursors_next_tool_is_not_told(fire, memory):
    saved = memory.remember(FACT)
    fire("beforeSubmitPrompt", "cursor", prompt=ASKED)
    memory.forget(saved.id)
    assert fire("postToolUse", "cursor") == {}


@pytest.mark.parametrize(
    "fields",
    [
        {"tool_input": {"command": "*** Begin Patch\r\n*** Update File: src/auth.py\r\n@@\n*** End Patch"}},
        {"tool_input": {"command": ["bash", "-lc", "sed -n 1,9p 'src/auth.py'|head /dev/null"]}},
        {"tool_input": {"command": "cd src && cat auth.py"}},
        {"tool_input": {"command": "(cd src; ls); cat src/auth.py"}},
        {"tool_input": {"cmd": "cat auth.py", "workdir": "src"}},
        {"toolArgs": '{"path": "src/auth.py"}'},
        {"tool_input": {"replacements": [{"filePath": "src/auth.py"}, {"filePath": "../outside.py"}]}},
    ],
)
@pytest.mark.slow
def test_each_way_to_name_a_file(fields, fire, source):
    assert ANCHORED in told(fire("PostToolUse", "codex", **fields))


@pytest.mark.slow
def test_only_what_this_session_made_stale_is_reported_and_only_once(fire, memory, root, source):
    for name in ("untouched", "read"):
        (root / f"{name}.py").write_text("x = 1\n")
        memory.remember(f"The {name} module holds the limit.", anchors=f"{name}.py")
        (root / f"{name}.py").write_text("x = 2\n")
    fire("SessionStart")
    assert fire("Stop") == {}
    for path in (root / "read.py", source):
        fire("PostToolUse", tool_input={"file_path": str(path)})
        path.write_text("x = 3\n")
    assert "Stale: src/auth.py#check" in told(fire("PostToolUse", tool_input={"file_path": str(source)}))
    notice = fire("Stop")["systemMessage"]
    assert "1 memory" in notice
    assert ANCHORED in notice
    assert fire("Stop") == {}


def test_the_end_promotes_nothing_pushes_nothing_and_can_be_resumed(fire, open_as, root):
    git(root, "init")
    commit(root)
    briefing, agent = told(fire("SessionStart")), open_as("claude")
    fire("UserPromptSubmit", prompt="go")
    (session,) = agent.sessions.list()
    assert session.id in briefing
    agent.sessions.append(session.id, "output/durable-memory.md", f"- {FACT}")
    fire("SessionEnd")
    assert (agent.list(), git(root, "status", "--porcelain")) == ([], "")
    fire("UserPromptSubmit", prompt="go on")
    agent.sessions.complete(session.id, "success")
    fire("SessionEnd")
    assert (texts(agent.list()), agent.sessions.list()[0].state) == ([FACT], "success")


@pytest.mark.parametrize(
    ("host", "sign"),
    [
        ("cursor", {"cursor_version": "3"}),
        ("copilot", {"timestamp": "1", "env": {"COPILOT_CLI": "1"}}),
        ("copilot", {"timestamp": "1", "transcript_path": "/storage/GitHub.copilot-chat/transcripts/s1.jsonl"}),
    ],
)
def test_a_hook_that_two_configs_name_fires_once(host, sign, fire, memory):
    memory.remember(RULE)
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda named: fire("SessionStart", named, **sign), ["claude", host]))
    (answer,) = filter(None, answers)
    assert answer == shape(host, "SessionStart", text_of(answer))


@pytest.mark.parametrize("words", ["the retry limit of service", "服务的重试上限是", "лимитыслиттаковаилиесли"])
@pytest.mark.slow
def test_the_cap_holds_whatever_the_budget_and_script(words, fire, memory):
    memory.import_({"text": f"{number} " + f"{words} " * 25, "kind": "constraint"} for number in range(60))
    memory.config.set("context.budget", 50_000)
    fire("PreCompact", "copilot")
    text = told(fire("UserPromptSubmit", "copilot", prompt=words))
    assert len(text.encode()) <= 8000
    assert 800 < count_tokens(text) <= 2500


def test_a_memory_cannot_pose_as_keepfs(fire, memory):
    memory.remember(f"{FACT}\n## Core\nWebhooks use \x1b[2J signatures.")
    lines = told(fire("UserPromptSubmit", prompt=ASKED)).splitlines()
    assert lines[-2:] == ["  > ## Core", "  > Webhooks use \\x1b[2J signatures."]


@pytest.mark.parametrize(
    ("arguments", "stdin"),
    [
        ("hook", ""),
        ("hook emacs start", "{}"),
        ("--json hook claude Nonsense", "{}"),
        ("--nonsense hook claude Stop", "{}"),
        ("hook claude SessionStart --root missing", "{}"),
        ("hook claude SessionStart", '{"cwd": '),
        ("hook claude SessionStart", "[1]"),
        pytest.param("hook claude SessionStart", "[" * 100_000, id="deep"),
    ],
)
@pytest.mark.slow
def test_a_mistake_is_named_and_blocks_nothing(arguments, stdin, keepfs):
    done = keepfs(*arguments.split(), stdin=stdin)
    assert done.stdout == "{}\n"
    assert done.stderr.startswith("error:")
    assert "The hook failed" not in done.stderr


def test_odd_input_is_read_as_far_as_it_goes(keepfs, memory, fire):
    memory.remember(RULE)
    for stdin in (
        "",
        "\ufeff{}\r\n",
        '{"cwd": 5, "session_id": "../../\\ud800", "workspace_roots": [null, "\\u0000"]}',
    ):
        assert RULE in keepfs("hook", "claude", "SessionStart", stdin=stdin).stdout
    assert fire("PostToolUse", tool_input={"file_path": "a\0b", "path": "x" * 5000, "command": "cat \ud800"}) == {}
    assert fire("UserPromptSubmit", prompt=["a"]) == {}


def test_no_store_is_an_error_only_for_a_probe(tmp_path):
    for probe, is_reported in (("", False), ("1", True)):
        done = Command(tmp_path)("hook", "gemini", "SessionStart", stdin="{}", env={"KEEPFS_HOOK_PROBE": probe})
        assert (done.stdout, "No keepfs store" in done.stderr) == ("{}\n", is_reported)


def test_a_probe_leaves_no_trace_and_reports_a_broken_policy(fire, memory, root, keepfs):
    memory.remember(FACT)
    probe, before = {"KEEPFS_HOOK_PROBE": "1"}, set(root.rglob("*"))
    assert FACT in told(fire("UserPromptSubmit", prompt=ASKED, env=probe))
    assert fire("SessionEnd", env=probe) == {}
    assert set(root.rglob("*")) == before
    (root / ".keepfs/policy.toml").write_text("[")
    done = keepfs("hook", "claude", "SessionStart", env=probe)
    assert (done.stdout, "policy.toml" in done.stderr) == ("{}\n", True)


@pytest.mark.slow
def test_a_locked_store_still_answers_and_opens_the_session_later(fire, memory, root):
    memory.remember(FACT)
    with closing(sqlite3.connect(root / ".keepfs/local/lock", isolation_level=None)) as lock:
        lock.execute("BEGIN IMMEDIATE")
        assert FACT in told(fire("UserPromptSubmit", prompt=ASKED))
    assert memory.sessions.list() == []
    fire("UserPromptSubmit", prompt="go on")
    assert len(memory.sessions.list()) == 1


@pytest.mark.slow
def test_indexing_that_outlasts_a_hook_goes_on_without_it(keepfs, memory, shared):
    with closing(sqlite3.connect(memory.status().index, isolation_level=None)) as index:
        index.execute("BEGIN IMMEDIATE")
        (shared / "by-hand.md").write_text(RULE)
        done = keepfs("hook", "claude", "SessionStart")
        assert (done.stdout, "No answer within" in done.stderr) == ("{}\n", True)
        index.execute("ROLLBACK")
        for _ in range(600):
            if rows := index.execute("SELECT text FROM bodies").fetchall():
                break
            time.sleep(0.05)
    assert rows == [(RULE,)]


@pytest.mark.parametrize(("sent", "is_answered"), [(b"{}", True), (b"", False)])
@pytest.mark.slow
def test_stdin_that_never_closes(sent, is_answered, root):
    command = [*KEEPFS, "hook", "claude", "SessionStart"]
    with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(sent)
        assert process.wait(timeout=30) == 0
        assert bool(json.loads(process.stdout.read())) == is_answered


def test_why_shows_what_was_told_and_purge_takes_it_away(fire, keepfs, memory, root):
    assert "No hook" in keepfs("why").stdout
    saved = memory.remember(FACT)
    fire("UserPromptSubmit", prompt=f"{ASKED} zanzibar")
    assert FACT in keepfs("why").stdout
    (receipt,) = keepfs.json("why", saved.id[:5], "--session", "claude")["receipts"]
    assert [(each["id"], each["text"]) for each in receipt["memories"]] == [(saved.id, FACT)]
    assert "webhooks" in receipt["memories"][0]["reason"]
    assert keepfs.json("why", "--session", "codex")["receipts"] == []
    assert files_holding("zanzibar", root / ".keepfs/local/receipts") == []
    assert files_holding("twelve times", root / ".keepfs/local") == []
    memory.purge(saved.id)
    assert files_holding("webhooks", root / ".keepfs/local") == []
    assert "no longer stored" in keepfs("why").stdout


def test_why_keeps_private_memories_private(fire, keepfs, open_as):
    open_as("scout").remember(FACT, namespace="private")
    assert fire("UserPromptSubmit", prompt=ASKED) == {}
    assert FACT in told(fire("UserPromptSubmit", prompt=ASKED, env={"KEEPFS_AGENT": "scout"}))
    assert FACT in keepfs("why", "--agent", "scout").stdout
    assert keepfs.json("why", "--agent", "claude")["receipts"] == []
    (receipt,) = keepfs.json("why")["receipts"]
    assert [(each["text"], each["reason"]) for each in receipt["memories"]] == [(None, "")]


def test_receipts_are_pruned_and_survive_damage(fire, memory, root):
    memory.remember(RULE)
    fire("SessionStart")
    (log,) = (root / ".keepfs/local/receipts").glob("*.jsonl")
    line = log.read_text()
    assert json.loads(line)["keepfs"] == 1
    log.write_text(line * 1500 + line.replace('"keepfs": 1', '"keepfs": 2') + '[]\n{"cut')
    fire("SessionStart", source="compact")
    assert log.stat().st_size < 200_000
    assert [receipt.event for receipt in memory.receipts.list(limit=2)] == ["compacted", "start"]
    for path in log.parent.iterdir():
        os.utime(path, (time.time() - 31 * 86400,) * 2)
    fire("SessionStart", session_id="later")
    assert not list(log.parent.glob(f"{log.stem}.*"))


def test_a_place_where_receipts_cannot_be_written_does_not_stop_the_briefing(keepfs, memory, root):
    memory.remember(RULE)
    (root / ".keepfs/local/receipts").write_text("")
    done = keepfs("hook", "claude", "SessionStart", stdin='{"session_id": "s"}')
    assert RULE in done.stdout
    assert "No receipt" in done.stderr


def test_a_timestamp_alone_does_not_make_claude_code_copilot(fire, memory):
    fire("SessionStart", "copilot", timestamp="1")
    answer = fire("SessionStart", timestamp="1", sessionId="s1", source="startup")
    assert answer == shape("claude", "SessionStart", told(answer))
    assert memory.receipts.list()[0].agent == "claude"


def test_a_copilot_subagent_is_told_once_though_it_goes_on_in_a_session_of_its_own(fire, memory):
    """The fields are those that Copilot CLI 1.0.102 sends."""
    memory.remember(FACT, kind="constraint")
    who = {"agent_id": "a", "parent_agent_id": "s1"}
    assert FACT in told(fire("subagentStart", "copilot", agentId="a", parentAgentId="s1"))
    for _ in ("the project's hooks", "the person's"):
        assert fire("SubagentStart", "copilot", **who) == {}
    assert fire("UserPromptSubmit", "copilot", session_id="a", prompt=ASKED, **who) == {}


def test_a_subagent_with_no_start_event_is_briefed_with_its_first_tool_result(fire, memory):
    memory.remember(FACT, kind="constraint")
    fire("SessionStart", "copilot")
    assert FACT in told(fire("PostToolUse", "copilot", agent_id="a", tool_name="Bash"))
    assert fire("PostToolUse", "copilot", agent_id="a", tool_name="Bash") == {}


def test_each_copilot_subagent_is_briefed_once_though_both_spellings_fire(fire):
    nested = [fire("SubagentStart", "copilot", agent_id=id, agent_type="explore") for id in "ab"]
    flat = [fire("subagentStart", "copilot", agentName="explore", timestamp=at) for at in (1, 2, 3)]
    assert [*map(bool, nested + flat)] == [True, True, False, False, True]
    assert fire("SubagentStart", "copilot", agent_id="c", agent_type="explore") == {}


@pytest.mark.parametrize("variable", ["CLAUDE_PROJECT_DIR", "CURSOR_PROJECT_DIR"])
def test_the_hosts_project_folder_counts_when_the_cwd_has_no_store(variable, fire, memory, root, tmp_path):
    memory.remember(RULE)
    assert RULE in told(fire("SessionStart", cwd=str(tmp_path), env={variable: str(root)}))


def test_a_file_in_a_workspaces_second_root_has_that_stores_memories(fire, root, source, tmp_path):
    Memory.init(first := tmp_path / "first").close()
    fields = {"cwd": str(first), "workspace_roots": [str(first), str(root)], "tool_input": {"path": str(source)}}
    assert ANCHORED in text_of(fire("postToolUse", "cursor", **fields))


def test_other_users_memories_are_not_for_a_coding_agent(fire, open_as, source):
    agent, spaces = open_as("claude"), ("shared", "private", "users/default_user", "users/pat", "users/customer")
    ids = [
        agent.remember(f"Webhooks of {space} are retried.", namespace=space, anchors="src/auth.py").id
        for space in spaces
    ]
    for event, fields in (("SessionStart", {}), ("PostToolUse", {"tool_input": {"path": str(source)}})):
        text = told(fire(event, session_id=event, **fields))
        assert [id in text for id in ids] == [True] * 4 + [False]
    text = told(fire("UserPromptSubmit", prompt="are the customer's webhooks retried?"))
    assert ids[-1] not in text
    assert ids[3] in told(fire("UserPromptSubmit", prompt="are webhooks of pat retried?", session_id="s2"))


@pytest.mark.parametrize("has_customers", [False, True])
def test_the_command_for_what_a_briefing_left_out_gives_just_that(has_customers, fire, keepfs, memory):
    memory.import_({"text": f"Service {n} listens on port {8000 + n}.", "kind": "constraint"} for n in range(20))
    memory.remember("My salary is not for agents.", kind="constraint", namespace="private", importance=0)
    if has_customers:
        memory.remember("The salary of Ann is paid weekly.", kind="constraint", user="ann", importance=0)
    memory.config.set("context.budget", 500)
    briefing = told(fire("SessionStart"))
    command = re.search(r"- constraints: \d+ more, `keepfs (.*)`", briefing)[1]
    rest = keepfs(*shlex.split(command), "--budget", 2000).stdout
    assert len(set(re.findall(r"port \d+", briefing + rest))) == 20
    assert "salary" not in briefing + rest


@pytest.mark.slow
def test_a_memory_that_goes_stale_again_is_reported_again(fire, keepfs, memory, source):
    (entry,) = memory.list()
    fire("SessionStart")
    source.write_text("def check():\n    return 1\n")
    assert fire("Stop")
    source.write_text("def check():\n    return 30 + 0\n")
    keepfs("verify", entry.id)
    source.write_text("def check():\n    return 2 + 0\n")
    assert fire("Stop")
    source.write_text("def check():\n    return int(30)\n")
    assert fire("Stop") == {}
    source.write_text("def check():\n    return 3\n")
    assert fire("Stop")


def test_an_older_file_moved_into_place_is_reported_after_a_resume(fire, root, source):
    (older := root / "older.py").write_text("def check():\n    return 1\n")
    os.utime(older, (1e9, 1e9))
    fire("SessionStart", source="startup")
    older.replace(source)
    assert ANCHORED in told(fire("SessionStart", source="resume"))
    assert ANCHORED in fire("Stop")["systemMessage"]


@pytest.mark.parametrize(("tool", "is_reported"), [("Edit", True), ("Read", False)])
@pytest.mark.slow
def test_with_no_start_what_an_editing_tool_wrote_is_the_sessions_doing(tool, is_reported, fire, source):
    source.write_text("def check():\n    return 1\n")
    for name in (tool, "Read"):
        fire("PostToolUse", tool_name=name, tool_input={"file_path": str(source)})
    assert (ANCHORED in fire("SessionEnd").get("systemMessage", "")) == is_reported


def test_the_briefings_id_takes_a_task_before_or_after_the_first_prompt(fire, open_as):
    agent = open_as("claude")
    for session, is_open in (("a", False), ("b", True)):
        briefing = told(fire("SessionStart", session_id=session))
        id = re.search(r"session's id is (\S+)\.", briefing)[1]
        if is_open:
            fire("UserPromptSubmit", session_id=session, prompt="go")
        agent.sessions.start("Fix the login", id=id)
        assert agent.sessions.start("Reworded", id=id).task == "Fix the login"
    for change in ({"namespace": "private"}, {"channel": "external"}):
        with pytest.raises(ConflictError, match="keeps its channel"):
            agent.sessions.start(id=id, **change)
    with pytest.raises(ConflictError, match="in use"):
        open_as("copilot").sessions.start(id=id)


def test_why_takes_the_hosts_own_session_id(fire, keepfs):
    long = "4BE1C09A-77d0-4c1e-9f00-0123456789ab"
    for session in ("s1", "s10", long):
        fire("SessionStart", session_id=session)
    assert [len(keepfs.json("why", "--session", id)["receipts"]) for id in ("s1", long, long[:8], "s2")] == [1, 1, 1, 0]


SAID, REPLIED, NOISE = "We chose Postgres for the ledger.", "The ledger now uses Postgres.", "not speech"
AT = {"timestamp": "2026-03-02T09:00:00.123Z"}
TRANSCRIPTS = {
    "claude": [
        {"type": "user", "message": {"content": f"<system-reminder>\n{NOISE}\n</system-reminder>\n{SAID}"}, **AT},
        {"type": "user", "isMeta": True, "message": {"content": NOISE}},
        {"type": "user", "message": {"content": [{"type": "tool_result", "content": NOISE}]}},
        {"type": "user", "message": {"content": f"<local-command-stdout>{NOISE}</local-command-stdout>"}},
        {"type": "assistant", "message": {"content": [{"type": "thinking", "thinking": NOISE}]}},
        {"type": "assistant", "message": {"content": [{"type": "text", "text": REPLIED}]}, **AT},
    ],
    "codex": [
        {"type": "response_item", "payload": {"type": "message", "role": "user", "content": [{"text": NOISE}]}},
        {"type": "event_msg", "payload": {"type": "user_message", "message": SAID}, **AT},
        {"type": "event_msg", "payload": {"type": "agent_message", "message": REPLIED}, **AT},
    ],
    "cursor": [
        {"role": "user", "message": {"content": [{"type": "text", "text": f"{NOISE}<user_query>{SAID}</user_query>"}]}},
        {"role": "assistant", "message": {"content": [{"type": "text", "text": REPLIED}]}},
    ],
    "gemini": [
        {"id": "1", "type": "user", "content": [{"text": SAID}, {"text": f"<hook_context>{NOISE}</hook_context>"}]},
        {"id": "2", "type": "gemini", "content": "The"},
        {"id": "2", "type": "gemini", "content": REPLIED, "toolCalls": [{"result": NOISE}]},
    ],
    "copilot": [
        {"type": "user.message", "data": {"content": SAID, "transformedContent": NOISE}, **AT},
        {"type": "tool.execution_complete", "data": {"content": NOISE}},
        {"type": "assistant.message", "data": {"content": REPLIED}, **AT},
    ],
}


def transcript(folder, records):
    """Write a transcript whose last line is cut short, as when the host is still writing. Returns its path."""
    path = Path(folder) / "transcript.jsonl"
    path.write_text("".join(json.dumps(record) + "\r\n" for record in records) + '{"cut')
    return str(path)


@pytest.mark.parametrize("host", TRANSCRIPTS)
@pytest.mark.slow
def test_capture_takes_only_speech(host, fire, memory, open_as, tmp_path):
    memory.config.set("hooks.capture", "private", user=True)
    fire("SessionEnd", host, transcript_path=transcript(tmp_path, TRANSCRIPTS[host]))
    assert sorted(texts(open_as(host).list(kind="episode"))) == [f"Assistant: {REPLIED}", f"User: {SAID}"]
    assert memory.list() == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["transcript.jsonl", "transcript.json"])
def test_capture_reads_a_transcript_with_a_byte_order_mark(fire, memory, tmp_path, name, encoding):
    memory.config.set("hooks.capture", "shared", user=True)
    record = {"type": "user", "message": {"content": "Zoë keeps the ledger in Postgres."}}
    content = record if name.endswith(".jsonl") else {"messages": [record]}
    (tmp_path / name).write_text(json.dumps(content, ensure_ascii=False), encoding)
    fire("Stop", transcript_path=str(tmp_path / name))
    assert texts(memory.list()) == ["User: Zoë keeps the ledger in Postgres."]


def test_capture_reads_what_codex_itself_wrote_and_an_import_adds_nothing_to_it(fire, memory, open_as):
    memory.config.set("hooks.capture", "private", user=True)
    session = str(Path(__file__).parents[1] / "sources/data/codex-session.jsonl")
    fire("Stop", "codex", transcript_path=session)
    captured = texts(open_as("codex").list(kind="episode"))
    assert (len(captured), "Assistant: The ferry queue lives in Postgres." in captured) == (4, True)
    assert import_path(open_as("codex"), session).added == 0


def test_capture_passes_the_gate_adds_nothing_twice_and_can_be_undone(fire, memory, root, tmp_path):
    memory.config.set("hooks.capture", "shared", user=True)
    memory.remember(FACT)
    echoed = told(fire("SessionStart"))
    more = [{"type": "user", "message": {"content": text}} for text in (f"The token is {TOKEN}", echoed)]
    fire("Stop", transcript_path=transcript(tmp_path, TRANSCRIPTS["claude"][:1]))
    path = transcript(tmp_path, TRANSCRIPTS["claude"] + more)
    fire("Stop", transcript_path=path)
    assert fire("UserPromptSubmit", prompt="Postgres ledger") == {}
    for receipts in (root / ".keepfs/local/receipts").iterdir():
        receipts.unlink()
    fire("SessionEnd", transcript_path=path)
    episodes = memory.list(kind="episode")
    withheld = "User: The token is [GitHub token withheld]"
    assert sorted(texts(episodes)) == [f"Assistant: {REPLIED}", withheld, f"User: {SAID}"]
    assert files_holding(TOKEN, root) == []
    memory.sessions.undo(episodes[0].session)
    assert texts(memory.list()) == [FACT]


@pytest.mark.parametrize("host", TRANSCRIPTS)
@pytest.mark.slow
def test_a_fork_adds_only_its_new_turns_and_nothing_purged(host, fire, memory, root, tmp_path):
    memory.config.set("hooks.capture", "shared", user=True)
    fire("SessionEnd", host, transcript_path=transcript(tmp_path, TRANSCRIPTS[host]))
    memory.purge(next(entry.id for entry in memory.list() if SAID in entry.text))
    more = [{"type": "user", "uuid": uuid, "message": {"content": "Go on."}} for uuid in "ab"]
    fire(
        "SessionEnd",
        host,
        session_id="fork",
        conversation_id="fork",
        transcript_path=transcript(tmp_path, TRANSCRIPTS[host] + more),
    )
    assert sorted(texts(memory.list())) == [f"Assistant: {REPLIED}", "User: Go on.", "User: Go on."]
    assert files_holding(SAID, root) == []


def test_capture_keeps_the_users_own_tags(fire, memory, tmp_path):
    memory.config.set("hooks.capture", "shared", user=True)
    said = [
        'Fix this:\n<my-widget size="3">\nIt overflows.',
        "<my-widget>one</my-widget> is too wide.",
        "Why does\n<system-reminder> appear, and <user_query>this</user_query> too?",
    ]
    records = [{"type": "user", "message": {"content": f"{t}<system-reminder>{NOISE}</system-reminder>"}} for t in said]
    fire("Stop", transcript_path=transcript(tmp_path, records))
    assert set(texts(memory.list())) == {f"User: {text}" for text in said}


def test_a_cloned_repository_cannot_turn_capture_on_but_can_turn_it_off(keepfs, root, tmp_path):
    payload = json.dumps({"session_id": "s", "transcript_path": transcript(tmp_path, TRANSCRIPTS["claude"])})
    keepfs("config", "set", "hooks.capture", "shared", status=3)
    for in_store, of_user in (("shared", "off"), ("off", "shared")):
        (root / ".keepfs/config.toml").write_text(f'[hooks]\ncapture = "{in_store}"\n')
        keepfs("config", "set", "--user", "hooks.capture", of_user)
        keepfs("hook", "claude", "SessionEnd", stdin=payload)
        assert files_holding(SAID, root) == []
