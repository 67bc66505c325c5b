"""The branch that is checked out, and enough of its past to follow a rename and to tell a reused name."""

from __future__ import annotations

import os
import re
import zlib
from contextlib import suppress

from keepfs.model.value import Value
from keepfs.store import git

_HEADS = "refs/heads/"
_ENTRY = r"(?m)^(\w+) (\w+) .*> (\d+) [+-]\d+(?:\t(.*))?$"


class Branch(Value):
    name: str
    """Empty outside git. With no branch checked out it stands for the working tree, and has spaces as no branch can."""
    former_names: tuple[str, ...] = ()
    birth: str = ""
    """A checksum of its creation, which differs for a later branch of the same name. Empty if git has no record."""
    born: int = 0
    """When that was, in Unix time."""
    base: str = ""
    """The commit at which it was created."""
    tip: str = ""


def current(top: str | None) -> Branch:
    if top is None:
        return Branch(name="")
    own = git.own_folder(top)
    head = git.head(top).removeprefix("ref: ")
    if head == f"{_HEADS}.invalid":  # the repository keeps its refs in a reftable
        head = git.run(top, "symbolic-ref", "-q", "HEAD").decode(errors="replace").strip()
    for rebase in ("rebase-merge", "rebase-apply"):
        head = _text(f"{own}/{rebase}/head-name").strip() or head
    if not head.startswith(_HEADS):
        return Branch(name=f"no branch, in {top}", tip=head)
    return named(top, head.removeprefix(_HEADS))


def named(top: str, name: str) -> Branch:
    log = re.findall(_ENTRY, _text(os.path.join(git.common_folder(git.own_folder(top)), "logs", _HEADS + name)))
    if not log:
        return Branch(name=name)
    renames = (re.fullmatch(rf"Branch: renamed {_HEADS}(\S+) to \S+", entry[3]) for entry in log)
    branch = Branch(name=name, former_names=tuple(found[1] for found in renames if found), tip=log[-1][1])
    before, base, at, _ = log[0]
    if before.strip("0"):  # git has dropped the oldest entries
        return branch
    return branch.replace(birth=f"{zlib.crc32(ascii(log[0]).encode()):08x}", born=int(at), base=base)


def _text(path: str) -> str:
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read().decode(errors="replace")
    return ""
