"""Merge two versions of a file, where that is clean."""

from __future__ import annotations

import hashlib
import os
import re
from contextlib import suppress

from keepfs.errors import InvalidInputError
from keepfs.store import scaffold
from keepfs.store.config import CONFIG
from keepfs.store.core import CORE
from keepfs.sync import protocol
from keepfs.system import files

_LINE_HASH_BYTES = 8
_GIT_SECONDS = 20


def base_of(path: str, data: bytes) -> bytes:
    """What to keep of an agreed version, for a later merge.

    For an audit trail that is only a hash of each line, which a purge need not erase.
    """
    return b"".join(map(_line_hash, data.splitlines())) if protocol.is_trail(path) else data


def is_as_created(path: str, data: bytes) -> bool:
    """Whether a file is as `init` wrote it, apart from the project's name, and so holds nobody's work."""
    return re.sub(rb'(?m)^project = ".*"\n', b"", data.replace(b"\r\n", b"\n")) == _as_created(path)


def merged(path: str, base: bytes | None, ours: bytes, theirs: bytes) -> bytes | None:
    """Merge both sides' changes since `base`. Returns None if they clash, or the result is too large or broken."""
    if protocol.is_trail(path):
        return _merged_lines(base or b"", ours, theirs)
    if base is None:
        base = _as_created(path)
    if base is None:
        return None
    if b"\r\n" in ours and b"\r\n" not in base:  # a checkout on Windows
        ours = ours.replace(b"\r\n", b"\n")
    result = ours if theirs == base else _merged_by_git(base, ours, theirs)
    return result if result is not None and len(result) <= protocol.most_bytes(path) and _parses(path, result) else None


def _as_created(path: str) -> bytes | None:
    return {CORE: scaffold.CORE_TEXT.encode(), CONFIG: scaffold.CONFIG_TEXT.encode()}.get(path)


def _line_hash(line: bytes) -> bytes:
    return hashlib.blake2b(line, digest_size=_LINE_HASH_BYTES).digest()


def _merged_lines(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """Merge an audit trail: their lines, without those that we removed, and then the lines that we added."""
    agreed = {base[at : at + _LINE_HASH_BYTES] for at in range(0, len(base), _LINE_HASH_BYTES)}
    our_lines = dict.fromkeys(ours.splitlines())
    their_lines = theirs.splitlines()
    kept = [line for line in their_lines if line in our_lines or _line_hash(line) not in agreed]
    shared = set(their_lines)
    added = [line for line in our_lines if line not in shared and _line_hash(line) not in agreed]
    return b"".join(line + b"\n" for line in (*kept, *added))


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
