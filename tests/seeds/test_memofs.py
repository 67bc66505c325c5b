"""MemoFS's workflows. The gate, decay, anchors, hosts and sync each have their own tests."""

import json
import shutil
import sys

import anyio
import pytest
from mcp import Client, StdioServerParameters
from support import KEEPFS, TOKEN, Command, commit, files_holding, git, texts

D1 = "Use D1 for tenant metadata."


def call_tools(root, agent, *calls):
    async def run():
        arguments = [*KEEPFS[1:], "mcp", "--agent", agent, "--root", str(root)]
        caches = {"XDG_CACHE_HOME": str(root.parent / "cache"), "XDG_CONFIG_HOME": str(root.parent / "config")}
        env = {**caches, "KEEPFS_MEANING": "off"}
        async with Client(StdioServerParameters(command=sys.executable, args=arguments, env=env)) as client:
            return [await client.call_tool(f"keepfs_{name}", given) for name, given in calls]

    results = anyio.run(run)
    return [("error: " * result.is_error) + result.content[0].text for result in results]


@pytest.mark.slow
def test_what_one_agent_learns_through_the_ten_tools_the_others_are_told(keepfs, root, open_as):
    keepfs("generate", "agent", "claude", "--project-name", "My App")
    open_as("builder").remember("We deploy on Fridays.", kind="constraint")
    work, durable = {"sessionId": "auth"}, {"sessionId": "auth", "path": "output/durable-memory.md"}
    replies = call_tools(
        root,
        "cursor",
        ("context", {"query": "fix the auth bug", "taskType": "debug"}),
        ("remember", {"content": D1, "kind": "decision"}),
        ("recall", {"query": "tennant metdata", "limit": 3}),
        ("consolidate", {}),
        ("session_start", {**work, "task": "fix the auth bug"}),
        ("session_write", {**work, "path": "working/plan.md", "content": "Suspect the proxy."}),
        ("session_append", {**durable, "content": "- decision: Sign-in cookies last eight hours."}),
        ("session_read", durable),
        ("session_extract", work),
        ("session_append", {**durable, "content": f"- The deploy key is {TOKEN}"}),
        ("session_complete", {**work, "outcome": "success"}),
    )
    assert [at for at, reply in enumerate(replies) if reply.startswith("error: ")] == [9]
    assert ("Fridays" in replies[0], D1 in replies[2], "eight hours" in replies[8]) == (True, True, True)
    assert files_holding(TOKEN, root) == []

    started = keepfs("hook", "claude", "SessionStart", stdin=json.dumps({"session_id": "s1", "source": "startup"}))
    told = json.loads(started.stdout)["hookSpecificOutput"]["additionalContext"]
    assert [fact in told for fact in (D1, "Fridays", "eight hours", "proxy")] == [True, True, True, False]


@pytest.mark.slow
def test_git_reverts_a_memory_and_a_copy_of_the_folder_is_a_migration(keepfs, root, tmp_path):
    git(root, "init")
    (root / ".keepfs/core.md").write_text("A shop that runs on Workers.\n")
    first = keepfs.json("remember", D1, "--kind", "decision")
    commit(root)
    assert f"{first['path']}:{D1}" in git(root, "grep", "D1")
    keepfs("remember", "Use Redis for tenant metadata.", "--supersedes", first["id"])
    commit(root)
    assert keepfs.recall("tenant metadata") == ["Use Redis for tenant metadata."]
    git(root, "revert", "--no-edit", "HEAD")

    shutil.copytree(root / ".keepfs", tmp_path / "elsewhere/.keepfs")
    elsewhere = Command(tmp_path / "elsewhere")
    assert elsewhere.recall("tenant metadata") == [D1]
    assert "runs on Workers" in elsewhere("context").stdout
    assert "All is well" in elsewhere("doctor").stdout


def test_the_task_type_alone_changes_what_leads_a_briefing(keepfs, memory):
    memory.remember("The login test fails with a timeout when the clock drifts.")
    memory.remember("Billing is one module behind one interface.", kind="decision")
    memory.remember("The user prefers dark mode.", kind="preference")
    leaders = {
        task: memory.show(keepfs.json("context", "--task-type", task)["ids"][0]).kind for task in ("debug", "refactor")
    }
    assert leaders == {"debug": "note", "refactor": "decision"}


def test_the_sdk_records_recalls_and_briefs_with_no_model(memory):
    memory.core.write("A shop that runs on Workers.", sha256=memory.core.read().sha256)
    memory.remember(D1, kind="decision")
    memory.remember("The auth bug came from an expired signing certificate.")
    assert texts(memory.recall("database decisions")) == [D1]
    briefing = memory.context("fix the auth bug", task_type="debug").text
    assert briefing.index("Workers") < briefing.index("signing certificate") < briefing.index(D1)
