"""Merge two versions of a file, where that is clean."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from keepfs.errors import InvalidInputError
from keepfs.store import scaffold
from keepfs.store.config import CONFIG
from keepfs.store.core import CORE
from keepfs.sync import protocol
from keepfs.system import files

_GIT_SECONDS = 20
_LINE_IDENTITY = re.compile(rb'"(?:at|id)": ?"([^"]*)"')


def base_of(path: str, data: bytes) -> bytes | None:
    """What to keep of an agreed version, to merge from and to bring it back. Audit trails merge without one."""
    return None if protocol.is_trail(path) else data


def has_changes(data: bytes, before: bytes, after: bytes) -> bool:
    """Whether a file has every line that was added between two versions, and none that was removed."""
    lines, old, new = (set(version.splitlines()) for version in (data, before, after))
    return old != new and new - old <= lines and not (old - new) & lines


def is_as_created(path: str, data: bytes) -> bool:
    """Whether a file is as `init` wrote it, apart from the project's name, and so holds nobody's work."""
    return re.sub(rb'(?m)^project = ".*"\n', b"", data.replace(b"\r\n", b"\n")) == _as_created(path)


def merged(path: str, base: bytes | None, ours: bytes, theirs: bytes) -> bytes | None:
    """Merge both sides' changes since `base`. Returns None if they clash, or the result is too large or broken."""
    if protocol.is_trail(path):
        return _merged_lines(ours, theirs)
    if base is None:
        base = _as_created(path)
    if base is None:
        return None
    if b"\r\n" in ours and b"\r\n" not in base:  # a checkout on Windows
        ours = ours.replace(b"\r\n", b"\n")
    if ours in (base, theirs):
        return theirs
    result = ours if theirs == base else _merged_by_git(base, ours, theirs)
    return result if result is not None and len(result) <= protocol.most_bytes(path) and _parses(path, result) else None


def _as_created(path: str) -> bytes | None:
    return {CORE: scaffold.CORE_TEXT.encode(), CONFIG: scaffold.CONFIG_TEXT.encode()}.get(path)


def _merged_lines(ours: bytes, theirs: bytes) -> bytes:
    """Merge an audit trail: their lines, and then those that only we have. No line is ever dropped.

    A purge blanks texts within a line and keeps its time and id. Of two forms of one line, the more erased one stays.
    """
    their_lines, our_lines = theirs.splitlines(), ours.splitlines()
    shared = set(their_lines) & set(our_lines)
    added = dict.fromkeys(line for line in our_lines if line not in shared)
    forms: dict[tuple[bytes, ...], list[bytes]] = {}
    for line in reversed(added):
        forms.setdefault(_identity(line), []).append(line)
    for number, line in enumerate(their_lines):
        if line not in shared and (own := forms.get(_identity(line))):
            del added[own[-1]]
            their_lines[number] = max(line, own.pop(), key=_erasure)
    return b"".join(line + b"\n" for line in (*their_lines, *added))


def _identity(line: bytes) -> tuple[bytes, ...]:
    """A line's time and id. A line that has neither is known by what it says up to its text."""
    return tuple(_LINE_IDENTITY.findall(line)) or (line.partition(b'"text"')[0],)


def _erasure(line: bytes) -> tuple[int, int, int]:
    return line.count(b'""'), line.count(b"[purged]"), -len(line)


def _merged_by_git(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Merge with `git merge-file`. Returns None if the changes touch, or there is no git."""
    import subprocess
    import tempfile

    with suppress(OSError, subprocess.SubprocessError), tempfile.TemporaryDirectory(prefix="keepfs-merge-") as folder:
        versions = {"ours": ours, "base": base, "theirs": theirs}
        for name, data in versions.items():
            files.write_new(os.path.join(folder, name), data, sync=False)
        command = ["git", "merge-file", "--stdout", *versions]
        return subprocess.run(command, cwd=folder, capture_output=True, timeout=_GIT_SECONDS, check=True).stdout
    return None


def _parses(path: str, data: bytes) -> bool:
    """Whether a merged file is valid, if it is TOML.

    Lines that do not touch may still set one key twice, and a broken policy stops everything.
    """
    import tomllib

    if path.endswith(".toml"):
        try:
            tomllib.loads(files.decode(data))
        except (tomllib.TOMLDecodeError, InvalidInputError, RecursionError):
            return False
    return True
