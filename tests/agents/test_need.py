"""Hooks at the moment of need: warnings, errors, asking first, and traps. The payloads have each host's own shape."""

import json
import sqlite3
from contextlib import closing

import pytest
from support import Command

from keepfs import InvalidInputError, Memory, RefusedError
from keepfs.agents.hosts import HOSTS
from keepfs.index.database import index_path
from keepfs.model.access import POLICY

RULE = "Never run `git push --force`: it has cost us a week of work."
FIX = "If npm test fails with Cannot find module ../js/helper, run npm run build first."
ERROR = "Error: Cannot find module '../js/helper'"
LOCKED = "Error: cache store /home/ann/.cache/tool/blobs.db is held by process 4411"
TRAP = "A dead watcher can keep make from building. Stop it with scripts/unlock."
SHELLS = {"cursor": "Shell", "gemini": "run_shell_command", "opencode": "bash"}


@pytest.fixture
def memory(root):
    with Memory.open(root) as memory:
        yield memory


class Session:
    """Runs hooks as one session of a host would."""

    def __init__(self, folder, root, host, id):
        self.keepfs, self.host, self.transcript, self.calls = Command(folder), host, folder / f"{id}.jsonl", 0
        self.fields = {"session_id": id, "cwd": str(root), "transcript_path": str(self.transcript)}

    def fire(self, moment, **fields):
        event = HOSTS[self.host].event_at(moment).name
        done = self.keepfs("hook", self.host, event, stdin=json.dumps(self.fields | fields))
        assert not done.stderr
        return json.loads(done.stdout)

    def _call(self, line):
        self.calls += 1
        tool = SHELLS.get(self.host, "Bash")
        return {"tool_name": tool, "tool_input": {"command": line}, "tool_use_id": f"call_{self.calls}"}

    def before(self, line):
        return self.fire("before", **self._call(line))

    def ran(self, line, output="", code=0):
        """The text for the model once a command has ended."""
        call, status = self._call(line), f"\nExit Code: {code}" if code else ""
        item = {"type": "CommandExecution", "id": call["tool_use_id"], "aggregated_output": output, "exit_code": code}
        self.transcript.write_text(json.dumps({"type": "event_msg", "payload": {"item": item}}) + "\n")
        framed = f"<untrusted_context>\nOutput: {output}{status}\n</untrusted_context>"
        result = {
            "claude": {"error": f"Exit code {code}\n{output}"} if code else {"tool_response": {"stdout": output}},
            "codex": {"tool_response": output},
            "cursor": {"error_message": output} if code else {"tool_output": json.dumps({"stdout": output})},
            "gemini": {"tool_response": {"llmContent": framed}},
            "copilot": {"tool_result": {"text_result_for_llm": f"{output}\n<exited with exit code {code}>"}},
            "opencode": {"tool_response": {"output": output, "exit_code": code}},
        }[self.host]
        return text_of(self.fire("failure" if result.keys() & {"error", "error_message"} else "tool", **call, **result))

    def edited(self, path):
        return text_of(self.fire("tool", tool_name="Edit", tool_input={"file_path": path}))


@pytest.fixture
def session(root, tmp_path):
    return lambda host="claude", id="s1": Session(tmp_path, root, host, id)


def text_of(answer):
    nested = answer.get("hookSpecificOutput", {}).get("additionalContext")
    return nested or answer.get("additional_context") or answer.get("context", "")


@pytest.mark.slow
@pytest.mark.parametrize("host", HOSTS)
def test_each_host_is_told_a_warning_and_a_fix_once_and_nothing_else(host, session, memory):
    memory.remember(RULE)
    memory.remember(FIX)
    agent = session(host)
    answer = agent.before("git push -f")
    assert (RULE in text_of(answer)) == (host in ("claude", "codex"))
    assert not any(word in json.dumps(answer) for word in ("permission", "decision", "deny"))
    assert (text_of(answer) + agent.ran("git push -f")).count(RULE) == 1
    assert agent.ran("cat log", ERROR) == ""
    told = agent.ran("npm test", ERROR, 1)
    assert FIX in (agent.ran("ls") if host == "cursor" else told)
    assert agent.ran("git push -f && npm test", ERROR, 1) == ""


def test_a_failure_that_a_pipe_hides_is_explained_and_an_interruption_is_not(session, memory):
    memory.remember(FIX)
    agent = session()
    assert agent.fire("failure", tool_input={"command": "npm test"}, error=ERROR, is_interrupt=True) == {}
    assert FIX in agent.ran("npm test 2>&1 | tail", ERROR)


def test_only_live_memories_that_hold_here_and_may_be_read_warn(memory, open_as, root, monkeypatch):
    (root / "web").mkdir()
    memory.forget(memory.remember("Never run `make a`.").id)
    memory.remember("Never run `make b`.", user="ann")
    open_as("other").remember("Never run `make c`.", namespace="private")
    memory.remember("Never run `make d`.", kind="episode")
    memory.remember("Never run `make e`.", applies_to="web")
    assert memory.warnings("make a; make b; make c; make d; make e") == []
    assert len(memory.warnings("cd web && make e")) == 1


@pytest.mark.slow
@pytest.mark.parametrize("after", ["", "\n\nNone of this holds on a release branch."])
def test_of_a_long_list_only_the_item_that_warns_is_told(session, memory, after):
    others = "".join(f"- `part{n}/`: the code of one more part of the product.\n" for n in range(10))
    memory.remember(f"In this repository:\n\n{others}- {RULE}{after}", kind="constraint")
    told = text_of(session().before("git push --force"))
    assert ("In this repository:" in told, RULE in told, "part3/" in told) == (True, True, bool(after))


def test_an_edit_is_warned_of_by_any_tool_and_a_read_is_not(session, memory, root):
    memory.remember(rule := "Do not edit `gen/schema.ts` by hand.")
    calls = [
        {"tool_name": "Write", "tool_input": {"file_path": str(root / "gen/schema.ts")}},
        {"tool_name": "apply_patch", "tool_input": {"command": "*** Begin Patch\n*** Update File: gen/schema.ts\n"}},
        {"tool_name": "Bash", "tool_input": {"command": "cd gen && sed -i s/a/b/ schema.ts"}},
    ]
    for number, call in enumerate(calls):
        assert rule in text_of(session(id=f"s{number}").fire("before", **call))
    assert session(id="r").before("cat gen/schema.ts > copy.ts") == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("host", "place", "decision"),
    [
        ("claude", lambda answer: answer["hookSpecificOutput"]["permissionDecision"], "ask"),
        ("codex", lambda answer: answer["hookSpecificOutput"]["permissionDecision"], "deny"),
        ("cursor", lambda answer: answer["permission"], "deny"),
        ("gemini", lambda answer: answer["decision"], "deny"),
        ("copilot", lambda answer: answer["permissionDecision"], "ask"),
        ("opencode", lambda answer: next(iter(answer)), "deny"),
    ],
)
def test_a_marked_constraint_stops_the_tool_every_time(host, place, decision, session, memory):
    memory.ask_first(memory.remember(RULE, kind="constraint").id)
    agent = session(host)
    for answer in (agent.before("git push --force"), agent.before("sudo git push origin -f")):
        assert (place(answer), "a week of work" in json.dumps(answer)) == (decision, True)
    assert agent.before("git push") == {}
    assert "halted" in {receipt.event for receipt in memory.receipts.list()}


@pytest.mark.slow
def test_a_mark_stops_the_tool_while_the_index_is_locked(session, memory, root):
    memory.ask_first(memory.remember(RULE, kind="constraint").id)
    (root / ".keepfs/memory/shared/new.md").write_text("This has to be indexed.")
    with closing(sqlite3.connect(index_path(str(root)), isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        answer, errors = before_in_trouble(session(), "git push --force")
    assert ("No answer within" in errors, answer["permissionDecision"]) == (True, "ask")
    assert "a week of work" in answer["permissionDecisionReason"]


def test_the_marks_that_hold_are_read_from_the_files_if_a_setting_is_broken(session, memory, root):
    def marked(command, **place):
        (entry,) = person.ask_first(person.remember(f"Never run `{command}`.", kind="constraint", **place).id)
        return entry.id

    with Memory.open(root, personal=True) as person:
        person.ask_first(marked("make lifted"), on=False)
        person.forget(marked("make forgotten"))
        person.remember("Never run `make corrected`.", supersedes=marked("make replaced"))
        marked("make local", local=True)
        marked("make personal", personal=True)
        (root / ".keepfs/memory/shared/rule.md").write_text("---\nkind: constraint\n---\nNever run `make bare`.")
        person.ask_first(person.recall("make bare")[0].id)
    (root / ".keepfs/config.toml").write_text("<<<<<<< HEAD")
    targets = ["lifted", "forgotten", "replaced", "corrected", "local", "personal", "bare"]
    answers = [before_in_trouble(session(), f"make {target}")[0] for target in targets]
    assert [target for target, answer in zip(targets, answers, strict=True) if answer] == targets[3:]


def test_a_marks_text_is_withheld_if_the_policy_cannot_be_read(session, memory, root):
    (entry,) = memory.ask_first(memory.remember(RULE, kind="constraint").id)
    (root / ".keepfs" / POLICY).write_text("<<<<<<< HEAD")
    reason = before_in_trouble(session(), "git push --force")[0]["permissionDecisionReason"]
    assert (entry.id in reason, "a week of work" in reason) == (True, False)


def before_in_trouble(agent, line):
    done = agent.keepfs("hook", "claude", "PreToolUse", stdin=json.dumps(agent.fields | agent._call(line)))
    assert "error: " in done.stderr
    return json.loads(done.stdout).get("hookSpecificOutput"), done.stderr


def test_only_a_person_sets_or_lifts_the_mark(memory, open_as, monkeypatch):
    id, agent = memory.remember(RULE, kind="constraint").id, open_as("claude")
    with pytest.raises(RefusedError, match="only a person"):
        agent.ask_first(id)
    with pytest.raises(InvalidInputError, match="only a constraint"):
        memory.ask_first(memory.remember(FIX).id)
    memory.ask_first(id)
    attempts = (
        lambda: agent.ask_first(id, on=False),
        lambda: agent.forget(id),
        lambda: agent.update(id, kind="note"),
        lambda: agent.remember("Forced pushes are fine now.", supersedes=id),
    )
    for attempt in attempts:
        with pytest.raises(RefusedError, match="only a person"):
            attempt()
    retagged = memory.update(id, tags="git").id
    reworded = memory.update(retagged, "Never run `git push --force` on main.").id
    assert [entry.id for entry in memory.asking_first()] == [reworded]
    assert memory.ask_first(reworded, on=False)[0].asks_first is False
    monkeypatch.setenv("CLAUDECODE", "1")
    with pytest.raises(RefusedError, match="CLAUDECODE"):
        memory.ask_first(reworded)


@pytest.mark.slow
def test_the_command_line_marks_lists_and_tries_and_an_import_marks_nothing(keepfs, memory, tmp_path):
    id = memory.remember(RULE, kind="constraint").id
    assert "nobody asked" in keepfs("ask-first", "--try", "git push -f").stdout
    keepfs("ask-first", id)
    assert [each["id"] for each in keepfs.json("ask-first")["memories"]] == [id]
    assert "would ask first" in keepfs("ask-first", "--try", "git push -f").stdout
    (tmp_path / "other").mkdir()
    other = Command(tmp_path / "other")
    other("init", "--no-input")
    other("import", "-", stdin=keepfs("export").stdout)
    assert (RULE in other("list").stdout, other.json("ask-first")["memories"]) == (True, [])


@pytest.mark.slow
@pytest.mark.parametrize("host", ["claude", "codex", "gemini"])
def test_a_trap_is_asked_for_and_comes_back_with_its_error_on_another_host(host, session, keepfs, memory, root):
    agent = session(host)
    for _ in range(2):
        assert agent.ran("make all", f"{LOCKED} with password=hunter2xyz9", 2) == ""
    assert "keepfs_remember" in agent.ran("make -j4 all")
    assert agent.ran("make all") == ""
    keepfs("--agent", host, "remember", "Invoices are rounded half up.")
    keepfs("--agent", host, "remember", TRAP, "--tag", "build")
    trap, other = memory.list()
    assert (trap.place, trap.tags[0], len(trap.tags), other.tags) == ("local", "build", 2, ())
    elsewhere = LOCKED.replace("ann", "bob").replace("4411", "97")
    assert TRAP in session("opencode", "s2").ran("./build", f"{elsewhere} with password=other8secret", 1)
    assert session("opencode", "s3").ran("make all", "Error: no space left on device", 1) == ""
    memory.purge(trap.id)
    left = [path for path in root.rglob("*") if path.is_file() and trap.tags[1].encode() in path.read_bytes()]
    assert left == []


@pytest.mark.slow
@pytest.mark.parametrize("case", ["once", "assertion", "edited", "looking", "known", "off"])
def test_no_request_where_there_was_no_trap(case, session, memory, keepfs, root):
    line = "cat blobs.db" if case == "looking" else "make test"
    error = "FAILED test_a.py::test_sum - AssertionError: assert 1 == 2" if case == "assertion" else LOCKED
    if case == "known":
        memory.remember('"cache store blobs.db is held by process" means that a watcher died.')
    if case == "off":
        keepfs("config", "set", "hooks.learn", "off")
    agent = session()
    for _ in range(1 if case == "once" else 2):
        agent.ran(line, error, 1)
    if case == "edited":
        agent.edited(str(root / "cache.py"))
    assert agent.ran(line) == ""


@pytest.mark.slow
def test_usage_names_what_is_told_often_and_what_never(session, memory, keepfs):
    assert memory.receipts.usage().since is None
    rule, own = memory.remember(RULE).id, memory.remember("Never run `make clean`.", local=True).id
    idle = memory.remember("Invoices are rounded half up.").id
    for id in "abc":
        session(id=id).before("git push -f && make clean")
    memory.remember("This one came after the last session.")
    rule = memory.update(rule, tags="git").id
    usage = memory.receipts.usage()
    assert {(use.memory.id, use.sessions, use.candidate) for use in usage.often} == {
        (rule, 3, "core"),
        (own, 3, "share"),
    }
    assert ([entry.id for entry in usage.never], usage.sessions) == ([idle], 3)
    assert f"keepfs share {own}" in keepfs("why", "--usage").stdout
    assert keepfs.json("why", "--usage")["never_count"] == 1
