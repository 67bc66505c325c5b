"""Tell an edit of the agreed version of a file from an older version that something put back, edited since or not."""

from __future__ import annotations

import re
from typing import NamedTuple

from keepfs.sync import merge, protocol
from keepfs.sync.checkout import Checkout
from keepfs.sync.folder import Local, hashes_of
from keepfs.sync.state import PUT_BACK, UNKNOWN, Known
from keepfs.system.files import TICK_NS, as_text

_SECOND = 1_000_000
_WORD = re.compile(r"[\u3040-\u9fff]|\w{4,}")  # short words are in any text, and some scripts have no spaces
_KEPT_BY_AN_EDIT = 1 / 3


class PutBack(NamedTuple):
    base: bytes | None
    """The team's earlier version that the file comes from, if that is known."""


def put_back(checkout: Checkout, known: Known, path: str, file: Local) -> PutBack | None:
    """Where a file that differs from the agreed one comes from. None if it is an edit of the agreed one.

    The contents cannot tell, since a person may go back to an earlier text on purpose.
    """
    if known.intent == protocol.digest(file.data):
        return None
    if _is_blank(known, path, file.data):
        return PutBack(file.data)
    found = _by_git(checkout, known, path)
    if not found and (known.intent == PUT_BACK or _is_dated_earlier(known, file)):
        found = PutBack(None)  # by a snapshot, or by a copy that keeps a file's date
    if not found and _is_written_anew(checkout, known, path, file.data):
        return PutBack(None)
    if found and is_past(known, file.data):
        return PutBack(file.data)
    if found and found.base is not None and known.base and merge.has_changes(file.data, found.base, known.base):
        return None  # as after `git stash` and `git stash pop`
    return found


def is_past(known: Known, data: bytes) -> bool:
    """Whether the team had this version before the agreed one."""
    return any(hash[: protocol.SHORT_HASH] in known.past for hash in hashes_of(data))


def _is_dated_earlier(known: Known, file: Local) -> bool:
    if not known.hash:  # a file that is moved back to a deleted name keeps its date
        return False
    is_certain = known.intent != UNKNOWN or is_past(known, file.data)
    return is_certain and file.modified < known.since - TICK_NS // 1000


def _is_written_anew(checkout: Checkout, known: Known, path: str, data: bytes) -> bool:
    """Whether git may have removed the team's file, and someone who never saw it has used its name.

    `git clean` leaves no trace, so this goes by the words: an edit keeps some, and another document hardly any.
    """
    agreed = known.contents
    if not agreed or not checkout.is_in_git or is_past(known, data) or merge.is_as_created(path, agreed):
        return False
    old, new = (set(_WORD.findall(as_text(each).casefold())) for each in (agreed, data))
    if len(old & new) >= _KEPT_BY_AN_EDIT * min(len(old), len(new)):
        return False
    # Git removes no file that this branch has committed.
    return path not in checkout.index or all(known.hash not in hashes_of(each.data) for each in checkout.history(path))


def _is_blank(known: Known, path: str, data: bytes) -> bool:
    """Whether `init` has written the file anew, in place of one that had something in it."""
    return merge.is_as_created(path, data) and not merge.is_as_created(path, known.base or b"")


def _by_git(checkout: Checkout, known: Known, path: str) -> PutBack | None:
    """Git's index says what the working file held when git last wrote or staged it, and when that was."""
    staged = checkout.index.get(path)
    if not staged or staged.modified <= known.since:
        return None
    data = checkout.contents(staged.blob)
    if known.hash in hashes_of(data):
        return None
    history = checkout.history(path)
    commit = history[0] if history and history[0].data == data else None
    is_new_commit = bool(commit and commit.second >= known.since // _SECOND)
    if is_past(known, data):
        is_revert = is_new_commit and any(known.hash in hashes_of(version.data) for version in history)
        return None if is_revert else PutBack(data)
    if not commit or (is_new_commit and staged.modified // _SECOND <= commit.second):
        return None  # it was edited here, and then staged or committed
    for version in history:
        if known.hash in hashes_of(version.data):
            return None
        if is_past(known, version.data):
            return PutBack(version.data)
    return PutBack(None)
