"""A LangGraph graph whose long-term memory is keepfs.

    pip install langgraph
    python langgraph_store.py                  # prints what it recalled: no key, no network
    python langgraph_store.py PROVIDER:MODEL   # a real model: needs langchain, the provider's package and its key

The store is made in the current folder.
"""

import sys
from dataclasses import dataclass
from uuid import uuid4

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime

from keepfs import Memory
from keepfs.frameworks.langgraph import KeepfsStore


@dataclass
class Context:
    user: str
    model: str | None


def reply(state: MessagesState, runtime: Runtime[Context]):
    said = state["messages"][-1].content
    namespace = ("users", runtime.context.user)
    if said.startswith("Remember: "):
        runtime.store.put(namespace, str(uuid4()), {"text": said.removeprefix("Remember: ")})
        return {"messages": [("assistant", "Noted.")]}
    known = f"Known about the user: {[item.value for item in runtime.store.search(namespace, query=said, limit=1)]}"
    if not runtime.context.model:
        return {"messages": [("assistant", known)]}
    from langchain.chat_models import init_chat_model

    return {"messages": [init_chat_model(runtime.context.model).invoke([("system", known), *state["messages"]])]}


def main(model=None):
    with Memory.init(".") as memory:
        builder = StateGraph(MessagesState, context_schema=Context).add_node(reply).add_edge(START, "reply")
        graph = builder.compile(store=KeepfsStore(memory))
        for said in ("Remember: I live in Leeds.", "Remember: I am allergic to peanuts.", "Can I eat peanut sauce?"):
            result = graph.invoke({"messages": [("user", said)]}, context=Context("ann", model))
            print(f"> {said}\n{result['messages'][-1].content}")


if __name__ == "__main__":
    main(*sys.argv[1:])
