"""Which folder on disk holds each name of a store.

The team's files are in `.keepfs/`. In a repository all others are in git's own folder, where no git command commits
or deletes them and every worktree finds them.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress

from keepfs.model import names
from keepfs.store import git
from keepfs.system import machine, resident

FOLDER = ".keepfs"
MEMORY, EVENTS, AUDIT, LOCAL = "memory", "events", "audit", "local"
SCRATCH, RECEIPTS, SYNC = f"{LOCAL}/tmp", f"{LOCAL}/receipts", f"{LOCAL}/sync"
SYNC_LINK, SYNC_LOCK, SYNC_DRAFTS = f"{SYNC}/link.json", f"{SYNC}/lock", f"{SYNC}/drafts"
LOCK, SOURCES, WIRING, JOURNAL = f"{LOCAL}/lock", f"{LOCAL}/sources", f"{LOCAL}/wiring.json", f"{LOCAL}/writes"
LEFT, PLACE = f"{LOCAL}/left.json", f"{LOCAL}/place.json"
PURGES = f"{LOCAL}/purges"
JOBS, OPEN_JOBS = f"{LOCAL}/jobs", f"{LOCAL}/jobs/open"
NO_STORE = f"{LOCAL}/no-store"
"""A folder that marks the private files of a repository in which `init` has never run."""
ADOPTING = f"{LOCAL}/adopting"
"""A folder that is there while those files are moved to a store in a subfolder."""
PERSONAL = (f"{MEMORY}/{names.PERSONAL}", f"{EVENTS}/{names.PERSONAL}")
DERIVED = (f"{MEMORY}/{names.DERIVED}", f"{EVENTS}/{names.DERIVED}")
TEAM_SCRATCH = ".drafts.tmp"
"""In a repository, the drafts of the team's files. They must be on the working tree's file system to be renamed."""

PRIVATE_TOPS = (LOCAL, *(f"{top}/{space}" for top in (EVENTS, MEMORY) for space in names.LOCAL_TOPS))
"""The folders that are not the team's."""
_OF_ONE_WORKTREE = (SYNC, SOURCES, WIRING, LEFT, PLACE, JOBS)  # these describe the files of one working tree


class Route:
    """Says that the file or folder `name`, with all below it, is at `inner` (the same name by default) in `base`."""

    def __init__(self, name: str, base: str, inner: str | None = None, *, drafts: str = SCRATCH) -> None:
        self.name = name
        self.base = base
        self.inner = name if inner is None else inner
        self.drafts = drafts
        """The folder inside `base` where new files are written before they are renamed into place."""

    def covers(self, name: str) -> bool:
        return name == self.name or name.startswith(f"{self.name}/")

    def inside(self, name: str) -> str:
        """The path inside `base` of a name that this route covers."""
        return self.inner + name[len(self.name) :]

    def path(self, name: str) -> str:
        return f"{self.base}/{self.inside(name)}"


def real_root(root: str) -> str:
    """The root itself, unless its `.keepfs` is a link to that of another folder. Both are then one store."""
    if not os.path.islink(folder := os.path.join(root, FOLDER)):
        return root
    target, name = os.path.split(os.path.realpath(folder))
    return target if name == FOLDER else root


def of_local_memories(base: str) -> list[Route]:
    """They are inside `local/`, which every version of keepfs keeps out of git and out of sync."""
    return [Route(f"{top}/{names.LOCAL}", base, f"{LOCAL}/{top}") for top in (MEMORY, EVENTS)]


def cache_folder(root: str) -> str:
    """The folder for a store's caches: a readable label, and a checksum of the store's path."""
    label = "".join(char for char in os.path.basename(root) if char.isascii() and char.isalnum())[:30]
    path = os.fsencode(root)
    return os.path.join(machine.cache_home(), "stores", f"{label}-{zlib.crc32(path):08x}{zlib.adler32(path):08x}")


def of_derived_memories(root: str) -> list[Route]:
    """They are beside the index, since they too belong to one working tree and can be made again.

    An agent's sandbox may forbid writing there. They then go to the user's temporary folder.
    """
    folder = cache_folder(root)
    nearest = next(filter(os.path.exists, git.upward(folder)), folder)
    if os.name == "posix" and not (os.access(nearest, os.W_OK) and os.path.isdir(nearest)):
        with suppress(OSError):
            folder = os.path.join(resident.made_folder(), os.path.basename(folder))
    return [Route(name, os.path.join(folder, "derived"), drafts="drafts") for name in DERIVED]


def is_derived(name: str) -> bool:
    return f"{name}/".partition("/")[2].casefold().startswith(f"{names.DERIVED}/")


def personal_root() -> str:
    return os.path.realpath(os.path.join(machine.data_home(), "personal"))


def no_project_root() -> str:
    """The stand-in for a store outside any repository, which holds the index and the receipts."""
    return os.path.join(machine.state_home(), "no-project")


def of_personal_memories(root: str) -> list[Route]:
    """What the store in `root` calls `shared`, every project calls `@personal`."""
    folder = os.path.join(root, FOLDER)
    return [Route(name, folder, in_personal_store(name), drafts=TEAM_SCRATCH) for name in PERSONAL]


def is_personal(name: str) -> bool:
    return name.startswith(PERSONAL) and names.is_personal(name.partition("/")[2])


def in_personal_store(name: str) -> str:
    """The name that the personal store has for one of its files. Any other name stays as it is."""
    return name.replace(names.PERSONAL, names.SHARED, 1) if is_personal(name) else name


def in_projects(name: str) -> str:
    """The name that projects have for a memory's file in the personal store."""
    shared = f"{MEMORY}/{names.SHARED}/"
    return f"{PERSONAL[0]}/{name.removeprefix(shared)}" if name.startswith(shared) else name


def private_folders(root: str, top: str | None) -> tuple[str, str] | None:
    """Where the store in `root` keeps what is not the team's: for all worktrees, and for this one. None outside git.

    `top` is that of the working tree around `root`.
    """
    if top is None or not _is_trusted(top, root):
        return None
    own = git.own_folder(top)
    common = git.common_folder(own)
    if not git.is_git_folder(common):  # such as a worktree in a container that lacks its repository
        return None
    label = _label("keepfs", os.path.relpath(root, top))
    shared = _shared_folder(common, label)
    return None if _is_kept_elsewhere(root, top, shared) else (shared, os.path.join(own, label))


def _is_kept_elsewhere(root: str, top: str, shared: str) -> bool:
    """Whether the store is only mounted or linked into the working tree, as an agent's disk or a volume is.

    It is meant to outlast this checkout, so its private files stay with it.
    """
    folder = os.path.join(root, FOLDER)
    with suppress(OSError):
        device = os.stat(top).st_dev
        if os.stat(root).st_dev != device or os.path.islink(folder):
            return True
        # A sandbox may mount `.keepfs` apart from a repository that already has the store's private files.
        return os.stat(folder).st_dev != device and not os.path.isdir(shared)
    return False


def former_folders(root: str, top: str) -> Iterator[str]:
    """Where the private files were before the store's folder became a repository of its own, or a submodule."""
    yield os.path.join(git.common_folder(git.own_folder(top)), _label("keepfs", os.path.relpath(root, top)))
    for outer in git.upward(os.path.dirname(top)):
        if outer != top and git.is_top(outer) and (found := private_folders(root, outer)) and found[0] == found[1]:
            yield found[0]


def tops_in(folder: str) -> list[str]:
    """The private folders that are in this one. A link does not count: a cloned repository could aim it anywhere."""
    found = (top for top in PRIVATE_TOPS if os.access(f"{folder}/{top}", os.F_OK))
    real = (top for top in found if not any(os.path.islink(f"{folder}/{part}") for part in (top, top.split("/")[0])))
    return [top for top in real if os.path.isdir(f"{folder}/{top}")]


def in_git(folder: str, shared: str, own: str) -> list[Route]:
    """The routes of the store `folder`, given its `private_folders`."""
    return [
        *(Route(name, shared) for name in (*PRIVATE_TOPS, SYNC_LINK)),
        *of_local_memories(shared),
        *(Route(name, own) for name in _OF_ONE_WORKTREE),
        Route(SYNC_DRAFTS, folder, ".sync.tmp"),
    ]


def _shared_folder(common: str, label: str) -> str:
    """Each worktree has its own clone of a submodule and deletes it when it goes, so a submodule uses the outer one."""
    for modules in git.upward(common):
        if os.path.basename(modules) == "modules" and git.is_git_folder(outer := os.path.dirname(modules)):
            submodule = _label("keepfs-submodule", os.path.relpath(common, modules))
            return os.path.join(_shared_folder(git.common_folder(outer), submodule), label)
    return os.path.join(common, label)


def _label(word: str, path: str) -> str:
    """One folder's name for a relative path, such as `keepfs@services%2Fapi`."""
    if path == os.curdir:
        return word
    escaped = path.replace("%", "%25").replace(os.sep, "%2F")
    return f"{word}@{escaped if len(os.fsencode(escaped)) <= 200 else names.derived_id(ascii(escaped))}"


def path_in_label(name: str) -> str | None:
    """The path in its repository of the store whose private folder has this name. None if it is not such a name."""
    word, _, escaped = name.partition("@")
    return (escaped.replace("%2F", os.sep).replace("%25", "%") or os.curdir) if word == "keepfs" else None


def _is_trusted(top: str, root: str) -> bool:
    """False for a stranger's repository around the store, as anyone could make in /tmp."""
    if top == root or os.name == "nt":
        return True
    try:
        owner = os.lstat(os.path.join(top, ".git")).st_uid
        return owner == os.geteuid() or owner == os.stat(root).st_uid
    except OSError:
        return False
