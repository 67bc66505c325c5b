"""One real host's work reaches the next session of another."""

import pytest
from hosts.harness import CLAUDE, CODEX, GEMINI, OPENCODE, call, patiently, say

pytestmark = pytest.mark.slow

TASK = "Make failed webhooks retry with a backoff"
OPEN = "Test the cap on retries"
TO_DO = {
    "claude": call("TaskCreate", subject=OPEN, description="Soon"),
    "codex": call("update_plan", plan=[{"step": OPEN, "status": "pending"}]),
    "gemini": call("write_todos", todos=[{"description": OPEN, "status": "pending"}]),
    "opencode": call("todowrite", todos=[{"content": OPEN, "status": "pending", "priority": "high"}]),
}
# These hosts have no to-do list unless it is turned on.
OPTIONS = {
    "claude": ("--settings", '{"env": {"CLAUDE_CODE_ENABLE_TODO_TOOLS": "1", "CLAUDE_CODE_ENABLE_TASKS": "1"}}'),
    "codex": ("-c", "tools.update_plan.enabled=true"),
}


@pytest.mark.parametrize(
    ("first", "then"),
    [(CLAUDE, CODEX), (CODEX, CLAUDE), (GEMINI, CODEX), (OPENCODE, CODEX)],
    ids=lambda host: host.name,
)
def test_the_next_session_starts_with_the_task_the_files_and_what_is_open(first, then, tmp_path):
    def scenario(person):
        project = person.repository("shop")
        person.keepfs(project, "init")
        for host in (first, then):
            person.keepfs(project, "generate", "agent", host.name)
        steps = first.create(project / "retry.py", "x = 1"), first.shell("python3 check.py"), TO_DO[first.name]
        person.run(first, project, TASK, *steps, say("The backoff is in."), options=OPTIONS.get(first.name, ()))

        sent = person.run(then, project, "Go on").turns[0].text

        expected = [f"Task: {TASK}", "Edited: retry.py", "Still failing: python3 check.py", f"Open: {OPEN}"]
        expected += ["Last said: The backoff is in."] * (first is not OPENCODE)
        assert [line for line in expected if line not in sent] == []

    patiently(scenario, tmp_path)
