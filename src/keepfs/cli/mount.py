"""`mount` and `unmount`."""

from __future__ import annotations

import logging
import os
import subprocess
import sys
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keepfs import Memory, __version__
from keepfs.cli.invocation import Invocation, declare
from keepfs.cli.tree import add_backend, is_remote
from keepfs.errors import InvalidInputError, KeepfsError, NotFoundError
from keepfs.extras import needs_extra
from keepfs.model import names
from keepfs.mount import nfs, points, process
from keepfs.mount.control import Caller, key_of
from keepfs.system.machine import cache_home, state_home
from keepfs.tree.tree import Tree

if TYPE_CHECKING:
    from keepfs.sources.on_disk import DiskFollower

# `mount --from-env`: an agent's disk.

OPTIONS = ("take_over", "snapshot", "no_inject", "cache_size", "memory", "nfs")
_TREE_NAMES = ("memory", "keepfs-memory")
_WITHOUT = "With no mount, `keepfs disk ls`, `get` and `put` reach the same files."


def add_disk_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("an agent's disk").add_argument
    variables = "KEEPFS_AGENT_ID, _CONTROL_PLANE, _MOUNT_POINT and _ENROLL_TOKEN"
    add("--from-env", action="store_true", help=f"mount the disk that {variables} name")
    add("--memory", action="store_true", help="keep a memory store on it, and show its tree in memory/")
    add("--nfs", action="store_true", help="through NFS on loopback, in place of FUSE; the default on macOS")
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
    if not (is_nfs := (options.nfs and os.name == "posix") or nfs.is_default()):
        process.check_device(_WITHOUT)
    if options.memory:
        process.check_fuse()
    points.prepare(point)
    identity = Identity(control_plane, agent, token)
    read_only = options.read_only or bool(options.snapshot) or identity.read_only
    plan = Plan(point, cache_bytes, read_only, options.snapshot or "", options.take_over, options.allow_other)
    log_file = start_log(point, to_stderr=options.foreground, is_debug=options.debug)

    def show_memory() -> str | None:
        return _mount_tree(point, agent, read_only=read_only, allow_other=plan.allow_other) if options.memory else None

    def announce(pid: int) -> None:
        if is_nfs and _announce_unmounted(call, point, log_file):
            return
        tree = show_memory()
        is_injected = not (options.no_inject or read_only) and _inject(call, point, tree)
        result = {"mount_point": point, "pid": pid, "agent": agent, "read_only": read_only, "log": log_file}
        result["memory"] = tree
        more = (
            ", read-only" * read_only
            + f", with its memory in {tree}" * bool(tree)
            + ". AGENTS.md here now says so" * is_injected
        )
        call.console.result(result, lambda: f"Mounted the disk of {agent} at {point}{more}.")
        sys.stdout.flush()

    def run(on_live: Callable[[], None]) -> None:
        def live(notices: list[str]) -> None:
            for notice in notices:
                call.console.warn(notice)
            on_live()

        MountedDisk(identity, plan, show_memory).run(nfs.through_nfs if is_nfs else through_fuse, live)

    if options.foreground:
        run(lambda: announce(os.getpid()))
    else:
        announce(process.in_background(run, log_file))


def _announce_unmounted(call: Invocation, point: str, log_file: str | None) -> bool:
    """Says whether it is only served, for want of a kernel client."""
    if not (caller := Caller.of(point)):
        raise KeepfsError("The mount ended as it began. Run it with -f to see why.")
    with closing(caller):
        state = caller.ask("status")
    if "nfs_url" not in state:
        return False
    if call.options.memory:
        call.console.warn("--memory needs a mount, so no memory is shown.")
    keys = ("mount_point", "mounted", "reason", "pid", "agent", "read_only", "nfs_url", "port", "export")
    text = (
        "{reason}, so nothing is mounted at {mount_point}.\n"
        "The disk of {agent} is served on port {port}, as the export {export}:\n  {nfs_url}\n"
        "Whoever has that URL has the disk. `keepfs unmount {mount_point}` ends it."
    )
    call.console.result({key: state[key] for key in keys} | {"log": log_file}, lambda: text.format_map(state))
    sys.stdout.flush()
    return True


def _mount_tree(point: str, agent: str, *, read_only: bool, allow_other: bool) -> str:
    """In a process of its own, as any program that uses the disk. `unmount` ends it first."""
    places = [place for name in _TREE_NAMES if _is_free(place := os.path.join(point, name))]
    flags = ["--of-disk", *["--read-only"] * read_only, *["--allow-other"] * allow_other]
    cause = f"Its {' and '.join(_TREE_NAMES)} are both taken. Rename one."
    if places:
        command = [sys.executable, "-m", "keepfs", "mount", f"--root={point}", f"--agent={agent}", *flags, places[0]]
        done = subprocess.run(command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        if not done.returncode:
            return places[0]
        cause = done.stderr.strip().removeprefix("error: ")
    raise KeepfsError(f"The disk is at {point}, but its memory cannot be shown. {cause}")


def _is_free(place: str) -> bool:
    return not os.path.lexists(place) or (os.path.isdir(place) and not os.path.islink(place) and not os.listdir(place))


def _inject(call: Invocation, point: str, tree: str | None) -> bool:
    from keepfs.agents.wiring.rules import add_stanza

    try:
        return add_stanza(os.getcwd(), point, tree)
    except (KeepfsError, OSError) as error:
        call.console.warn(f"AGENTS.md was left alone. {error}")
        return False


def start_log(point: str, *, to_stderr: bool, is_debug: bool) -> str | None:
    """Returns the file that a mount in the background writes it to."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("keepfs").setLevel(logging.DEBUG if is_debug else logging.INFO)
    with suppress(OSError):
        if not to_stderr:
            (folder := Path(state_home(), "logs")).mkdir(0o700, parents=True, exist_ok=True)
            (path := folder / f"{key_of(point)}.log").write_bytes(b"")
            return str(path)
    return None


# `mount` and `unmount`.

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
    process.check_fuse()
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
            process.serve(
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
        announce(process.in_background(run, log_file))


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
