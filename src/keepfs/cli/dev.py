"""`dev`, which runs a server and one mounted disk on this machine."""

from __future__ import annotations

import shlex
import signal
import sys
import time
from argparse import ArgumentParser
from pathlib import Path
from typing import TYPE_CHECKING

from keepfs.cli.invocation import Action, Invocation, declare_actions
from keepfs.cli.serve import check_server_extra
from keepfs.errors import KeepfsError, StorageError

if TYPE_CHECKING:
    from keepfs.server.dev import DevStack, DevStatus


def declare_dev(parser: ArgumentParser) -> None:
    declare_actions(
        parser,
        _ACTIONS,
        "keepfs dev up -d",
        'echo "the build uses Go 1.24" > keepfs-dev/mnt/MEMORY.md',
        "keepfs dev down && keepfs dev up -d && cat keepfs-dev/mnt/MEMORY.md",
    )
    add = parser.add_argument
    add("-d", "--detach", action="store_true", help="with up: return once it is live, and leave it running")
    add("--allow-other", action="store_true", help="with up: let other Unix users into the mount")
    add("--no-mount", action="store_true", help="with up: only the server")
    add("--force", action="store_true", help="with down: keep what cannot be sent in a rescue file, and go on")
    add("--dir", metavar="DIR", help="the folder for the data and the mount point (./keepfs-dev)")


def status(call: Invocation) -> None:
    _report(call, _stack(call).status())


def up(call: Invocation) -> None:
    check_server_extra()
    options = call.options
    stack = _stack(call)
    received: list[int] = []
    if not options.detach:
        signals = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
            signals.append(signal.SIGHUP)
        for number in signals:
            signal.signal(number, lambda number, _: received.append(number))
    has_started = stack.up(mount=not options.no_mount and _can_mount(call), allow_other=options.allow_other)
    while stack.losses:
        call.console.warn(stack.losses.pop())
    if options.allow_other and (closed := stack.closed_to_others()):
        call.console.warn(f"Other users cannot reach the mount until you run `chmod o+x {shlex.quote(str(closed))}`.")
    started = stack.status()
    _report(call, started)
    if not has_started:
        call.console.note("It was up already. `keepfs dev down` ends it.")
    elif not options.detach:
        sys.stdout.flush()
        call.console.note("Ctrl-C ends it, and keeps the files.")
        while not received and stack.server_pid() == started.server_pid:
            time.sleep(0.1)
        if received or not stack.server_pid():
            _end(stack, force=False)


def down(call: Invocation) -> None:
    stack = _stack(call)
    was_up = _end(stack, force=call.options.force)
    ended = stack.status()
    kept = f"It is down. The files are kept in {ended.folder}/data, and `keepfs dev up -d` mounts them again."
    call.console.result(ended, lambda: kept if was_up else f"Nothing is up in {ended.folder}.")


def _end(stack: DevStack, *, force: bool) -> bool:
    """Unmount and stop. Returns whether anything was up, and raises if changes were lost."""
    try:
        was_up = stack.down(force=force)
    except KeepfsError as error:
        raise KeepfsError(f"{error} Nothing was stopped: run `keepfs dev down` again, or with --force.") from None
    if stack.losses:
        raise StorageError(" ".join(stack.losses))
    return was_up


def _stack(call: Invocation) -> DevStack:
    if sys.platform == "win32":
        raise KeepfsError("`keepfs dev` needs Linux or macOS: use WSL.")
    from keepfs.server.dev import DevStack, find_folder

    folder = Path(call.options.dir) if call.options.dir else find_folder(Path(call.root or ".").absolute())
    return DevStack(folder, call.console.warn)


def _can_mount(call: Invocation) -> bool:
    """Whether this machine can mount a disk. If it cannot, this warns why."""
    from keepfs.mount import nfs
    from keepfs.mount.process import check_device

    try:
        if not nfs.is_default():
            check_device("So only the server starts: `keepfs disk put`, `get` and `ls` need no mount.")
    except KeepfsError as error:
        call.console.warn(str(error))
        return False
    return True


def _report(call: Invocation, now: DevStatus) -> None:
    if now.running:
        lines = [
            f"The disk of the agent {now.agent_id} is at {now.mount_point}." if now.mounted else "No disk is mounted.",
            "For `keepfs token`, `disk`, `team` and `key`:",
            f"  export KEEPFS_CONTROL_PLANE={now.control_plane}",
            f"  export KEEPFS_ADMIN_TOKEN={now.admin_token}",
        ]
    else:
        what = f"The server is gone, and {now.mount_point} waits for it" if now.mounted else "It is down"
        lines = [f"{what}. `keepfs dev up -d` starts it."]
    call.console.result(now, lambda: "\n".join(lines))


_ACTIONS: dict[str, Action] = {
    "status": (status, "", "say what is up, and how to reach it"),
    "up": (up, "", "start a server on loopback, and mount a disk at keepfs-dev/mnt"),
    "down": (down, "", "unmount and stop; the files are kept"),
}
