"""`ui`, which serves the store as a web page on this machine."""

from __future__ import annotations

import os
import sys
import threading
from argparse import ArgumentParser
from contextlib import suppress

from keepfs.cli.invocation import Invocation, declare
from keepfs.model.patience import SERVING


def declare_ui(parser: ArgumentParser) -> None:
    declare(parser, ui, "keepfs ui", "keepfs ui --agent claude   # see what that agent sees", "keepfs ui --port 7700")
    parser.description = (
        f"{parser.description}\n\nIt listens on 127.0.0.1 only, and needs the link that it prints. Ctrl-C ends it."
    )
    parser.add_argument("--port", type=int, default=0, metavar="N", help="listen on this port (any free one)")
    parser.add_argument("--no-open", action="store_true", help="only print the link")
    parser.add_argument("--read-only", action="store_true", help="offer nothing that writes")


def ui(call: Invocation) -> None:
    from keepfs.web.local import LocalPage

    call.memory.hooks.hurry(SERVING)
    page = LocalPage(call.memory, port=call.options.port, read_only=call.options.read_only)
    os.chdir(call.memory.code_root)  # the paths that the page shows and takes are from there
    with suppress(KeyboardInterrupt):
        call.console.result({"url": page.url, "port": page.port}, lambda: page.url)
        sys.stdout.flush()
        call.console.note("Whoever has this link can use the memory from this machine. Ctrl-C ends it.")
        if not call.options.no_open and call.console.is_terminal and _has_a_screen():
            import webbrowser

            threading.Thread(target=webbrowser.open, args=[page.url_for_once()], daemon=True).start()
        page.serve()


def _has_a_screen() -> bool:
    """Whether a graphical browser can open. Otherwise `webbrowser` would start a text browser in this terminal."""
    return sys.platform in ("darwin", "win32") or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
