"""Have the resident process run a command line, and print what it answers.

This runs before the rest of keepfs is imported, and is all that a command costs when the resident process answers.
"""

from __future__ import annotations

import io
import os
import select
import sys
import time

from keepfs.system import resident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from keepfs import Memory

RELAYED = ("hook", "recall", "context", "list", "show", "remember")
"""Each of these can be run again from the start without harm, which is what happens if the process dies in it."""

_INPUT_SECONDS = 0.1  # input that is slower or larger than this is left to the command itself
_INPUT_BYTES = 4 << 20
_HOOK_SECONDS = 4.5  # a hook gives up after 4 s by itself, so only a frozen process takes this long


class Call:
    """One command line, whichever process runs it."""

    def __init__(self, arguments: list[str], id: str = "") -> None:
        self.arguments = arguments
        at = command_at(arguments)
        self.command = arguments[at] if at < len(arguments) else ""
        self.id = id
        """Set once the resident process has been asked. A second run uses it to find what the first one left."""
        self.root = ""
        """The folder whose store the command opened, if it opened one."""
        self.idle_seconds = 0
        """How long the caller's settings let a resident process stay. 0 if they turn it off."""

    def opened(self, memory: Memory) -> None:
        self.root = "" if memory.hooks.has_nothing_to_tell() else str(memory.code_root)
        is_on = memory.config.get("resident.mode") == "on"
        self.idle_seconds = memory.config.get("resident.idle") if is_on else 0


def command_at(arguments: list[str]) -> int:
    """The position of the command's name, after any options that come before it."""
    at = 0
    while at < len(arguments) and arguments[at].startswith("-"):
        at += 2 if arguments[at] in ("--root", "--agent") else 1
    return at


def relay(call: Call) -> int | None:
    """The command's exit status, or None if this process must run it, in which case stdout is untouched."""
    try:
        request = _request(call)
        link = resident.connect(resident.RUN) if request else None
    except OSError:
        return None
    if not (request and link):
        return None
    try:
        if link.receive(resident.GREETING_SECONDS) != resident.READY:
            return None
        # The request goes only now, so that a process which answers late never runs what its caller gave up on.
        call.id = os.urandom(6).hex()
        link.send({**request, "id": call.id})
        status = None
        while status is None:
            status, output = link.receive(_HOOK_SECONDS if call.command == "hook" else None)
            if status is None:
                _print(output)
    except TimeoutError:
        if not call.id or _may_stop_a_tool(call):
            return None
        status, output = 0, [(1, b"{}\n"), (2, b"error: The resident process did not answer.\n")]
    except OSError:
        return None
    finally:
        link.close()
    _print(output)
    return int(status)


def _may_stop_a_tool(call: Call) -> bool:
    """Whether it is a hook that cannot do without an answer, since a constraint may ask first."""
    from keepfs.agents.hosts import HOSTS

    events = (host.event(word) for host in HOSTS.values() for word in call.arguments)
    return any(event and event.moment == "before" for event in events)


def _request(call: Call) -> dict[str, Any] | None:
    """All that a command takes from its process. None if its input has not arrived."""
    given = _whole_input() if call.command == "hook" or "-" in call.arguments else b""
    if given is None:
        return None
    environment = dict(os.environb)
    if os.isatty(1):
        environment.setdefault(b"COLUMNS", b"%d" % os.get_terminal_size().columns)
    umask = os.umask(0o077)
    os.umask(umask)
    return {
        "arguments": call.arguments,
        "folder": os.getcwdb(),
        "environment": environment,
        "umask": umask,
        "input": given,
        "terminals": [os.isatty(number) for number in range(3)],
    }


def _whole_input() -> bytes | None:
    """Standard input, if it ends soon. What is read here can be read again from `sys.stdin`."""
    if os.isatty(0):
        return None
    data = bytearray()
    has_ended = False
    deadline = time.monotonic() + _INPUT_SECONDS
    while not has_ended and len(data) < _INPUT_BYTES:
        if not select.select([0], [], [], max(0, deadline - time.monotonic()))[0]:
            break
        chunk = os.read(0, 1 << 20)
        data += chunk
        has_ended = not chunk
    sys.stdin = io.TextIOWrapper(io.BufferedReader(_ReadAgain(bytes(data))), encoding="utf-8")
    return bytes(data) if has_ended else None


class _ReadAgain(io.RawIOBase):
    """Standard input, with the bytes that were already taken from it put back."""

    def __init__(self, taken: bytes) -> None:
        self._taken = io.BytesIO(taken)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._taken.readinto(buffer) or os.readv(0, [buffer])


def _print(output: list[tuple[int, bytes]]) -> None:
    for number, data in output:
        stream = (sys.stdout if number == 1 else sys.stderr).buffer
        stream.write(data)
        stream.flush()
