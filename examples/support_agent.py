"""A support agent that remembers each customer across tickets, and shows no customer another's memory.

    pip install openai-agents
    python support_agent.py                    # a scripted model: no key, no network
    python support_agent.py MODEL              # a real model, with OPENAI_API_KEY set

The customer's id comes from your login. No tool takes it as an argument, so a model cannot be talked into changing it.
The store is made in the current folder.
"""

import asyncio
import sys

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from keepfs import Memory, RefusedError
from keepfs.frameworks.openai_agents import KeepfsSession

INSTRUCTIONS = "You are a support agent. Save lasting facts about the customer with `remember`.\n\n"


async def answer(memory, user, ticket, message, model=None):
    session = KeepfsSession(ticket, memory, user=user)

    @function_tool
    def remember(fact: str) -> str:
        """Save a fact about this customer for their later tickets."""
        try:
            return memory.remember(fact, user=user).outcome
        except RefusedError as refusal:
            return str(refusal)

    briefing = await asyncio.to_thread(memory.context, message, user=user, kind="note", budget=600)
    agent = Agent(
        name="Support", instructions=INSTRUCTIONS + briefing.text, tools=[remember], model=model or scripted()
    )
    return (await Runner.run(agent, message, session=session)).final_output


def scripted():
    """A stand-in model. It saves a statement, and answers a question with the memories in its instructions."""

    def respond(call):
        last = call.input[-1]
        if "output" in last:
            return [assistant_message(f"Noted ({last['output']}).")]
        if not last["content"].endswith("?"):
            return [function_call("remember", {"fact": last["content"]}, call_id=f"call_{len(call.input)}")]
        known = [line[4:] for line in call.system_instructions.splitlines() if line.startswith("  > ")]
        return [assistant_message(f"I know this of you: {known}")]

    return ScriptedModel([ModelStep.respond(respond)] * 2)


async def main(model=None):
    set_tracing_disabled(True)
    with Memory.init(".", agent="support") as memory:
        for user, ticket, message in (
            ("ann", "1", "My parcels go to 4 Mill Lane."),
            ("ann2", "1", "My parcels go to the depot in York."),
            ("ann", "2", "Where do my parcels go?"),
            ("../ann", "2", "Where do my parcels go?"),
        ):
            print(f"{user}> {message}\n{await answer(memory, user, ticket, message, model)}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
