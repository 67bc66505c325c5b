"""Run a hook or the MCP server as a host would. Each function returns what went wrong, or nothing."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from typing import TextIO

from keepfs.agents.wiring.launcher import Words

_SECONDS = 30
_TOOLS = {"keepfs_context", "keepfs_recall"}


def run_hook(words: Words, root: str) -> str | None:
    event = {"session_id": "keepfs-doctor", "cwd": root, "hook_event_name": words[-1], "prompt": "How is this built?"}
    try:
        done = subprocess.run(
            words,
            input=json.dumps(event),
            cwd=root,
            env={**_environment(), "KEEPFS_HOOK_PROBE": "1"},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"gave no answer in {_SECONDS} s."
    except OSError as error:
        return f"did not start: {error.strerror}."
    errors = [line for line in done.stderr.splitlines() if line.startswith("error:")]
    if done.returncode or errors:
        return f"failed: {_last_line(errors[0] if errors else done.stderr) or f'exit status {done.returncode}'}."
    try:
        is_object = isinstance(json.loads(done.stdout), dict)
    except ValueError:
        is_object = False
    return None if is_object else "printed something other than one JSON object."


def greet_server(words: Words, root: str) -> str | None:
    import asyncio
    import logging

    logging.getLogger("mcp").addHandler(logging.NullHandler())  # or it prints tracebacks of what is reported here
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        try:
            tools = asyncio.run(asyncio.wait_for(_list_tools(words, root, log), _SECONDS))
        except Exception:  # the SDK's task groups wrap every cause, and the server's own words say more
            log.seek(0)
            return f"did not answer: {_last_line(log.read()) or 'it gave no reason'}."
    return None if tools >= _TOOLS else "does not offer keepfs's tools."


async def _list_tools(words: Words, root: str, log: TextIO) -> set[str]:
    from mcp import Client, StdioServerParameters, stdio_client

    server = StdioServerParameters(command=words[0], args=list(words[1:]), cwd=root, env=_environment())
    async with Client(stdio_client(server, errlog=log), mode="legacy") as client:
        return {tool.name for tool in (await client.list_tools()).tools}


def _environment() -> dict[str, str]:
    """Without this shell's choice of store and agent, which a host will not have."""
    return {name: value for name, value in os.environ.items() if name not in ("KEEPFS_ROOT", "KEEPFS_AGENT")}


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].removeprefix("error: ")[:300].rstrip(".")
