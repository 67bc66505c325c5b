"""Claude's memory tool on keepfs: what one conversation notes, the next one reads.

    pip install anthropic
    python anthropic_memory_tool.py            # a scripted stand-in for Claude: no key, no network
    python anthropic_memory_tool.py MODEL      # a real Claude model, with ANTHROPIC_API_KEY set

The store is made in the current folder.
"""

import json
import sys

import httpx2
from anthropic import Anthropic

from keepfs import Memory
from keepfs.frameworks.anthropic import KeepfsMemoryTool


def main(model=None):
    stand_in = httpx2.Client(transport=httpx2.MockTransport(scripted_claude))
    client = Anthropic() if model else Anthropic(api_key="unused", base_url="http://localhost", http_client=stand_in)
    with Memory.init(".") as memory:
        for prompt in ("Remember that we deploy on Tuesdays.", "When do we deploy?"):
            reply = client.beta.messages.tool_runner(
                model=model or "scripted",
                max_tokens=1024,
                max_iterations=10,
                tools=[KeepfsMemoryTool(memory)],
                messages=[{"role": "user", "content": prompt}],
            ).until_done()
            print(f"> {prompt}\n{reply.content[-1].text}\n")
        for hit in memory.recall("deploy", namespace="stores/anthropic"):
            print("Kept in", hit.path)


def scripted_claude(request):
    """Stands in for the API. It calls the tool once, and then repeats what it returned."""
    last = json.loads(request.content)["messages"][-1]["content"]
    if isinstance(last, str):
        command = {"command": "view", "path": "/memories/deploys.md"}
        if last.startswith("Remember that "):
            command |= {"command": "create", "file_text": last.removeprefix("Remember that ")}
        block = {"type": "tool_use", "id": "toolu_1", "name": "memory", "input": command}
        stop = "tool_use"
    else:
        block = {"type": "text", "text": last[0]["content"]}
        stop = "end_turn"
    message = {"id": "msg_1", "type": "message", "role": "assistant", "usage": {"input_tokens": 0, "output_tokens": 0}}
    return httpx2.Response(200, json=message | {"content": [block], "stop_reason": stop})


if __name__ == "__main__":
    main(*sys.argv[1:])
