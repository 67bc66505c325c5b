"""The little that keepfs reads from git. The common path reads its files, so git itself need not be installed."""

from __future__ import annotations

import os
from collections.abc import Container, Iterator
from contextlib import suppress

_SETTINGS_BYTES = 1024 * 1024
_SECONDS = 30


def upward(folder: str) -> Iterator[str]:
    """A folder, and each one above it."""
    yield folder
    while os.path.dirname(folder) != folder:
        folder = os.path.dirname(folder)
        yield folder


def is_top(folder: str) -> bool:
    """Whether a folder is the top of a working tree."""
    return os.path.lexists(os.path.join(folder, ".git"))


def top_of(folder: str) -> str | None:
    """The top of the working tree around a folder. None outside git."""
    return next(filter(is_top, upward(folder)), None)


def own_folder(top: str) -> str:
    """Git's folder for one working tree, which has its HEAD and its index."""
    marker = os.path.join(top, ".git")
    pointer = _first_line(marker)
    if pointer.startswith("gitdir: "):
        return os.path.realpath(os.path.join(top, pointer.removeprefix("gitdir: ")))
    return os.path.realpath(marker) if os.path.islink(marker) else marker


def common_folder(own: str) -> str:
    """The folder that all worktrees of a repository share, given the `own_folder` of one."""
    common = _first_line(os.path.join(own, "commondir"))
    return os.path.realpath(os.path.join(own, common)) if common else own


def is_git_folder(path: str) -> bool:
    return os.path.lexists(os.path.join(path, "HEAD"))


def main_checkout(folder: str) -> str | None:
    """If `folder` is the top of a linked worktree, the top of the checkout that it belongs to, if there is one."""
    own = own_folder(folder)
    common = common_folder(own)
    main = os.path.dirname(common)
    return main if common != own and own_folder(main) == common else None


def worktrees(top: str) -> Iterator[str]:
    """The tops of the repository's working trees, as git last knew them."""
    common = common_folder(own_folder(top))
    if main := main_checkout(top):
        yield main
    listed = os.path.join(common, "worktrees")
    with suppress(OSError):
        for name in os.listdir(listed):
            if marker := _first_line(os.path.join(listed, name, "gitdir")):
                yield os.path.dirname(os.path.normpath(os.path.join(listed, name, marker)))


def is_submodule(top: str) -> bool:
    """Whether the working tree around this one lists it as a submodule."""
    outer = top_of(os.path.dirname(top))
    if outer is None or outer == top:
        return False
    path = os.path.relpath(top, outer).replace(os.sep, "/")
    settings = (line.partition("=") for line in _text(os.path.join(outer, ".gitmodules")).splitlines())
    return any(key.strip() == "path" and value.strip().strip('"') == path for key, _, value in settings)


def remotes(folder: str) -> list[str]:
    """The addresses that the repository around a folder is fetched from or pushed to."""
    top = top_of(folder)
    settings = _text(os.path.join(common_folder(own_folder(top)), "config")) if top else ""
    pairs = (line.partition("=") for line in settings.splitlines())
    return [value.strip() for key, _, value in pairs if key.strip() == "url"]


def head(folder: str) -> str:
    """The branch that is checked out around `folder`, or the commit if there is none. Empty outside git."""
    top = top_of(folder)
    return _first_line(os.path.join(own_folder(top), "HEAD")) if top else ""


def history_stamp(folder: str) -> str:
    """A value that changes whenever another commit is checked out around `folder`, or a shallow clone is deepened."""
    if not (top := top_of(folder)):
        return ""
    own = own_folder(top)
    common = common_folder(own)
    name = _first_line(os.path.join(own, "HEAD"))
    stamps: list[object] = [name, _first_line(os.path.join(common, name.removeprefix("ref: ")))]
    for path in (f"{common}/packed-refs", f"{common}/shallow", f"{common}/reftable", f"{own}/reftable"):
        with suppress(OSError):
            stamps.append(os.stat(path).st_mtime_ns)
    return ascii(stamps)


def is_shallow(folder: str) -> bool:
    """Whether the clone around a folder has only the latest part of the history."""
    top = top_of(folder)
    return bool(top and os.path.exists(os.path.join(common_folder(own_folder(top)), "shallow")))


def shallow_stamp(folder: str) -> int:
    """A value that changes whenever the clone around a folder is made deeper or shallower."""
    with suppress(OSError):
        return os.stat(os.path.join(common_folder(own_folder(top_of(folder) or folder)), "shallow")).st_mtime_ns
    return 0


def index_stamp(top: str) -> tuple[int, ...] | None:
    """A value that changes whenever git adds, stashes or checks out a file. None if git's folder is out of sight."""
    own = own_folder(top)
    try:
        info = os.stat(os.path.join(own, "index"))
    except OSError:
        return (0,) if is_git_folder(own) else None
    return info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def stashed(root: str, folder: str) -> set[str]:
    """The new files under a folder that a stash would bring back. Both are relative to `root`."""
    top = top_of(root)
    common = top and common_folder(own_folder(top))
    if not (common and any(os.path.exists(f"{common}/{log}") for log in ("logs/refs/stash", "reftable"))):
        return set()
    if not (stashes := run(root, "rev-list", "--walk-reflogs", "refs/stash", "--").decode().split()):
        return set()
    added = ("--root", "--full-history", "--no-renames", "--diff-filter=A")
    printed = ("-z", "--format=", "--name-only", "--relative")
    bases = (f"{stash}^1" for stash in stashes)
    return set(listed(root, "log", *added, *printed, *stashes, "--not", *bases, "--", folder))


def listed(folder: str, *arguments: str) -> list[str]:
    """The names that a git command prints, given `-z`."""
    return [os.fsdecode(name) for name in run(folder, *arguments).split(b"\0") if name]


def run(folder: str, *arguments: str) -> bytes:
    """What a git command prints. Nothing if it fails, or git is not installed."""
    return attempt(folder, *arguments, ok=range(256)) or b""


def attempt(folder: str, *arguments: str, given: bytes = b"", ok: Container[int] = (0,)) -> bytes | None:
    """What a git command prints, given this input. None if its exit status is not `ok`, or git is not installed."""
    import subprocess

    # Inside one of git's hooks, these name the hook's own worktree and index.
    ignored = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
    environment = {key: value for key, value in os.environ.items() if key not in ignored}
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, cwd=folder, env=environment, input=given, capture_output=True, timeout=_SECONDS)
        return done.stdout if done.returncode in ok else None
    return None


def _first_line(path: str) -> str:
    return _text(path, 4096).partition("\n")[0].strip()


def _text(path: str, limit: int = _SETTINGS_BYTES) -> str:
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(limit))
    except (OSError, UnicodeError):
        return ""
