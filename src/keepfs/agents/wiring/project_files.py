"""A project's or a person's files as text, with edits kept in memory until all of them can be written."""

from __future__ import annotations

import difflib
import io
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from keepfs.errors import ConflictError, InvalidInputError, KeepfsError
from keepfs.system import files

_TOKEN = re.compile(r"\w+|\s+|.")


class OutsideError(InvalidInputError):
    """A symbolic link leads out of the project, or into .git. A cloned repository must not make keepfs write there."""


@dataclass
class File:
    path: str
    """With links resolved. Relative to the root for a project's file, and absolute for a person's."""
    stored: bytes | None
    """The bytes on disk when it was opened."""
    before: str | None
    """Those bytes as text."""
    text: str | None
    """The text with the edits so far. None if the file is absent, or is to be deleted."""

    def encoded(self) -> bytes | None:
        """The bytes to write: in the encoding that the file had, and with its byte order mark if it had one."""
        if self.text is None:
            return None
        stored = self.stored or b""
        encoding = files.encoding_of(stored)
        mark = "\ufeff".encode(encoding)
        return (mark if stored.startswith(mark) else b"") + self.text.encode(encoding, "surrogateescape")


class ProjectFiles:
    _most_bytes = 1024 * 1024
    _new_mode = 0
    """The permissions of a new file. 0 leaves them to the umask."""

    def __init__(self, root: str) -> None:
        self.root = os.path.realpath(root)
        self._opened: dict[str, File] = {}

    def open(self, name: str) -> File:
        """The file with this name, read once. Two names for one file give one object, and a link stays a link."""
        path = self.resolve(name)
        if os.path.isabs(path) or ".git" in path.lower().split("/"):
            raise OutsideError("A symbolic link leads out of the project's files, and keepfs does not write there.")
        return self.open_own(path)

    def open_own(self, path: str) -> File:
        """As `open`, for a file of keepfs itself, which may be anywhere."""
        if path not in self._opened:
            stored = self._read(path)
            text = None if stored is None else _decode(stored)
            self._opened[path] = File(path, stored, text, text)
        return self._opened[path]

    def peek(self, name: str) -> str | None:
        """The file's text, or None if it is absent or cannot be read."""
        with suppress(KeepfsError):
            return self.open(name).text
        return None

    def resolve(self, name: str) -> str:
        """The path with links resolved: relative to the root, or absolute if it leads outside."""
        real = os.path.realpath(os.path.join(self.root, name))
        return real.removeprefix(os.path.join(self.root, "")).replace(os.sep, "/")

    def exists(self, name: str) -> bool:
        return os.path.lexists(os.path.join(self.root, name))

    def changed(self) -> list[File]:
        return [file for file in self._opened.values() if file.text != file.before]

    def diff(self, file: File) -> str:
        """The file's edits as a diff that `git apply` accepts."""
        source = "/dev/null" if file.before is None else f"a/{file.path}"
        target = "/dev/null" if file.text is None else f"b/{file.path}"
        lines = difflib.unified_diff(_lines(file.before or ""), _lines(file.text or ""), source, target)
        return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)

    def write(self, kept_folders: set[str]) -> None:
        """Write every changed file, or undo them all on a failure. Remove emptied folders, except `kept_folders`."""
        done: list[File] = []
        try:
            for file in self.changed():
                self._put(file.path, file.stored, file.encoded())
                done.append(file)
        except BaseException:
            for file in done:
                with suppress(KeepfsError):
                    self._put(file.path, file.encoded(), file.stored)
            raise
        finally:
            for file in self.changed():
                folder = os.path.dirname(file.path)
                with suppress(OSError):
                    while folder and folder not in kept_folders:
                        os.rmdir(os.path.join(self.root, folder))
                        folder = os.path.dirname(folder)

    def empty_folder_above(self, file: File) -> str | None:
        """The nearest existing folder above the file, if that folder is empty."""
        folder = os.path.dirname(file.path)
        while folder and not self.exists(folder):
            folder = os.path.dirname(folder)
        with suppress(OSError):
            return folder if folder and not os.listdir(os.path.join(self.root, folder)) else None
        return None

    def _read(self, path: str) -> bytes | None:
        with files.explained("read", path), suppress(FileNotFoundError):
            return files.read_bytes(os.path.join(self.root, path), self._most_bytes)
        return None

    def _put(self, path: str, old: bytes | None, new: bytes | None) -> None:
        """Replace the file, or delete it if `new` is None. Raises ConflictError if it no longer holds `old`."""
        full = os.path.join(self.root, path)
        check_unchanged = partial(self._check_unchanged, path, old)
        with files.explained("write", path):
            if old is not None:  # a rename would silently replace a read-only file
                os.close(os.open(full, os.O_WRONLY))
            if new is None:
                check_unchanged()
                os.remove(full)
            else:
                os.makedirs(os.path.dirname(full), exist_ok=True)
                files.replace_file(full, new, check_unchanged, mode=self._new_mode if old is None else 0)

    def _check_unchanged(self, path: str, old: bytes | None) -> None:
        if self._read(path) != old:
            raise ConflictError(f"{path} changed while keepfs was editing it. Nothing was changed: run this again.")


class UserFiles(ProjectFiles):
    """A person's own configs, by their full paths. Links are followed anywhere, as into a repository of dotfiles."""

    _most_bytes = 32 * 1024 * 1024  # Claude Code keeps its history of projects in the file that lists its servers
    _new_mode = 0o600  # hosts go on to keep tokens in these files

    def open(self, name: str) -> File:
        return self.open_own(self.resolve(name))

    def resolve(self, name: str) -> str:
        return os.path.realpath(name).replace(os.sep, "/")

    def diff(self, file: File) -> str:
        """Only the text that comes or goes. The lines around it, and the rest of its own line, may hold tokens."""
        from keepfs.gate.secrets import redacted

        old, new = file.before or "", file.text or ""
        lines = [f"--- {file.path}", f"+++ {file.path}"] if old != new else []
        for start, end, text in edits(old, new):
            for sign, part in (("-", old[start:end]), ("+", text)):
                lines += [f"{sign}{line}" for line in redacted(part).splitlines() if line.strip(" \t,")]
        return "".join(f"{line}\n" for line in lines)


def edits(old: str, new: str) -> list[tuple[int, int, str]]:
    """The edits that turn `old` into `new`, each as (start, end, text). They are found word by word."""
    was = _TOKEN.findall(old)
    now = _TOKEN.findall(new)
    head = _common(was, now)
    tail = _common(was[head:][::-1], now[head:][::-1])
    offset = len("".join(was[:head]))
    was, now = was[head : len(was) - tail], now[head : len(now) - tail]
    return [
        (offset + len("".join(was[:start])), offset + len("".join(was[:end])), "".join(now[new_start:new_end]))
        for change, start, end, new_start, new_end in difflib.SequenceMatcher(None, was, now).get_opcodes()
        if change != "equal"
    ]


def _common(first: list[str], second: list[str]) -> int:
    """How many words both lists start with."""
    differing = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))


def _decode(data: bytes) -> str:
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := files.as_text(data, "surrogateescape")):
            return text
    raise InvalidInputError("It is not text. Save it as UTF-8.")


def _lines(text: str) -> list[str]:
    """The lines with their endings. As in git, only a line feed ends a line."""
    return io.StringIO(text, newline="\n").readlines()
