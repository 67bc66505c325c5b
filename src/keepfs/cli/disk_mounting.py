"""`mount --from-env`: an agent's disk."""

from __future__ import annotations

import logging
import os
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from keepfs.cli.invocation import Invocation
from keepfs.errors import InvalidInputError, KeepfsError
from keepfs.extras import needs_extra
from keepfs.mount import points, serving
from keepfs.mount.control import key_of
from keepfs.store.system import cache_home, state_home

OPTIONS = ("take_over", "snapshot", "no_inject", "cache_size")
_WITHOUT = "With no mount, `keepfs disk ls`, `get` and `put` reach the same files."


def add_disk_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("an agent's disk").add_argument
    variables = "KEEPFS_AGENT_ID, _CONTROL_PLANE, _MOUNT_POINT and _ENROLL_TOKEN"
    add("--from-env", action="store_true", help=f"mount the disk that {variables} name")
    add("--take-over", action="store_true", help="fence the disk's present writer, if it has one")
    add("--snapshot", metavar="NAME", help="the disk as it was then, read-only")
    add("--no-inject", action="store_true", help="leave this project's AGENTS.md alone")
    add("--cache-size", metavar="SIZE", help="of the local chunk cache (KEEPFS_CACHE_SIZE, or 2G)")


def mount_disk(call: Invocation) -> None:
    with needs_extra("mount", "A disk"):
        from keepfs.disk.cache import cache_limit
        from keepfs.disk.identity import Identity, variables
        from keepfs.mount.disk import MountedDisk, Plan, through_fuse
    options = call.options
    names = ("CONTROL_PLANE", "AGENT_ID", "ENROLL_TOKEN", *["MOUNT_POINT"] * (not options.folder))
    control_plane, agent, token, folder = [*variables(*names), options.folder][:4]
    point, cache_bytes = points.resolved(folder), cache_limit(options.cache_size)
    if any(Path(home()).resolve().is_relative_to(point) for home in (cache_home, state_home)):
        raise InvalidInputError("The disk would cover its own cache. Set XDG_CACHE_HOME and XDG_STATE_HOME elsewhere.")
    # All that can fail here is tried before the token is spent.
    serving.check_device(_WITHOUT)
    points.prepare(point)
    identity = Identity(control_plane, agent, token)
    read_only = options.read_only or bool(options.snapshot) or identity.read_only
    plan = Plan(point, cache_bytes, read_only, options.snapshot or "", options.take_over, options.allow_other)
    log_file = _start_log(point, options.foreground, options.debug)

    def announce(pid: int) -> None:
        is_injected = not (options.no_inject or read_only) and _inject(call, point)
        result = {"mount_point": point, "pid": pid, "agent": agent, "read_only": read_only, "log": log_file}
        more = ", read-only" * read_only + ". AGENTS.md here now says so" * is_injected
        call.console.result(result, lambda: f"Mounted the disk of {agent} at {point}{more}.")
        sys.stdout.flush()

    def run(on_live: Callable[[], None]) -> None:
        def live(notices: list[str]) -> None:
            for notice in notices:
                call.console.warn(notice)
            on_live()

        MountedDisk(identity, plan).run(through_fuse, live)

    if options.foreground:
        run(lambda: announce(os.getpid()))
    else:
        announce(serving.in_background(run, log_file))


def _inject(call: Invocation, point: str) -> bool:
    from keepfs.agents.wiring.stanza import add_stanza

    try:
        return add_stanza(os.getcwd(), point)
    except (KeepfsError, OSError) as error:
        call.console.warn(f"AGENTS.md was left alone. {error}")
        return False


def _start_log(point: str, to_stderr: bool, is_debug: bool) -> str | None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("keepfs").setLevel(logging.DEBUG if is_debug else logging.INFO)
    with suppress(OSError):
        if not to_stderr:
            (folder := Path(state_home(), "logs")).mkdir(0o700, parents=True, exist_ok=True)
            (path := folder / f"{key_of(point)}.log").write_bytes(b"")
            return str(path)
    return None
