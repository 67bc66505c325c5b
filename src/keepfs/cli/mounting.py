"""`mount` and `unmount`."""

from __future__ import annotations

import os
import sys
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from keepfs import Memory, __version__
from keepfs.cli.disk_mounting import OPTIONS, add_disk_options, mount_disk, start_log
from keepfs.cli.invocation import Invocation, declare
from keepfs.cli.tree import add_backend, is_remote
from keepfs.errors import InvalidInputError, NotFoundError
from keepfs.model import names
from keepfs.model.homes import state_home
from keepfs.mount import points, serving
from keepfs.tree.tree import Tree

if TYPE_CHECKING:
    from keepfs.sources.on_disk import DiskFollower

_GUEST = "guest"


def declare_mount(parser: ArgumentParser) -> None:
    declare(
        parser,
        mount,
        "keepfs mount /tmp/memory && cat /tmp/memory/_help.txt",
        "keepfs --agent reviewer mount /tmp/reviewer --read-only",
        "keepfs mount --from-env --memory",
        "keepfs mount /tmp/memory --backend agentloop --workspace my-project",
    )
    add = parser.add_argument
    add("folder", nargs="?", default="", metavar="DIR", help="a folder that is new or empty")
    add("-f", "--foreground", action="store_true", help="stay until it is unmounted, or Ctrl-C")
    add("-d", "--debug", action="store_true", help="log each operation: to stderr with -f, or else to a file")
    add("--allow-other", action="store_true", help=f"let other Unix users in; in the tree, as its agent or {_GUEST}")
    add("--read-only", action="store_true", help="refuse every write")
    add("-V", "--version", action="version", version=f"keepfs {__version__}")
    add("--of-disk", action="store_true", help=SUPPRESS)  # how `--memory` starts the tree that it shows
    add_disk_options(parser)
    add_backend(parser)


def mount(call: Invocation) -> None:
    options = call.options
    if options.from_env:
        mount_disk(call)
        return
    if given := [name for name in OPTIONS if getattr(options, name)]:
        raise InvalidInputError(f"--{given[0].replace('_', '-')} is for an agent's disk. Add --from-env.")
    point, remote = points.resolved(options.folder), is_remote(options)
    serving.check_fuse()
    from keepfs.mount.journal import Journal
    from keepfs.mount.session import Session

    follower = _follower(call, point) if options.of_disk and not options.read_only else None
    tree, agent, journal = _remote(call) if remote else _local(call, point, follower.catch_up if follower else bool)
    points.prepare(point)
    log_file = (
        start_log(point, to_stderr=options.foreground, is_debug=options.debug) if options.debug or follower else None
    )

    def run(on_live: Callable[[], None]) -> None:
        if not remote:
            for _ in range(3):  # after which the index follows changes, in place of looking at every file
                call.memory.revision()
        session = Session(tree, Journal(journal, agent or ""), point)
        with follower or nullcontext():
            serving.serve(
                session, point, on_live, is_remote=remote, read_only=options.read_only, allow_other=options.allow_other
            )

    def announce(pid: int) -> None:
        result: dict[str, Any] = {"mount_point": point, "pid": pid, "agent": agent, "log": log_file}
        who, log = f" as {agent}" if agent else "", f" Its log is {log_file}." if log_file else ""
        call.console.result(result, lambda: f"Mounted {point}{who}. Start with {point}/_help.txt.{log}")
        sys.stdout.flush()

    if options.foreground:
        run(lambda: announce(os.getpid()))
    else:
        call.close()
        announce(serving.in_background(run, log_file))


def _follower(call: Invocation, point: str) -> DiskFollower:
    from keepfs.sources.on_disk import DiskFollower

    with Memory.init(call.root, project=call.agent, agent=call.agent) as memory:
        return DiskFollower(str(memory.root), memory.agent, point)


def _local(call: Invocation, point: str, before_search: Callable[[], object]) -> tuple[Tree, str | None, str]:
    """The tree, its agent, and the folder for its open writes."""
    if call.options.allow_other and call.agent is None and not os.environ.get("KEEPFS_AGENT"):
        call.agent = _GUEST  # other users must not write as the person, or read that person's private folder
    try:
        memory = call.memory
    except NotFoundError as error:
        raise NotFoundError(f"{error} For Alibaba Cloud's memory, add `--backend agentloop`.") from None
    store = memory.root / ".keepfs"
    if store.is_relative_to(point) or f"{point}/".startswith(f"{store}/"):
        raise InvalidInputError(f"A mount on {point} would cover the store that it serves. Give another folder.")
    memory.revision()  # a store or a policy that cannot be read is told of now
    tree = Tree.local(memory, read_only=call.options.read_only, before_search=before_search)
    return tree, memory.agent, str(store / "local/writes")


def _remote(call: Invocation) -> tuple[Tree, str | None, str]:
    from keepfs.alibaba.options import connect

    tree = Tree.remote(connect(call.options))
    from keepfs.alibaba.settings import read_settings

    settings = read_settings(call.options)
    service = names.derived_id(f"{settings.endpoint} {settings.workspace} {settings.access_key_id}")
    return tree, None, os.path.join(os.path.realpath(state_home()), "writes", service)


def declare_unmount(parser: ArgumentParser) -> None:
    declare(parser, unmount, "keepfs unmount /tmp/memory")
    parser.add_argument("folder", metavar="DIR", help="the mount point, also of a mount that was killed")
    parser.add_argument("--force", action="store_true", help="even if it is busy, or a disk's changes cannot be sent")


def unmount(call: Invocation) -> None:
    for lost in points.unmount(point := points.resolved(call.options.folder), force=call.options.force):
        call.console.warn(lost)
    call.console.result({"mount_point": point}, lambda: f"Unmounted {point}.")
