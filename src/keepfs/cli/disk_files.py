"""The actions of `disk` that run in the sandbox, under the agent's own identity."""

from __future__ import annotations

import os
import shutil
import stat
import sys
import tempfile
from argparse import ArgumentParser
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

from keepfs.cli.invocation import Action, Invocation
from keepfs.disk.sizes import format_size
from keepfs.errors import InvalidInputError, NotFoundError
from keepfs.extras import needs_extra
from keepfs.model.times import local_minute
from keepfs.system.files import explained
from keepfs.text.quotes import printable

if TYPE_CHECKING:
    from keepfs.disk.client import Disk, FileInfo


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--if-version", type=int, metavar="N", help="with put: only if the path is at this version (0: is new)")
    add("--take-over", action="store_true", help="with put: fence the disk's present writer")


def ls(call: Invocation) -> None:
    (path,) = call.options.arguments or ["/"]
    with _disk(read_only=True) as disk:
        info = disk.stat(path)
        found = disk.list(path) if info.type == "folder" else [info]
    call.console.result({"entries": [vars(info) for info in found]}, lambda: "\n".join(map(_line, found)))


def get(call: Invocation) -> None:
    path, *rest = call.options.arguments
    local = rest[0] if rest else "-"
    if local == "-" and call.console.as_json:
        raise InvalidInputError("With --json, name a local file to write.")
    with _disk(read_only=True) as disk:
        if local == "-":
            disk.download(path, sys.stdout.buffer)
            return
        target = Path(local, path.rpartition("/")[2]) if os.path.isdir(local) else Path(local)
        # Download to a temporary file first, so that a failure leaves the target as it was.
        with explained("write", str(target)), tempfile.TemporaryFile() as whole:
            info = disk.download(path, cast(BinaryIO, whole))
            whole.seek(0)
            with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, info.mode & 0o777), "wb") as file:
                shutil.copyfileobj(whole, file)
    call.console.result(vars(info), lambda: f"Wrote {target} ({format_size(info.size)}, version {info.version}).")


def put(call: Invocation) -> None:
    local, *rest = call.options.arguments
    path = rest[0] if rest else ""
    if local == "-" and (not path or path.endswith("/")):
        raise InvalidInputError("Say where standard input goes, as in `keepfs disk put - notes/today.md`.")
    with explained("read", local), sys.stdin.buffer if local == "-" else open(local, "rb") as source:
        status = os.fstat(source.fileno())
        mode = status.st_mode & 0o777 if local != "-" and stat.S_ISREG(status.st_mode) else None
        with _disk(read_only=False, take_over=call.options.take_over) as disk:
            if not path.endswith("/") and local != "-" and _is_folder(disk, path):
                path += "/"
            if path.endswith("/"):
                path += os.path.basename(local)
            info = disk.upload(path, source, if_version=call.options.if_version, mode=mode)
    call.console.result(vars(info), lambda: f"Stored {path} ({format_size(info.size)}, version {info.version}).")


def status(call: Invocation) -> None:
    from keepfs.mount import points
    from keepfs.mount.control import Caller

    given = call.options.arguments or [os.environ.get("KEEPFS_MOUNT_POINT") or os.environ.get("ORLOP_MOUNT_POINT", "")]
    if not given[0]:
        raise InvalidInputError("Say which mount point, as in `keepfs disk status /mnt/agent-memory`.")
    point = points.resolved(given[0])
    if not (caller := Caller.of(point)):
        raise NotFoundError(f"No disk's mount is running on {point}.")
    with closing(caller):
        state = caller.ask("status")
    call.console.result(state, lambda: "\n".join(f"{name:<16}{printable(str(value))}" for name, value in state.items()))


def recover(call: Invocation) -> int:
    with needs_extra("mount", "A disk"):
        from keepfs.disk.rescue import recover_into
    (folder,) = call.options.arguments
    with explained("write", folder):
        recovered = recover_into(Path(folder))
    for one in recovered:
        for path in one.incomplete:
            call.console.warn(f"{path} has zeros where it was unchanged. Set the agent's variables, and run it again.")
    lines = [f"{one.folder}: {one.files} changed files of {one.agent}" for one in recovered]
    result = [{**vars(one), "folder": str(one.folder)} for one in recovered]
    call.console.result({"recovered": result}, lambda: "\n".join(lines) or "No mount here has left unsent changes.")
    return int(any(one.incomplete for one in recovered))


def _disk(*, read_only: bool, take_over: bool = False) -> Disk:
    with needs_extra("mount", "A disk"):
        from keepfs.disk.client import Disk
    return Disk.from_env(read_only=read_only, take_over=take_over)


def _is_folder(disk: Disk, path: str) -> bool:
    try:
        return disk.stat(path).type == "folder"
    except NotFoundError:
        return False


def _line(info: FileInfo) -> str:
    when = datetime.fromtimestamp(info.modified_ns // 10**9, UTC)
    mark = {"folder": "/", "link": "@"}.get(info.type, "")
    return f"{format_size(info.size):>7}  {local_minute(when)}  v{info.version:<6} {printable(info.name)}{mark}"


ACTIONS: dict[str, Action] = {
    "ls": (ls, "[PATH]", "in a sandbox: list a folder of the agent's disk, with versions"),
    "get": (get, "PATH [FILE]", "in a sandbox: copy a file from the disk, or print it"),
    "put": (put, "FILE [PATH]", "in a sandbox: copy a file, or - for stdin, to the disk"),
    "status": (status, "[DIR]", "in a sandbox: a mount's state, and what it has sent and fetched"),
    "recover": (recover, "DIR", "in a sandbox: copy out the files that a mount could not send"),
}
