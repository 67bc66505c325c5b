"""One store: finding it, locking it, and adding files to it. `routes.py` says which folder holds each file."""

from __future__ import annotations

import errno
import os
import stat
from _thread import get_ident
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property

from keepfs.errors import ConflictError, InvalidInputError, NotFoundError, StorageError
from keepfs.store import git, routes
from keepfs.store.routes import AUDIT as AUDIT
from keepfs.store.routes import EVENTS as EVENTS
from keepfs.store.routes import FOLDER as FOLDER
from keepfs.store.routes import LOCAL as LOCAL
from keepfs.store.routes import LOCK, TEAM_SCRATCH, Route
from keepfs.store.routes import MEMORY as MEMORY
from keepfs.store.routes import RECEIPTS as RECEIPTS
from keepfs.store.routes import SCRATCH as SCRATCH
from keepfs.store.routes import SYNC as SYNC
from keepfs.store.routes import SYNC_DRAFTS as SYNC_DRAFTS
from keepfs.store.routes import SYNC_LINK as SYNC_LINK
from keepfs.store.routes import SYNC_LOCK as SYNC_LOCK
from keepfs.system import files, machine
from keepfs.system.lock import locked

IGNORE = ".gitignore"

_HAVE_OTHER_NAMES = tuple(f"{name}/" for name in (*routes.PERSONAL, f"{LOCAL}/{MEMORY}", f"{LOCAL}/{EVENTS}"))
_FILES_WORTH_ONE_SYNC = 32
_SIDECAR = "._"  # on a disk of another system, macOS keeps a file's attributes in a second file with this prefix


def find_store(start: str, *, search: bool) -> Store:
    """The store in `start`, or with `search` the nearest one above it in the same repository."""
    start = os.path.realpath(start)
    if not os.path.isdir(start):
        raise NotFoundError(f"{start} is not a folder. Check the path, or run `keepfs init` to make a store there.")
    if os.path.basename(start) == FOLDER:
        return Store(os.path.dirname(start))
    passed = []
    for folder in git.upward(start):
        if search or folder == start:
            if _holds_store(folder):
                return Store(folder)
            passed.append(folder)
        if git.is_top(folder) and not git.is_submodule(folder):
            break
    # A worktree whose branch has no store shares that of the main checkout.
    if main := git.main_checkout(folder):
        for here in passed:
            if _holds_store(twin := os.path.normpath(os.path.join(main, os.path.relpath(here, folder)))):
                return Store(twin, code_root=here)
    # A branch from before `init` has none of the team's files, but the private ones are still there.
    for store in map(Store, passed):
        if store.exists() and not os.path.isdir(store.path(routes.NO_STORE)):
            return store
    raise NotFoundError(_no_store(start, folder, search))


def find_store_or_none(start: str, *, search: bool) -> Store:
    """As `find_store`, but where there is none this gives a store that has only what is not the team's."""
    try:
        return find_store(start, search=search)
    except NotFoundError as error:
        start = os.path.realpath(start)
        if not os.path.isdir(start) or not (search or find_store_or_none(start, search=True).absence):
            raise
        top = next((folder for folder in git.upward(start) if git.is_top(folder) and not git.is_submodule(folder)), "")
        store = Store(top) if top else None
        if not (store and store.is_in_git):  # there is no project, so receipts and the index need another home
            store = Store(routes.no_project_root(), start, in_one_folder=True)
        store.absence = str(error) if "--root" in str(error) else f"{error} If it is elsewhere, give --root."
        return store


def _no_store(start: str, top: str, search: bool) -> str:
    if above := search and next(filter(_holds_store, git.upward(top)), None):
        return (
            f"No keepfs store in the repository {top}. Run `keepfs init` there to make one. The store in {above} is "
            f"outside the repository: to use it, give `--root {above}` or set KEEPFS_ROOT."
        )
    where = f"{start} or above it" if search else start
    return f"No keepfs store in {where}. Run `keepfs init` to make one."


def _holds_store(folder: str) -> bool:
    return os.path.isdir(os.path.join(folder, FOLDER))


def shown(name: str) -> str:
    """One of the team's files as users see it: from the project's root. `Store.shown` takes any name."""
    return f"{FOLDER}/{name}"


class Store:
    """Every `name` is a path with forward slashes, as it would be inside `.keepfs/`. `path` says where it is."""

    def __init__(self, root: str, code_root: str | None = None, *, in_one_folder: bool = False) -> None:
        """`in_one_folder` keeps everything in `.keepfs/`, even if there is a repository around it."""
        self.root = root
        self.code_root = code_root or root
        """What anchors are relative to: the root, or the same folder in the worktree that opened the store."""
        self._holder: tuple[int, int] | None = None
        self.folder = os.path.join(root, FOLDER)
        self.private_folder = self.folder
        """Where all that is not the team's is kept. Outside git it is `folder`."""
        self.absence: str | None = None
        """If `init` has not run here, the message that says so. Nothing is written to the working tree then."""
        self.personal_root: str | None = None
        """The person's own store, if its memories are among this one's."""
        self.routes: tuple[Route, ...] = ()
        """The names that are not simply in `folder`, the most specific first."""
        self._routed: tuple[str, ...] = ()
        self._set_routes((*routes.of_local_memories(self.folder), *routes.of_derived_memories(root)))
        self._home = Route("", self.folder)
        self._in_git: list[Route] = []
        self._in_one_folder = in_one_folder
        self.top: str | None = None
        """The top of the working tree around the store. None outside git."""
        self._is_locked_out: bool | None = None
        self.follow_repository()

    @cached_property
    def is_personal(self) -> bool:
        """Whether this is the person's own store itself."""
        return self.root == routes.personal_root()

    @property
    def is_in_git(self) -> bool:
        """Whether the private files are kept in git's folder."""
        return self.private_folder != self.folder

    def follow_repository(self) -> None:
        """Set the routes by the repository around the store, which may have been made or deleted since last time."""
        if self.absence and self.is_in_git and os.path.isdir(self.folder):
            self.absence = None
        root = routes.real_root(self.root)
        top = None if self._in_one_folder else git.top_of(root)
        if top == self.top:
            return
        private = routes.private_folders(root, top)
        in_git = routes.in_git(self.folder, *private) if private else []
        self._set_routes([*in_git, *(route for route in self.routes if route not in self._in_git)])
        self.private_folder = private[0] if private else self.folder
        self._home = Route("", self.folder, drafts=TEAM_SCRATCH if private else SCRATCH)
        self._in_git, self.top, self._is_locked_out = in_git, top, None

    def twins(self) -> Iterator[str]:
        """Where this store's root is, or would be, in each other worktree. All of them share its private files."""
        if self.top and self.is_in_git:
            inner = os.path.relpath(routes.real_root(self.root), self.top)
            roots = (os.path.normpath(os.path.join(top, inner)) for top in (self.top, *git.worktrees(self.top)))
            yield from (root for root in dict.fromkeys(roots) if root != self.root)

    def add_personal(self) -> None:
        """Show the personal store's memories among this one's, unless this is that store."""
        if (root := routes.personal_root()) != self.root:
            self.personal_root = root
            self._set_routes((*routes.of_personal_memories(root), *self.routes))

    def is_unseen(self, name: str) -> bool:
        """Whether a name is the personal store's, and that was not added. Others who share the index keep it fresh."""
        return not self.personal_root and routes.is_personal(name)

    def is_empty_stand_in(self) -> bool:
        """Whether `init` has not run here, and there are no local or personal memories either."""
        own = (name for name in self.routed_below(MEMORY) if not routes.is_derived(name))
        return bool(self.absence) and not any(os.path.isdir(self.path(name)) for name in own)

    def _set_routes(self, every: Iterable[Route]) -> None:
        self.routes = tuple(sorted(every, key=lambda route: -len(route.name)))
        self._routed = tuple(dict.fromkeys(route.name for route in self.routes))

    def is_locked_out(self) -> bool:
        """Whether this process cannot write to git's folder, as in some agents' sandboxes.

        Then it reads both places and writes to `.keepfs/`, in folders that git ignores on every branch. The next
        process that can write to git's folder moves those files in.
        """
        if self._is_locked_out is None:
            self._is_locked_out = self.is_in_git and not _is_writable(self.private_folder, bool(self.absence))
        return self._is_locked_out

    @property
    def is_split(self) -> bool:
        """Whether this process has found that it `is_locked_out`. To ask this writes nothing."""
        return bool(self._is_locked_out)

    def _stand_in(self, name: str) -> str | None:
        """Where a process that is known to be locked out of git's folder writes this name. None for any other."""
        return self._in_working_tree(name) if self.is_split and self._is_in_git_folder(name) else None

    def _in_working_tree(self, name: str) -> str:
        return f"{self.folder}/{self.route(name).inside(name)}"

    def _is_in_git_folder(self, name: str) -> bool:
        return (route := self.route(name)) in self._in_git and route.base != self.folder

    def _route_to_write(self, name: str) -> Route:
        route, is_locked_out = self.route(name), self._is_in_git_folder(name) and self.is_locked_out()
        if self.absence and is_locked_out:
            raise StorageError(f"Cannot write to {self.private_folder}: git's folder is read-only here. {self.absence}")
        if self.absence and route is self._home and (self.is_in_git or not f"{name}/".startswith(f"{LOCAL}/")):
            raise NotFoundError(self.absence)
        if self.top is None or (self.is_in_git and not is_locked_out):
            return route
        tops = [top for top in routes.PRIVATE_TOPS if f"{route.inside(name)}/".startswith(f"{top}/")]
        if not (self.is_in_git or (tops and route.base == self.folder)):
            return route
        # A private file must go into the working tree. The store's own `.gitignore` is not on every branch.
        for top in {LOCAL, *tops}:
            make_folder(self.folder, top)
            if not os.path.lexists(ignore := f"{self.folder}/{top}/{IGNORE}"):
                files.replace_file(ignore, b"*\n")
        return Route(route.name, self.folder, route.inner)

    def route(self, name: str) -> Route:
        if name.startswith(self._routed):
            for route in self.routes:
                if route.covers(name):
                    return route
        return self._home

    def routed_below(self, folder: str) -> list[str]:
        """The names below a folder that a listing of it does not show, since they are elsewhere on disk."""
        return [name for name in self._routed if not folder or name.startswith(f"{folder}/")]

    def exists(self) -> bool:
        return bool(self.absence) or os.path.isdir(self.folder) or os.path.isdir(self.private_folder)

    def path(self, name: str) -> str:
        if not name.startswith(self._routed):
            return f"{self.folder}/{name}"
        path, stand_in = self.route(name).path(name), self._stand_in(name)
        return stand_in if stand_in and (os.path.lexists(stand_in) or not os.path.lexists(path)) else path

    def places(self, folder: str) -> list[str]:
        """The folders on disk that hold a folder's files. There are two only for a process that `is_locked_out`."""
        path = self.path(folder)
        if path == self._stand_in(folder) and os.path.isdir(other := self.route(folder).path(folder)):
            return [path, other]
        return [path]

    def shown(self, name: str) -> str:
        """A name as users see it: its path from the project's root, or its whole path if it is outside the root."""
        if not name.startswith(self._routed):
            return shown(name)
        return self.path(name).removeprefix(os.path.join(self.root, "")).replace(os.sep, "/")

    def name_of(self, path: str) -> str:
        """The name of a file, given its `shown` path or its whole path."""
        if not path.startswith(f"{FOLDER}/") or path.startswith(f"{FOLDER}/{LOCAL}/"):
            whole = os.path.normpath(os.path.join(self.root, path))
            for route in self.routes:
                for place in filter(None, (route.path(route.name), self._stand_in(route.name))):
                    if f"{whole}{os.sep}".startswith((start := os.path.normpath(place)) + os.sep):
                        return route.name + whole[len(start) :].replace(os.sep, "/")
        return f"/{path}".rpartition(f"/{FOLDER}/")[2].removeprefix("/")

    def unused(self, name: str) -> str:
        """This name, or if a file has it (a damaged copy of the same memory, say), one that is free."""
        stem, dot, suffix = name.rpartition(".")
        return f"{stem}-{os.urandom(4).hex()}{dot}{suffix}" if os.path.lexists(self.path(name)) else name

    @property
    def holds_lock(self) -> bool:
        return self._holder == (os.getpid(), get_ident())

    @contextmanager
    def lock(self) -> Iterator[None]:
        """The writers' lock, which its holder may take again. Readers need none, because files appear whole."""
        if self.holds_lock:
            yield
            return
        if not self.exists():
            raise NotFoundError(f"{self.folder} is gone. Open the store again where it is now.")
        with ExitStack() as locks:
            path = self.route(LOCK).path(LOCK)
            if self.is_locked_out() and os.path.exists(path):
                locks.enter_context(locked(path, read_only=True))
            with files.explained("write to", self.folder if self.is_split else self.private_folder):
                self.make_folder(LOCAL)
            locks.enter_context(locked(self._stand_in(LOCK) or path))
            self._holder = (os.getpid(), get_ident())
            try:
                yield
            finally:
                self._holder = None

    def has_link(self, name: str) -> bool:
        route = self.route(name)
        inner = route.inside(name)
        return _has_link(route.base, inner) or bool(self._stand_in(name) and _has_link(self.folder, inner))

    def walk(self, top: str) -> Iterator[str]:
        """The names of all files under a folder, wherever they are. With "." it is all, each as `./name`.

        Links to folders are not followed. Sidecars are left out, and so are the personal store's files.
        """
        prefix, top = ("./", "") if top == "." else ("", top)
        for start in (top, *self.routed_below(top)):
            if routes.is_personal(start) or (start and self.has_link(start)):
                continue
            route = self.route(start)
            if start != top and os.path.isfile(self.path(start)):
                yield prefix + start
            found = (name for place in self.places(start) for name in _files_in(place.rstrip("/"), start))
            own = (name for name in dict.fromkeys(found) if self.route(name) is route)
            yield from (prefix + name for name in own if not name.startswith(_HAVE_OTHER_NAMES))

    def make_folder(self, name: str) -> None:
        route = self._route_to_write(name)
        make_folder(route.base, route.inside(name))

    def path_to_write(self, name: str) -> str:
        """Where to write a file, or add to it. Its folder is made."""
        route = self._route_to_write(name)
        make_folder(route.base, route.inside(name).rpartition("/")[0])
        path = route.path(name)
        if path != (present := self.path(name)) and os.path.isfile(present):
            with open(present, "rb") as file:
                files.replace_file(path, file.read())
        return path

    def read(self, name: str, limit: int) -> bytes | None:
        with files.explained("read", self.shown(name)):
            try:
                return files.read_bytes(self.path(name), limit)
            except FileNotFoundError:
                return None
            except InvalidInputError as error:
                raise StorageError(f"{self.shown(name)}: {error}") from None

    def replace(self, name: str, data: bytes | None, *, was: bytes | None, limit: int) -> None:
        """Change a file that people also edit, or with None delete it, if it still holds what the caller read."""

        def check_unchanged() -> None:
            if self.read(name, limit) != was:
                raise ConflictError(f"{self.shown(name)} changed since it was read. Read it again, then retry.")

        with self.lock(), files.explained("write", self.shown(name)):
            if data is not None:
                self.check_within_reach(name)
                self.overwrite(name, data, check_unchanged)
            else:
                check_unchanged()
                self.remove(name)

    def overwrite(
        self, name: str, data: bytes, still_wanted: Callable[[], None] | None = None, *, mode: int = 0
    ) -> None:
        """`files.replace_file`, for one of the store's files."""
        files.replace_file(self.path_to_write(name), data, still_wanted, mode=mode)

    def prune(self, folder: str) -> None:
        """Remove a folder if it is empty, and likewise those above it. After a purge, even its name could be a leak."""
        with suppress(OSError):
            while folder.count("/") > 1:
                os.rmdir(self.path(folder))
                folder = folder.rpartition("/")[0]

    def remove(self, name: str) -> None:
        self.check_within_reach(name)
        paths = {self.path(name)}
        if self._is_in_git_folder(name) and not _has_link(self.folder, self.route(name).inside(name)):
            paths.add(self._in_working_tree(name))  # a private file that git tracks was copied, not moved
        for path in filter(os.path.lexists, paths):
            with files.explained("delete", self.shown(name)), suppress(FileNotFoundError):
                folder, file = os.path.split(path)
                with suppress(OSError):  # a sidecar's name has the memory's first words in it
                    os.remove(f"{folder}/{_SIDECAR}{file}")
                os.remove(path)
                machine.sync_folder(folder)

    def check_within_reach(self, name: str) -> None:
        """Refuse to change a file that a stand-in would only hide, since its text would stay."""
        if self._stand_in(name) and os.path.lexists(path := self.route(name).path(name)):
            raise StorageError(
                f"Cannot change {path}: git's folder is read-only here. Run this outside the sandbox, or let it write "
                f"to {self.private_folder}."
            )

    def add(self, contents: Mapping[str, bytes]) -> dict[str, tuple[int, int]]:
        """Add new files, with the lock held. All are durable on return, and each appears whole or not at all.

        Returns the stamp of each of their folders just before and just after.
        """
        folders = {name.rpartition("/")[0] for name in contents}
        with files.explained("write to", self.shown(min(folders))):
            homes = {folder: self._route_to_write(folder) for folder in folders}
        stem = os.urandom(6).hex()
        waiting = {}
        for number, name in enumerate(contents):
            home = homes[name.rpartition("/")[0]]
            waiting[f"{home.base}/{home.drafts}/{stem}-{number}.tmp"] = name
        many = len(contents) >= _FILES_WORTH_ONE_SYNC
        try:
            with files.explained("write to", self.shown(min(folders))):
                for base, drafts in {(home.base, home.drafts) for home in homes.values()}:
                    make_folder(base, drafts)
                for folder in folders:
                    self.make_folder(folder)
                for temporary, name in waiting.items():
                    files.write_new(temporary, contents[name], sync=not many)
                if many and not all(map(machine.sync_file_system, {home.base for home in homes.values()})):
                    for temporary in waiting:
                        files.sync_file(temporary)
                before = {folder: files.stamp(os.lstat(self.path(folder))) for folder in folders}
                for temporary, name in list(waiting.items()):
                    os.rename(temporary, self.path(name))
                    del waiting[temporary]
                stamps = {folder: (before[folder], self._settle(folder)) for folder in folders}
                for folder in folders:
                    machine.sync_folder(self.path(folder))
                return stamps
        finally:
            for temporary in waiting:
                with suppress(OSError):
                    os.remove(temporary)

    def _settle(self, folder: str) -> int:
        files.settle(self.path(folder))
        return files.settled_stamp(os.lstat(self.path(folder)))


def make_folder(base: str, inner: str) -> None:
    """Create a folder in `base` durably, and never through a link, which a cloned repository could aim anywhere."""
    if not os.path.isdir(base):
        make_folder(*os.path.split(base))
    path = base
    for part in filter(None, inner.split("/")):
        parent, path = path, f"{path}/{part}"
        try:
            mode = os.lstat(path).st_mode
        except FileNotFoundError:
            with suppress(FileExistsError):
                os.mkdir(path)
            machine.sync_folder(parent)
            continue
        if not stat.S_ISDIR(mode):
            cause = files.NOT_FOLLOWED if stat.S_ISLNK(mode) else "It is a file, not a folder. Move it away."
            raise StorageError(f"Cannot write to {path}. {cause}")


def _has_link(base: str, inner: str) -> bool:
    steps = inner.split("/")
    return any(os.path.islink("/".join([base, *steps[: depth + 1]])) for depth in range(len(steps)))


def _files_in(place: str, name: str) -> Iterator[str]:
    """The names of the files under the folder `name`, which is at `place`."""
    for folder, _, found in os.walk(place):
        inner = name + folder[len(place) :].replace(os.sep, "/")
        yield from (f"{inner}/{file}".lstrip("/") for file in sorted(found) if not file.startswith(_SIDECAR))


def _is_writable(private_folder: str, has_no_store: bool) -> bool:
    """Try it, since `os.access` does not know of every sandbox. A full disk is left for the write itself to report."""
    try:
        make_folder(private_folder, routes.NO_STORE if has_no_store else LOCAL)
        os.mkdir(trial := f"{private_folder}/{LOCAL}/.{os.urandom(4).hex()}")
        with suppress(OSError):
            os.rmdir(trial)
    except OSError as error:
        return error.errno not in (errno.EROFS, errno.EACCES, errno.EPERM)
    return True
