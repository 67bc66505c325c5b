"""Commits as git gives them, and what their messages say once the noise is gone.

Noise is told by its shape and by repetition, so in any language. The only words here are those that git, the forges and
Conventional Commits write or read.
"""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from keepfs.errors import StorageError
from keepfs.model import limits
from keepfs.store import git
from keepfs.text.words import is_unspaced

_AT_A_TIME = 500
_MOST_CHARS = 20_000
_MOST_CITED = 8
_FORMAT = "--format=%H %P%x00%at%x00%aN%x00%ae%x00%B"
_PLAINLY = ("-z", "--raw", "--no-abbrev", "--no-renames", "--relative", "--no-show-signature", "--encoding=UTF-8")

_HASH = r"(?<![\w#.-])[0-9a-f]{7,64}(?![\w-])"
_REFERENCE = re.compile(rf"\w+://\S+|<?[^\s@]{{1,80}}@\S+|[\w./-]{{0,80}}[#!]\d+|\b[A-Z]{{2,10}}-\d+|{_HASH}")
_TRAILER = re.compile(r"(?ai)[a-z]+(?:-[a-z]+)+ ?:(.*)")
_VERSION = re.compile(r"\d\.\d|\bv\d")
_AREA = re.compile(r"^\S{1,40}: ")
_BOT = re.compile(r"(?i)\[bot\]|(?<![a-z])bot(?:@|$)")
_REVERTS = re.compile(rf"(?im)(?:^revert(?:s|ed|ing)?|\bthis\s+reverts)\s+(?:commit\s+)?({_HASH})")
_REVERT = re.compile(r'(?i)(?:\S+: )?(?:revert|reapply):? "(.+)"(?: \(#\d+\))?$|revert(?:\(\S+\))?!?: (.+)')
_REVERTS_A_NUMBER = re.compile(r"(?im)^(?:this\s+)?reverts?\s+(?:[\w./-]*#|https?://\S+/pull/)(\d+)")
_CALLED_A_REVERT = re.compile(r"(?i)(?:\S+: )?revert\b")
_GITS_OWN = re.compile(r"This reverts commit \w+(?:\.|, reversing\s+changes made to \w+\.)?|\(cherry picked from .*\)")
_FIX = re.compile(r"(?i)(?:\S+: )?(?:bug|hot)?fix(?:e[sd])?\b")
_FIXES = re.compile(r"(?i)\bfix(?:e[sd])?:? +(?:[\w./-]*#\d|https?://)")
_PULL_REQUEST = re.compile(r" \(#(\d+)\)$")

# In words, not counting references and numbers.
_BESIDE_A_REFERENCE = 3
_IN_A_TRAILER = 6
_A_BODY = 4
_A_FIX_ALONE, _A_SUBJECT_ALONE, _A_SUBJECT_WITH_A_VERSION = 4, 6, 7


class Commit(NamedTuple):
    hash: str
    parents: tuple[str, ...]
    seconds: int
    author: str
    is_by_a_bot: bool
    subject: str
    body: str
    files: tuple[str, ...]
    """From the project's root. Empty if they are too many for the commit to be about any one."""
    change: int | None
    inverse: int | None
    """The `change` of a commit that puts each of its files back just as it was."""

    @property
    def title(self) -> str:
        """The subject, without the number that a forge adds."""
        return _PULL_REQUEST.sub("", self.subject)

    @property
    def cited(self) -> list[str]:
        """What may be the hashes of other commits."""
        text = f"{self.subject}\n{self.body}"
        return list(dict.fromkeys(re.findall(_HASH, re.sub(r"\(cherry picked from .*", "", text))))[:_MOST_CITED]

    @property
    def said_to_revert(self) -> list[str]:
        if (found := _REVERT.match(self.subject)) and found[2]:
            return self.cited
        return _REVERTS.findall(f"{self.subject}\n{self.body}")

    @property
    def names(self) -> list[str]:
        """What a revert may call it, apart from its hash: its title, and the number of its pull request."""
        return [self.title, *(f"#{number}" for number in _PULL_REQUEST.findall(self.subject))]

    @property
    def reverted_names(self) -> list[str]:
        """The `names` of what it says that it reverts, the surest first."""
        names = [f"#{number}" for number in _REVERTS_A_NUMBER.findall(f"{self.subject}\n{self.body}")]
        if found := _REVERT.match(self.title):
            title = _PULL_REQUEST.sub("", found[1] or found[2])
            names.append(f'Revert "{title}"' if self.reapplies else title)
        return names

    @property
    def is_called_a_revert(self) -> bool:
        return bool(_CALLED_A_REVERT.match(self.subject) or self.reapplies)

    @property
    def has_a_version(self) -> bool:
        return bool(_VERSION.search(self.title))

    @property
    def reapplies(self) -> bool:
        return self.subject.startswith('Reapply "')

    @property
    def is_called_a_fix(self) -> bool:
        return bool(_FIX.match(self.subject) or _FIXES.search(f"{self.subject}\n{self.body}"))


def hashes(root: str, *revisions: str, most: int) -> list[str] | None:
    """The latest commits that change the project and are not merges, oldest first. None if git cannot say."""
    within = [] if git.is_top(root) else ["."]
    printed = git.attempt(
        root, "rev-list", "--no-merges", "--reverse", f"--max-count={most}", *revisions, "--", *within
    )
    return None if printed is None else printed.decode().split()


def resolved(root: str, names: Iterable[str]) -> dict[str, str]:
    """The whole hash for each of these names that is a commit's."""
    if not (names := list(names)):
        return {}
    given = "".join(f"{name}\n" for name in names).encode()
    lines = [line.split() for line in _offline(root, "cat-file", "--batch-check", given=given).decode().splitlines()]
    return {name: line[0] for name, line in zip(names, lines, strict=True) if line[1] == "commit"}


def loaded(root: str, wanted: Sequence[str]) -> Iterator[Commit]:
    # The first commit of a shallow clone seems to add every file.
    settings = ("-c", f"log.showRoot={not git.is_shallow(root)}")
    for start in range(0, len(wanted), _AT_A_TIME):
        given = "".join(f"{each}\n" for each in wanted[start : start + _AT_A_TIME]).encode()
        printed = _offline(root, *settings, "log", "--no-walk=unsorted", "--stdin", *_PLAINLY, _FORMAT, given=given)
        yield from _parsed(printed.split(b"\0"))


def _offline(root: str, *arguments: str, given: bytes) -> bytes:
    """A partial clone would fetch what it lacks, one object at a time."""
    if (printed := git.attempt(root, "-c", "protocol.allow=never", *arguments, given=given)) is None:
        raise StorageError(
            "git could not read the history. Check that `git log --raw` works here. A clone made with --filter=tree:0 "
            "lacks what that needs."
        )
    return printed


def _parsed(fields: list[bytes]) -> Iterator[Commit]:
    at = 0
    while at + 5 <= len(fields):
        line, seconds, author, address, message = (each.decode(errors="replace") for each in fields[at : at + 5])
        at += 5
        changes = []
        while at < len(fields) and fields[at].lstrip().startswith(b":"):
            old_mode, new_mode, old, new, _ = fields[at].lstrip()[1:].split()
            changes.append((fields[at + 1], old_mode + old, new_mode + new))
            at += 2
        own, *parents = line.split()
        subject, _, body = message.replace("\r\n", "\n").strip()[:_MOST_CHARS].partition("\n")
        yield Commit(
            hash=own,
            parents=tuple(parents),
            seconds=int(seconds) if seconds.isdecimal() else 0,
            author=author,
            is_by_a_bot=bool(_BOT.search(author) or _BOT.search(address)),
            subject=subject.strip(),
            body=body.strip("\n"),
            files=tuple(os.fsdecode(path) for path, _, _ in changes) if len(changes) <= limits.LIST_ITEMS else (),
            change=hash(tuple(changes)) if changes else None,
            inverse=hash(tuple((path, new, old) for path, old, new in changes)) if changes else None,
        )


def paragraphs(commit: Commit) -> list[str]:
    """The body without trailers, lines that only refer to something, and repeats of the subject."""
    kept: list[str] = []
    for paragraph in re.split(r"\n\s*\n", _GITS_OWN.sub("", commit.body)):
        lines = paragraph.strip("\n").rstrip().split("\n")
        # A line of prose may be short too, as its last often is. So it goes only with all that follow it.
        while lines and _is_trailer(lines[-1], follows_prose=len(lines) > 1 and not _may_end(lines[-2])):
            lines.pop()
        is_promised = bool(kept) and kept[-1].endswith((":", "："))
        text = paragraph.strip("\n").rstrip() if is_promised and not _TRAILER.match(paragraph) else "\n".join(lines)
        if any(map(str.isalnum, text)) and text.lstrip("*- ") != commit.title:
            kept.append(text)
    return kept


def _may_end(line: str) -> bool:
    return line.rstrip().endswith((".", "。", "!", ")")) or _is_trailer(line, follows_prose=False)


def _is_trailer(line: str, *, follows_prose: bool) -> bool:
    if trailer := _TRAILER.match(line):
        return size(trailer[1]) <= _IN_A_TRAILER
    if follows_prose or not _REFERENCE.search(line):
        return False
    return size(re.sub(r'\(".*"\)', "", line)) <= _BESIDE_A_REFERENCE


def size(text: str) -> float:
    """How many words a text has, but for references and numbers. In a script with no spaces, two signs make one."""
    words = _REFERENCE.sub(" ", text).split()
    if text.isascii():
        return sum(any(map(str.isalpha, word)) and not _VERSION.search(word) for word in words)
    letters = ([sign for sign in word if unicodedata.category(sign)[0] == "L"] for word in words)
    return sum(max(1, sum(map(is_unspaced, word)) / 2) for word in letters if word)


@lru_cache(maxsize=1024)
def shape(text: str) -> int:
    """The same for texts that a template made."""
    return hash(re.sub(r"[\W\d]+", " ", _REFERENCE.sub("", text)).strip())


def without_footers(body: list[str], repeated: Container[int]) -> list[str]:
    """Without the last paragraphs, as long as they have a shape that is `repeated`."""
    while body and shape(body[-1]) in repeated:
        body = body[:-1]
    return body


def says_enough(commit: Commit, body: Sequence[str]) -> bool:
    """Whether a message has room for a reason, and is more than a label or a new version's number."""
    if sum(map(size, body)) >= _A_BODY:
        return True
    words = size(_AREA.sub("", commit.title))
    if commit.is_called_a_fix:
        return words + bool(_AREA.match(commit.title)) >= _A_FIX_ALONE
    return words >= (_A_SUBJECT_WITH_A_VERSION if commit.has_a_version else _A_SUBJECT_ALONE)
