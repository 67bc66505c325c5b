"""`/memory`: namespaces as folders, and notes as files."""

from __future__ import annotations

import re
from contextlib import suppress

from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, NotFoundError, RefusedError
from keepfs.model import limits, names
from keepfs.model.fields import note_name
from keepfs.model.results import Entry
from keepfs.tree import details, manual, views
from keepfs.tree.authors import has_headings, own_share, render, section
from keepfs.tree.details import rescue
from keepfs.tree.nodes import (
    HELP,
    Context,
    File,
    Folder,
    Info,
    Listing,
    Node,
    NotEmptyError,
    OutOfBoundsError,
    fixed,
    missing,
    stored_size,
    unchecked_part,
)
from keepfs.tree.rivals import about_rivals

# The names that editors and tools give to their temporary files, which must never become memories.
_ALWAYS_SCRATCH = re.compile(
    r"""
      \..* | .*~ | \#.*\#                                  # hidden (swap, lock, AppleDouble, rsync), backup, autosave
    | .*\.(?:tmp|temp|swp|swo|swx|bak|crswap)
    | .*\.tmp[.-]?\d[\w.-]* | .*\.tmp\.(?!md$|txt$)[\w.-]+  # with a process id or a random part after it
    | .*___jb_(?:tmp|old)___ | .*\.sb-[0-9a-f]{8}-\w{6}     # JetBrains, macOS
    """,
    re.VERBOSE | re.DOTALL,
)
# These could be real names, such as `sediments`, so they count only if the file is created the way mkstemp does it.
# Vim's probe file `4913` needs no rule: it stays empty, and an empty file is never a note.
_FROM_MKSTEMP = re.compile(r"(?:sed|XX)[A-Za-z0-9]{6}|tmp[a-z0-9_]{8}(?:\.\w+)?|tmp\.[A-Za-z0-9]{10}")


def is_scratch(name: str, *, by_mkstemp: bool = False) -> bool:
    return bool(_ALWAYS_SCRATCH.fullmatch(name) or (by_mkstemp and _FROM_MKSTEMP.fullmatch(name)))


EMPTY = "An empty text is not stored, so the note is as it was. Use rm to delete it."
_EVENTS = f"{names.SHARED}/events"


class Namespaces(Folder):
    help = manual.MEMORY

    def __init__(self, context: Context) -> None:
        self._context = context

    def list(self) -> Listing:
        listing = super().list() | {names.PRIVATE: True, names.SHARED: True}
        if self._context.memory.folders.exists(names.USERS):
            listing[names.USERS] = True
        return listing

    def child(self, name: str) -> Node:
        if name in (names.PRIVATE, names.SHARED, names.USERS):
            return (NoteFolder if name == names.SHARED else OwnersFolder)(self._context, name)
        return views.view(self._context, None, name) or super().child(name)


class NoteFolder(Folder):
    """A namespace. Its help file can be read but is not listed, so that `cp -r` and `grep -r` meet only notes."""

    help = manual.MEMORY

    def __init__(self, context: Context, namespace: str) -> None:
        self._context = context
        self._memory = context.memory
        self.namespace = namespace

    def info(self) -> Info:
        if self.namespace not in names.TOPS and not _is_folder(self._context, self.namespace):
            raise missing()
        return super().info()

    def list(self) -> Listing:
        self.info()
        return dict.fromkeys(self._memory.notes.names(self.namespace), False) | self._folders()

    def child(self, name: str) -> Node:
        if name == HELP or name.startswith(":"):
            return views.view(self._context, self.namespace, name) or super().child(name)
        if detail := details.detail(self._context, f"{self.namespace}/{name}"):
            return detail
        is_folder = _is_folder(self._context, f"{self.namespace}/{name}")
        return self.folder(name) if is_folder else Note(self._context, self.namespace, name)

    def folder(self, name: str) -> NoteFolder:
        return NoteFolder(self._context, f"{self.namespace}/{name}")

    def remove(self) -> None:
        self._check_movable()
        try:
            self._memory.folders.remove(self.namespace, if_empty=True)
        except ConflictError as error:
            raise NotEmptyError(str(error)) from None
        _keep(self._context, self.namespace.rpartition("/")[0])

    def move(self, to: str) -> None:
        self._check_movable()
        try:
            self._memory.folders.move(self.namespace, to)
        except ConflictError as error:
            raise NotEmptyError(str(error)) from None
        _keep(self._context, self.namespace.rpartition("/")[0])

    def _check_movable(self) -> None:
        if self.namespace in (*names.TOPS, names.private_namespace(self._memory.agent)):
            raise fixed("this folder is always there")

    def _folders(self) -> Listing:
        return dict.fromkeys(self._memory.folders.list(self.namespace), True)


class OwnersFolder(NoteFolder):
    """`private` or `users`, which hold a folder for each owner and no notes."""

    def list(self) -> Listing:
        return {HELP: False} | self._folders()

    def child(self, name: str) -> Node:
        if name == HELP or name.startswith(":"):
            return super().child(name)
        if self.namespace == names.USERS:
            return UserFolder(self._context, f"{self.namespace}/{name}")
        if name != (own := names.folder_name(self._memory.agent)):
            raise OutOfBoundsError(f"Only its owner sees a private folder. Yours is /memory/private/{own}.")
        return self.folder(name)


class UserFolder(NoteFolder):
    def make_folder(self) -> None:
        self._memory.folders.make(self.namespace)


class Note(File):
    """A name in a folder. Until it is written or made a folder, nothing is there."""

    is_live = True

    def __init__(self, context: Context, namespace: str, name: str) -> None:
        self._context = context
        self._memory = context.memory
        self.namespace, self.name, self.path = namespace, name, f"{namespace}/{name}"

    def versions(self) -> list[Entry]:
        try:
            return self._memory.notes.read(self.path)
        except InvalidInputError:  # a name that no note can have
            return []

    def info(self) -> Info:
        if not (versions := self.versions()):
            raise self._absence()
        return Info(size=len(render(versions).encode()), modified=versions[-1].created, is_writable=True)

    def peek(self) -> str:
        if not (versions := self.versions()):
            raise missing()
        return render(versions)

    def check(self, text: str, *, append: bool = False, passed: int = 0) -> None:
        self._check_name()
        part = unchecked_part(text, passed)
        own, changed = (text, []) if append else self._own_share(text, is_whole=False)
        if changed and self._is_as_before(own):
            raise _not_yours(changed)
        size = stored_size(own)
        try:
            self._memory.notes.check(self.path, part, size=size, append=append)
        except InvalidInputError:
            stored_size(text + self.peek() if append and self.versions() else "")  # raises EFBIG if that is the cause
            raise

    def check_place(self) -> None:
        """Refuse unless this agent may write in the note's folder."""
        self._memory.folders.check(self.namespace, "")

    def write(self, text: str, *, append: bool = False) -> str | None:
        self._check_name()
        notes = self._memory.notes
        if append:
            if text.strip() or (text and self._own_versions()):
                notes.append(self.path, text, as_file=True)
            return None
        versions = self.versions()
        if not text.strip() or (versions and text == render(versions)):
            self.check_place()
            return EMPTY if versions and not text.strip() else None
        own, changed = self._own_share(text)
        if own != text and self._is_as_before(own):
            self.check_place()
            if changed:
                raise _not_yours(changed)
            return "Nothing changed: the lines that name the authors, and their order, are not part of the note."
        if not own:
            return self.withdraw()
        saved = notes.write(self.path, own, as_file=True)
        if saved.outcome == "duplicate":
            others = [str(version.author) for version in versions if version not in self._own_versions()]
            return f"Nothing changed: your version says that already, and {_whose(others)}." if others else None
        return (
            f"Your version was stored, but {_whose(changed)}, and stays as it was." if changed else about_rivals(saved)
        )

    def withdraw(self) -> str | None:
        """Retire this agent's version, and leave the others'."""
        if not (versions := self.versions()):
            return None
        if not (retired := self._own_versions()):
            raise _not_yours([str(version.author) for version in versions])
        self._memory.notes.delete(self.path, own_only=True)
        _keep(self._context, self.namespace)
        return f"Nothing was left of your version, so it is withdrawn. `keepfs restore {retired[-1].id}` undoes that."

    def revision(self) -> str:
        return " ".join(version.id for version in self._own_versions())

    def rescue(self, text: str) -> str | None:
        own = self._own_share(text)[0]
        return None if self._is_as_before(own) else rescue(self._memory, self.name, own)

    def make_folder(self) -> None:
        if self.versions():
            raise ConflictError("A note has that name. Choose another.")
        self._memory.folders.make(self.path)

    def remove(self) -> None:
        self._memory.notes.delete(self.path)
        _keep(self._context, self.namespace)

    def move(self, to: Note) -> str | None:
        to._check_name()
        text = self.peek()
        if to._own_share(text)[0] != text:  # this is an edited copy of a note with several authors, being put back
            self.check_place()
            remark = to.write(text)
            if to.versions() and (readers := self._memory.notes.readers(to.path)):
                with suppress(RefusedError):  # a private copy is hidden already
                    self._memory.notes.share(self.path, readers)
            self.remove()
            return remark
        self._memory.notes.move(self.path, to.path)
        _keep(self._context, self.namespace)
        return None

    def _absence(self) -> NotFoundError:
        """The error for a missing name. It names the policy if that hides a folder there, as a write stops here."""
        if "." not in self.name:
            with suppress(InvalidInputError):
                if not (read := self._memory.policy.explain(self._memory.agent, self.path).read).allowed:
                    return OutOfBoundsError(f"No folder there is yours to see, as {read.reason}.")
        return missing()

    def _own_versions(self) -> list[Entry]:
        return [version for version in self.versions() if version.author in (None, self._memory.agent)]

    def _is_as_before(self, own: str) -> bool:
        return own.strip("\n") == "\n".join(map(section, self._own_versions()))

    def _own_share(self, text: str, *, is_whole: bool = True) -> tuple[str, list[str]]:
        if not has_headings(text):
            return text, []
        history = self._memory.notes.history(self.path)
        return own_share(text, self.versions(), history, self._memory.agent, is_whole=is_whole)

    def _check_name(self) -> None:
        note_name("A note's name", self.name)
        if is_scratch(self.name):
            raise InvalidInputError(
                "That is the name of a hidden or temporary file, which no note has. Choose another."
            )
        if ".md:" in self.name:
            suffixes = ", ".join(f":{suffix}" for suffix in details.SUFFIXES)
            raise InvalidInputError(f"A note has no {limits.echo(self.name.rpartition('.md')[2])}. Use {suffixes}.")


def _whose(others: list[str]) -> str:
    return f"the version by {', '.join(others)} is not yours to change"


def _not_yours(others: list[str]) -> RefusedError:
    return RefusedError(f"Refused: {_whose(others)}. Add your own with >>, or edit the text under your name.", "policy")


def _is_folder(context: Context, namespace: str) -> bool:
    memory, parts = context.memory, namespace.split("/")
    if len(parts) > limits.NESTING or not all(map(names.is_portable, parts)):
        return False
    if memory.folders.exists(namespace):
        return True
    # The folder for broadcasts needs no mkdir. It is listed once it holds something.
    is_open = namespace == _EVENTS and memory.policy.explain(memory.agent, namespace).read.allowed
    return is_open and not memory.notes.read(namespace)


def _keep(context: Context, namespace: str) -> None:
    """Keep a folder whose last note has just gone, as a disk would."""
    if namespace not in names.TOPS and not context.memory.folders.exists(namespace):
        with suppress(KeepfsError):
            context.memory.folders.make(namespace)
