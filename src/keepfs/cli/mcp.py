"""`mcp`, which serves the store to one MCP client."""

from __future__ import annotations

import os
import signal
import sys
import threading
from argparse import ArgumentParser

from keepfs import Memory, NotFoundError
from keepfs.cli.invocation import Invocation, declare
from keepfs.model import limits, names
from keepfs.model.fields import line
from keepfs.model.patience import SERVING

_DEFAULT_AGENT = "mcp"


def declare_mcp(parser: ArgumentParser) -> None:
    declare(parser, mcp, "keepfs mcp --agent claude", "keepfs mcp --root ~/work/shop --read-only")
    parser.description = (
        f"{parser.description}\n\nAn agent's host starts this; `keepfs setup` arranges that. "
        f"With no --agent, the agent is `{_DEFAULT_AGENT}`."
    )
    parser.add_argument("--folder", metavar="DIR", help="work as if started there, and look for the store from there")
    parser.add_argument("--read-only", action="store_true", help="offer no tool that writes")
    parser.add_argument(
        "--tools",
        choices=("all", "everyday"),
        default="all",
        help="`everyday` lists six tools in short form, to save tokens (default: all)",
    )


def mcp(call: Invocation) -> None:
    # The agent always has a name. Without one, `Memory` would take the model for the person who is logged in.
    if call.agent is None:
        call.agent = os.environ.get("KEEPFS_AGENT") or _DEFAULT_AGENT
    call.agent = line("agent", call.agent, limits.LABEL_CHARS)
    names.private_namespace(call.agent)  # refuses a name that is too long now, and not at the first request
    if call.options.folder:
        try:
            os.chdir(call.options.folder)
        except OSError as error:  # an editor with no folder open, where personal memories still work
            call.console.warn(f"Cannot work in {limits.echo(call.options.folder)}: {error.strerror}.")
    opening = threading.Lock()

    def get_memory() -> Memory:
        """Open the store. Each request tries again, until there is one."""
        with opening:
            try:
                if not call.memory.has_store:
                    call.look_again()
                call.memory.hooks.hurry(SERVING)
                return call.memory
            except NotFoundError as error:
                raise NotFoundError(
                    f"{error} If it is elsewhere, the user must start the server with --root."
                ) from None

    # A thread waits on stdin, so KeyboardInterrupt could not end the process. A write is atomic either way.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.stdin.isatty():
        call.console.note("Waiting for an MCP client on standard input; Ctrl-C ends it.")

    from keepfs.agents.mcp import create_server, serve_stdio

    options = call.options
    serve_stdio(create_server(get_memory, read_only=options.read_only, everyday=options.tools == "everyday"))
