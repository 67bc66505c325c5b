"""An OpenAI Agents chat that outlives its process, and that keepfs can search afterwards.

    pip install openai-agents
    python openai_agents_session.py            # a scripted model: no key, no network
    python openai_agents_session.py MODEL      # a real model, with OPENAI_API_KEY set

The store is made in the current folder.
"""

import sys

from agents import Agent, Runner, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message

from keepfs import Memory
from keepfs.frameworks.openai_agents import KeepfsSession


def main(model=None):
    set_tracing_disabled(True)
    echo = ModelStep.respond(lambda call: [assistant_message(f"You began with: {call.input[0]['content']}")])
    agent = Agent(name="Planner", model=model or ScriptedModel([echo, echo]))
    with Memory.init(".") as memory:
        for said in ("I am flying to Lisbon in May.", "Where am I going?"):
            result = Runner.run_sync(agent, said, session=KeepfsSession("trip-1", memory))
            print(f"> {said}\n{result.final_output}")
        print("Recalled:", memory.recall("which city will I fly to?", namespace="stores/openai-agents")[0].text)


if __name__ == "__main__":
    main(*sys.argv[1:])
