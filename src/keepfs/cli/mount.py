"""`mount` and `unmount`, for the memory tree and, with --from-env, for an agent's disk."""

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
from keepfs.errors import InvalidInputError, KeepfsError, NotFoundError, checking
from keepfs.extras import needs_extra
from keepfs.model import names
from keepfs.mount import nfs, points, process
from keepfs.mount.control import Caller, key_of
from keepfs.store.local_files import JOURNAL, LocalFiles
from keepfs.system.machine import cache_home, state_home
from keepfs.tree.tree import Tree

if TYPE_CHECKING:
    from keepfs.sources.on_disk import DiskFollower


_DISK_OPTIONS = ("take_over", "snapshot", "no_inject", "cache_size", "memory", "nfs", "nfs_url")
_IDENTITY = ("CONTROL_PLANE", "AGENT_ID", "ENROLL_TOKEN")
_TREE_NAMES = ("memory", "keepfs-memory")
_WITHOUT_A_MOUNT = "With no mount, `keepfs disk ls`, `get` and `put` reach the same files."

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
    _add_disk_options(parser)
    add_backend(parser)


def _add_disk_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("an agent's disk").add_argument
    variables = "KEEPFS_AGENT_ID, _CONTROL_PLANE, _MOUNT_POINT and _ENROLL_TOKEN"
    add("--from-env", action="store_true", help=f"mount the disk that {variables} name")
    add("--memory", action="store_true", help="keep a memory store on it, and show its tree in memory/")
    add("--nfs", action="store_true", help="through NFS on loopback, in place of FUSE; the default on macOS")
    add("--nfs-url", action="store_true", help="mount nothing: serve NFS on loopback, and print a URL for libnfs")
    add("--take-over", action="store_true", help="fence the disk's present writer, if it has one")
    add("--snapshot", metavar="NAME", help="mount this snapshot of the disk, read-only")
    add("--no-inject", action="store_true", help="leave this project's AGENTS.md alone")
    add("--cache-size", metavar="SIZE", help="the local chunk cache's size (KEEPFS_CACHE_SIZE, or 2G)")


def mount(call: Invocation) -> None:
    options = call.options
    if options.from_env:
        _mount_disk(call)
        return
    if given := [name for name in _DISK_OPTIONS if getattr(options, name)]:
        raise InvalidInputError(f"{given[0]} is for an agent's disk. Add --from-env.").about(given[0])
    point = points.resolved(options.folder)
    remote = is_remote(options)
    process.check_fuse()
    from keepfs.mount.journal import Journal
    from keepfs.mount.session import Session

    follower = _follower(call, point) if options.of_disk and not options.read_only else None
    if remote:
        tree, agent, journal = _remote(call)
    else:
        tree, agent, journal = _local(call, point, follower.catch_up if follower else lambda: None)
    if follower:
        follower.on_problem = tree.errors.add
    points.prepare(point)
    log_file = None
    if options.debug or follower:
        log_file = _start_log(point, to_stderr=options.foreground, is_debug=options.debug)

    def run(on_live: Callable[[], None]) -> None:
        if not remote:
            for _ in range(3):  # after three reads the index follows changes, and stops scanning every file
                call.memory.revision()
        session = Session(tree, Journal(journal, agent or ""), point)
        with follower or nullcontext():
            process.serve(
                session, point, on_live, is_remote=remote, read_only=options.read_only, allow_other=options.allow_other
            )

    def announce(pid: int) -> None:
        result: dict[str, Any] = {"mount_point": point, "pid": pid, "agent": agent, "log": log_file}
        who = f" as {agent}" if agent else ""
        log = f" Its log is {log_file}." if log_file else ""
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
    """The local store's tree, its agent, and the folder that journals its unfinished writes."""
    if call.options.allow_other and call.agent is None and not os.environ.get("KEEPFS_AGENT"):
        call.agent = _GUEST  # other users must not write as the person, or read that person's private folder
    try:
        memory = call.memory
    except NotFoundError as error:
        raise NotFoundError(f"{error} For Alibaba Cloud's memory, add `--backend agentloop`.") from None
    store = memory.root / ".keepfs"
    if store.is_relative_to(point) or f"{point}/".startswith(f"{store}/"):
        raise InvalidInputError(f"A mount on {point} would cover the store that it serves. Give another folder.")
    memory.revision()  # fail now if the store or its policy cannot be read
    tree = Tree.local(memory, read_only=call.options.read_only, before_search=before_search)
    return tree, memory.agent, LocalFiles(str(memory.root)).folder_to_write(JOURNAL)


def _remote(call: Invocation) -> tuple[Tree, str | None, str]:
    """As `_local`, for Alibaba Cloud. That tree has no agent."""
    from keepfs.alibaba.options import connect

    tree = Tree.remote(connect(call.options))
    from keepfs.alibaba.settings import read_settings

    settings = read_settings(call.options)
    service = names.derived_id(f"{settings.endpoint} {settings.workspace} {settings.access_key_id}")
    return tree, None, os.path.join(os.path.realpath(state_home()), "writes", service)


def _mount_disk(call: Invocation) -> None:
    with needs_extra("mount", "A disk"):
        from keepfs.disk.cache import cache_limit
        from keepfs.disk.identity import Identity, variables
        from keepfs.mount.disk import MountedDisk, Plan, through_fuse
    options = call.options
    if folder := options.folder:
        control_plane, agent, token = variables(*_IDENTITY)
    else:
        control_plane, agent, token, folder = variables(*_IDENTITY, "MOUNT_POINT")
    point = points.resolved(folder)
    with checking("cache_size"):
        cache_bytes = cache_limit(options.cache_size)
    if any(Path(home()).resolve().is_relative_to(point) for home in (cache_home, state_home)):
        raise InvalidInputError("The disk would cover its own cache. Set XDG_CACHE_HOME and XDG_STATE_HOME elsewhere.")
    # The token works once, so everything that can fail on this machine is checked before it is used.
    is_nfs = ((options.nfs or options.nfs_url) and os.name == "posix") or nfs.is_default()
    if not is_nfs:
        process.check_device(_WITHOUT_A_MOUNT)
    if options.memory:
        process.check_fuse()
    points.prepare(point)
    identity = Identity(control_plane, agent, token)
    read_only = options.read_only or bool(options.snapshot) or identity.read_only
    plan = Plan(
        point, cache_bytes, read_only, options.snapshot or "", options.take_over, options.allow_other, options.nfs_url
    )
    log_file = _start_log(point, to_stderr=options.foreground, is_debug=options.debug)

    def show_memory() -> str | None:
        return (
            _mount_disks_memory(point, agent, read_only=read_only, allow_other=plan.allow_other)
            if options.memory
            else None
        )

    def announce(pid: int) -> None:
        if plan.url_only and _announce_unmounted(call, point, log_file):
            return
        tree = show_memory()
        is_noted = not (options.no_inject or read_only) and _add_to_agents_md(call, point, tree)
        result = {"mount_point": point, "pid": pid, "agent": agent, "read_only": read_only, "log": log_file}
        result["memory"] = tree
        call.console.result(result, lambda: _mounted(agent, point, tree, read_only=read_only, is_noted=is_noted))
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


def _mounted(agent: str, point: str, tree: str | None, *, read_only: bool, is_noted: bool) -> str:
    """The message for a disk that has been mounted."""
    text = f"Mounted the disk of {agent} at {point}"
    if read_only:
        text += ", read-only"
    if tree:
        text += f", with its memory in {tree}"
    return f"{text}. AGENTS.md here now says so." if is_noted else f"{text}."


def _announce_unmounted(call: Invocation, point: str, log_file: str | None) -> bool:
    """If the disk is only served over NFS, print its URL and return True."""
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


def _mount_disks_memory(point: str, agent: str, *, read_only: bool, allow_other: bool) -> str:
    """Mount the tree of the store on a disk, in a folder of that disk, and return the folder.

    The tree runs in its own process, like any other program that uses the disk. `unmount` ends it first.
    """
    places = [place for place in (os.path.join(point, name) for name in _TREE_NAMES) if _is_free(place)]
    cause = f"Its {' and '.join(_TREE_NAMES)} are both taken. Rename one."
    if places:
        command = [sys.executable, "-m", "keepfs", "mount", f"--root={point}", f"--agent={agent}", "--of-disk"]
        if read_only:
            command.append("--read-only")
        if allow_other:
            command.append("--allow-other")
        command.append(places[0])
        done = subprocess.run(command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        if not done.returncode:
            return places[0]
        cause = done.stderr.strip().removeprefix("error: ")
    raise KeepfsError(f"The disk is at {point}, but its memory cannot be shown. {cause}")


def _is_free(place: str) -> bool:
    """Whether the path is missing, or is an empty folder."""
    return not os.path.lexists(place) or (os.path.isdir(place) and not os.path.islink(place) and not os.listdir(place))


def _add_to_agents_md(call: Invocation, point: str, tree: str | None) -> bool:
    """Say in this folder's AGENTS.md where the disk is. Returns whether the file changed."""
    from keepfs.agents.wiring.rules import add_stanza

    try:
        return add_stanza(os.getcwd(), point, tree)
    except (KeepfsError, OSError) as error:
        call.console.warn(f"AGENTS.md was left alone. {error}")
        return False


def _start_log(point: str, *, to_stderr: bool, is_debug: bool) -> str | None:
    """Set up logging. Returns the log file for a mount in the background, or None."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("keepfs").setLevel(logging.DEBUG if is_debug else logging.INFO)
    if to_stderr:
        return None
    with suppress(OSError):
        folder = Path(state_home(), "logs")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        path = folder / f"{key_of(point)}.log"
        path.write_bytes(b"")
        return str(path)
    return None


def declare_unmount(parser: ArgumentParser) -> None:
    declare(parser, unmount, "keepfs unmount /tmp/memory")
    parser.add_argument("folder", metavar="DIR", help="the mount point, even if its process was killed")
    parser.add_argument("--force", action="store_true", help="even if it is busy, or a disk's changes cannot be sent")


def unmount(call: Invocation) -> None:
    point = points.resolved(call.options.folder)
    for lost in points.unmount(point, force=call.options.force):
        call.console.warn(lost)
    call.console.result({"mount_point": point}, lambda: f"Unmounted {point}.")
