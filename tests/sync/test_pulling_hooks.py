import json
import threading
import time

import pytest
from support import Command, texts


def briefing(memory, session, **options):
    payload = json.dumps({"session_id": session, "cwd": str(memory.root), "source": "startup"})
    done = Command(memory.root)("hook", "claude", "SessionStart", stdin=payload, **options)
    return json.loads(done.stdout)["hookSpecificOutput"]["additionalContext"], done.stderr


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
def test_a_hook_pulls_and_never_pushes(project, ann, bob, relay):
    ann.remember("We deploy from main only.", kind="constraint")
    ann.sync.push()
    bob.remember("A half-baked idea about queues.")
    briefing(bob, "one", env=project.env(url=relay.url))
    eventually(lambda: "We deploy from main only." in texts(bob.list()))
    for event in ("UserPromptSubmit", "Stop", "SessionEnd"):
        Command(bob.root)("hook", "claude", event, stdin='{"session_id": "one"}', env=project.env(url=relay.url))
    assert set(relay.routes) == {"changes"}


@pytest.mark.slow
def test_a_hook_briefs_the_same_when_the_server_is_down_or_slow(project, ann, bob, relay):
    bob.remember("Refunds need a second approver.", kind="constraint")
    ann.remember("We deploy from main only.")
    ann.sync.push()
    env, may_answer = project.env(url=relay.url), threading.Event()
    relay.cut("changes", after=False)
    down = briefing(bob, "one", env=env)
    relay.before = lambda _: may_answer.wait(60)
    slow = briefing(bob, "two", env=env)
    for text, warnings in (down, slow):
        assert ("second approver" in text, "main only" in text, warnings) == (True, False, "")
    may_answer.set()
    eventually(lambda: len(bob.list()) == 2)  # another process has finished the slow pull


def test_a_hook_with_no_server_loads_nothing_of_sync(project):
    with project.store("alone") as alone:
        imports = briefing(alone, "one", env={"PYTHONPROFILEIMPORTTIME": "1"})[1]
    assert "keepfs.memory.facade" in imports
    assert not [name for name in ("keepfs.sync", "hooks.pulling", "http.client") if name in imports]
