"""Run a mount: in this process, or in one of its own that is left running once the mount is live."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, RefusedError, StorageError
from keepfs.extras import missing_extra
from keepfs.mount import points

if TYPE_CHECKING:
    from keepfs.mount.session import Session

_WITHOUT = "With no mount, `keepfs ls`, `keepfs cat` and `keepfs write` give the same tree."
_INSTALL = "brew install macfuse" if sys.platform == "darwin" else "sudo apt-get install fuse3"
_DEVICE = "/dev/fuse"
_LIVE = b"\0"


def check_fuse() -> None:
    """Raise, with the fix, if the memory tree cannot be mounted on this machine."""
    if sys.platform == "win32":
        raise KeepfsError(f"A mount needs FUSE, which Windows lacks: use WSL. {_WITHOUT}")
    try:
        import_module("mfusepy")
    except ImportError:
        raise KeepfsError(f"{missing_extra('mount', 'A mount')} Also run `{_INSTALL}`. {_WITHOUT}") from None
    except (OSError, AttributeError):
        raise KeepfsError(f"A mount needs FUSE, which is not installed. Run `{_INSTALL}`. {_WITHOUT}") from None
    if sys.platform == "linux":
        check_device()


def check_device(otherwise: str = _WITHOUT) -> None:
    """Raise if /dev/fuse cannot be opened. Its mode does not tell, since a container can forbid it regardless."""
    container = "give the container `--device /dev/fuse --cap-add SYS_ADMIN`"
    try:
        os.close(os.open(_DEVICE, os.O_RDWR))
    except PermissionError:
        fix = f"Have root run `chmod 666 {_DEVICE}` or add you to its group, or {container}"
        raise KeepfsError(f"A mount needs {_DEVICE}, which is there but closed to you. {fix}. {otherwise}") from None
    except OSError:
        fix = f"Run `{_INSTALL}` and `sudo modprobe fuse`, or {container}"
        raise KeepfsError(f"A mount needs {_DEVICE}, which is missing. {fix}. {otherwise}") from None


def serve(
    session: Session, point: str, on_live: Callable[[], None], *, is_remote: bool, read_only: bool, allow_other: bool
) -> None:
    """Serve the memory tree until it is unmounted, or the process gets SIGTERM, SIGINT or SIGHUP.

    A remote tree's operations run side by side, so that one slow call does not hold up the others.
    """
    from keepfs.mount.operations import Operations, run

    if not read_only:
        session.files.recover()
    names = {"fsname": points.source()}
    if sys.platform == "linux":
        names["subtype"] = points.NAME
    was_live = False

    def announce() -> None:
        nonlocal was_live
        was_live = True
        on_live()

    try:
        operations = Operations(session, announce, takes_turns=not is_remote)
        run(operations, point, ro=read_only, allow_other=allow_other, **names)
    except RuntimeError:  # libfuse has printed the cause; a signal ends it this way too
        if not was_live:
            fix = " --allow-other needs the line `user_allow_other` in /etc/fuse.conf." if allow_other else ""
            raise StorageError(f"FUSE did not mount {point}. It needs `{_INSTALL}`.{fix} {_WITHOUT}") from None
    finally:
        session.files.finish()
        for line in session.tree.errors.unstored():
            logging.getLogger("keepfs.mount").warning(line.removeprefix("# ").strip())


def in_background(job: Callable[[Callable[[], None]], None], log_file: str | None) -> int:
    """Run `job` in a new process. Returns that process's id once the job has called its argument.

    If the job fails before that, its error is raised here.
    """
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    reading, writing = os.pipe()
    pid = os.fork()
    if not pid:
        os.close(reading)
        _be_the_child(job, writing, log_file)
    os.close(writing)
    with open(reading, "rb") as pipe:
        report = pipe.read()
    if report != _LIVE:
        kinds = {kind.exit_status: kind for kind in (InvalidInputError, RefusedError, ConflictError)}
        kind = kinds.get(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), KeepfsError)
        raise kind(report.decode(errors="replace") or "The mount ended as it began. Run it with -f to see why.")
    return pid


def _be_the_child(job: Callable[[Callable[[], None]], None], pipe: int, log_file: str | None) -> NoReturn:
    status = 1
    is_live = False

    def on_live() -> None:
        nonlocal is_live
        # Let go of the command's output, since its reader waits for every process that has it open.
        nothing = os.open(os.devnull, os.O_RDWR)
        errors = os.open(log_file, os.O_WRONLY | os.O_APPEND) if log_file else nothing
        for number, target in enumerate((nothing, nothing, errors)):
            os.dup2(target, number)
        os.write(pipe, _LIVE)
        os.close(pipe)
        is_live = True

    try:
        os.setsid()
        os.chdir("/")
        job(on_live)
        status = 0
    except KeepfsError as error:
        status = error.exit_status
        if not is_live:
            with suppress(OSError):
                os.write(pipe, str(error).encode(errors="replace"))
    except BaseException:
        logging.exception("The mount failed")
    finally:
        os._exit(status)
