import asyncio
import os
import runpy
import subprocess
import sys

import pytest
from agents import set_tracing_disabled
from support import PROJECT

from keepfs.frameworks.openai_agents import KeepfsSession

PRINTS = {
    "anthropic_memory_tool.py": "     1\twe deploy on Tuesdays.\n\nKept in .keepfs/memory/stores/anthropic/",
    "langgraph_store.py": "Known about the user: [{'text': 'I am allergic to peanuts.'}]",
    "openai_agents_session.py": "began with: I am flying to Lisbon in May.\nRecalled: user: I am flying to Lisbon",
    "support_agent.py": "['My parcels go to 4 Mill Lane.']\n../ann> Where do my parcels go?\nI know this of you: []",
}


@pytest.mark.parametrize("name", PRINTS)
def test_an_example_runs_with_no_key(name, tmp_path):
    env = {key: value for key, value in os.environ.items() if not key.startswith(("ANTHROPIC", "OPENAI", "LANG"))}
    command = [sys.executable, PROJECT / "examples" / name]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, encoding="utf-8")
    assert (done.returncode, done.stderr) == (0, "")
    assert PRINTS[name] in done.stdout


def test_the_support_agent_shows_no_user_anothers_memory(open_as):
    set_tracing_disabled(True)
    memory, example = open_as("support"), runpy.run_path(str(PROJECT / "examples/support_agent.py"))
    users = ["ann", "ann2", "ann/orders", "ann.", "ann.lee", "../ann", "..", "ann/../ann2", "*"]
    facts = {user: f"My parcels go to depot{number}." for number, user in enumerate(users)}
    for user, fact in facts.items():
        assert asyncio.run(example["answer"](memory, user, "1", fact)) == "Noted (stored)."
    for user, fact in facts.items():
        model = example["scripted"]()
        reply = asyncio.run(example["answer"](memory, user, "1", "Where do my parcels go?", model))
        assert reply == f"I know this of you: {[fact]}"
        sent = f"{model.calls[0].system_instructions} {model.calls[0].input}"
        assert [other for other in facts.values() if other in sent] == [fact]
        assert len(asyncio.run(KeepfsSession("1", memory, user=user).get_items())) == 6
