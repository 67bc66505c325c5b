"""What the three adapters have in common."""

import asyncio
import subprocess
import sys

import pytest

from keepfs import AsyncMemory, InvalidInputError, RefusedError
from keepfs.frameworks.anthropic import KeepfsMemoryTool
from keepfs.frameworks.langgraph import KeepfsStore
from keepfs.frameworks.openai_agents import KeepfsSession


@pytest.mark.parametrize(
    ("module", "framework", "package"),
    [
        ("anthropic", "anthropic", "anthropic"),
        ("langgraph", "langgraph", "langgraph"),
        ("openai_agents", "agents", "openai-agents"),
    ],
)
def test_a_missing_framework_gives_its_install_command(module, framework, package):
    code = f"import sys; sys.modules[{framework!r}] = None; import keepfs.frameworks.{module}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.rstrip().endswith(f"pip install --upgrade {package}")


def test_each_user_has_only_their_own_and_can_be_forgotten(memory):
    users = ["ann", "ann2", "ann/anthropic", "ann.", "../ann", "..", "ann%2E"]
    for user in users:
        KeepfsMemoryTool(memory, user=user).call({"command": "create", "path": "/memories/me", "file_text": user})
        KeepfsStore(memory, user=user).put(("me",), "name", {"text": user})
        asyncio.run(KeepfsSession("1", memory, user=user).add_items([{"role": "user", "content": user}]))
    assert len(memory.forget(user="ann")) == 3
    assert KeepfsStore(memory, user="ann").search(()) == []
    for user in users[1:]:
        assert KeepfsMemoryTool(memory, user=user).call({"command": "view", "path": "/memories/me"}).endswith(user)
        assert [item.value for item in KeepfsStore(memory, user=user).search((), query="ann")] == [{"text": user}]
        assert asyncio.run(KeepfsSession("1", memory, user=user).get_items()) == [{"role": "user", "content": user}]


@pytest.mark.parametrize(
    "place",
    [
        {"user": None},
        {"user": ""},
        {"user": "ann "},
        {"namespace": ""},
        {"namespace": "users"},
        {"user": "ann", "namespace": "a"},
    ],
)
def test_an_unclear_place_is_refused_at_once(memory, place):
    with pytest.raises(InvalidInputError):
        KeepfsStore(memory, **place)


def test_an_async_memory_is_refused_with_the_fix(memory):
    with pytest.raises(TypeError, match=r"keepfs\.Memory"):
        KeepfsStore(AsyncMemory(memory))


def test_an_adapter_on_a_handle_is_that_users(memory):
    ann = memory.for_user("Ann")
    KeepfsMemoryTool(ann).call({"command": "create", "path": "/memories/me", "file_text": "Ann"})
    KeepfsStore(ann).put(("me",), "name", {"text": "Ann"})
    asyncio.run(KeepfsSession("1", ann).add_items([{"role": "user", "content": "Ann"}]))
    assert [entry.user for entry in memory.list(all_users=True)] == ["Ann"] * 3
    assert len(KeepfsStore(ann).search((), query="ann")) == 1
    other = KeepfsStore(memory.for_user("ann"), user="Ann")
    assert other.search(()) == []
    with pytest.raises(RefusedError):
        other.put(("me",), "name", {"text": "Eve"})
