"""Whether the project still bears a memory out.

A memory is stale if its evidence fails or its anchored code is gone, and only changed if that code is merely different.
While the files that it rests on stay as they are, a verdict costs a `stat` for each and loads no code to read them.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from keepfs.index.caches import EvidenceCache
from keepfs.model import evidence
from keepfs.model.record import Anchor, Record
from keepfs.status.drift import GONE, Drift
from keepfs.store import git
from keepfs.system import files

if TYPE_CHECKING:
    from keepfs.evidence.past import Past
    from keepfs.evidence.trees import WorkingTree
    from keepfs.model.causes import Cause

Pace = Literal["hurried", "usual", "thorough"]
"""A host waits for a hook, a person for a recall, and `verify` takes as long as it needs."""

_SECONDS_IN_THE_PAST = 0.06
_SECONDS_OF_SEARCH = 0.25
_REST_PER_SECOND_SEARCHED = 1000
_NAMES_CODE = r"`|\w_\w|[a-z][A-Z]|\w[./][a-z]{2}"


class Reason(NamedTuple):
    """One way in which the project differs from when a memory was written."""

    sentence: str
    file: str
    symbol: str | None
    cause: Callable[[], Cause]
    is_gone: bool = False
    """Whether it is an anchor whose code is no longer there."""
    words: tuple[str, ...] = ()
    """What to look for in a diff of the file, the most telling first."""


class Verdict(NamedTuple):
    drift: Literal["none", "changed", "stale"]
    anchors: tuple[Anchor, ...]
    """In the files that hold them now."""
    reasons: Sequence[Reason] = ()


_FRESH = Verdict("none", ())


class Verdicts:
    """One look at the project. Without `searches`, evidence comes only from anchored code."""

    def __init__(
        self,
        root: str,
        drift: Drift,
        cache: EvidenceCache,
        *,
        pace: Pace,
        searches: bool,
        has_secret: Callable[[str], bool],
    ) -> None:
        self.drift = drift
        self.cache = cache
        self._root = root
        self._pace = pace
        self._searches = searches
        self._has_secret = has_secret
        self._seconds_left = _SECONDS_IN_THE_PAST
        self._stamps: dict[str, int] = {}
        self.lacking_history: set[str] = set()
        """The memories that name code, state no evidence, and cannot get it because this clone is shallow."""
        self.is_idle = False
        """Nobody is waiting, so history is asked about more memories, though still only for a moment."""

    @property
    def has_time(self) -> bool:
        return self._seconds_left > 0

    @property
    def looks_at_all(self) -> bool:
        """Whether a survey must judge every memory, since any may turn out to have evidence."""
        return self._pace == "thorough" and self._searches and bool(self._tree.listing.strip())

    def of(self, record: Record, anchors: Sequence[Anchor], stated: Sequence[str], pinned_at: datetime) -> Verdict:
        if not anchors:  # the usual case, which is worth a short cut
            lines = self._evidence_of(record, (), stated, pinned_at, has_drifted=False)
            losses = self._inspected(record, lines, {}, [])["losses"] if len(lines) > 1 else ()
            reasons = [self._loss(evidence.Item(*item), why, pinned_at) for item, why in losses]
            return Verdict("stale", (), reasons) if reasons else _FRESH
        checked = [self.drift.check(anchor, pinned_at) for anchor in anchors]
        drifted = [(anchor, how) for anchor, how in checked if how]
        now = tuple([anchor for anchor, _ in checked])
        lines = self._evidence_of(record, anchors, stated, pinned_at, has_drifted=bool(drifted))
        if len(lines) < 2 and not drifted:
            return Verdict("none", now)
        moves = {old.file: new.file for old, new in zip(anchors, now, strict=True) if old.file != new.file}
        gone = [str(anchor) for anchor, how in drifted if how == GONE]
        found = self._inspected(record, lines, moves, gone) if len(lines) > 1 else {"losses": [], "homes": {}}
        stale = [self._loss(evidence.Item(*item), why, pinned_at) for item, why in found["losses"]]
        changed = []
        for anchor, how in drifted:
            cause = partial(self._cause_of, anchor, pinned_at)
            if home := found["homes"].get(str(anchor)):
                changed.append(Reason(f"{anchor} has moved to {home}", anchor.file, anchor.symbol, cause, True))
            elif how == GONE:
                # All that was in it is gone as well, which is not worth saying.
                stale = [reason for reason in stale if reason.file != anchor.file]
                stale.append(Reason(f"{anchor} is gone", anchor.file, anchor.symbol, cause, True))
            elif anchor.symbol or not _names(record.text, anchor, moves):
                changed.append(Reason(f"{anchor} has changed", anchor.file, anchor.symbol, cause))
        return Verdict("stale" if stale else "changed" if changed else "none", now, stale or changed)

    def _cause_of(self, anchor: Anchor, pinned_at: datetime) -> Cause:
        return self.drift.causes.of_anchor(anchor, pinned_at)

    def _loss(self, item: evidence.Item, sentence: str, pinned_at: datetime) -> Reason:
        def read(name: str, data: bytes) -> object:
            from keepfs.evidence.checking import stands_in

            return stands_in(item, name, data) or None

        def cause() -> Cause:
            return self.drift.causes.of_reading(item.file, str(item), read, True, pinned_at)

        return Reason(sentence, item.file, item.symbol or None, cause, words=(item.key, item.term))

    # Where the evidence comes from

    def _evidence_of(
        self,
        record: Record,
        anchors: Sequence[Anchor],
        stated: Sequence[str],
        pinned_at: datetime,
        *,
        has_drifted: bool,
    ) -> Sequence[str]:
        """What the memory's file or its last verification states, and otherwise what the project's past gives."""
        if not evidence.is_for(record.text, stated) or not evidence.may_have(record):
            stated = ()
        if len(stated) > 1 and not evidence.is_partial(stated):
            return stated
        if not (reach := evidence.reach(record, has_anchors=bool(anchors), searches=self._searches)):
            return stated
        if not (self._history or anchors or self._pace == "thorough" or self.cache.has_any()):
            return stated
        if self._is_shallow and (not stated or evidence.is_partial(stated)) and re.search(_NAMES_CODE, record.text):
            self.lacking_history.add(record.id)
        key = f"{evidence.written(record.text, ())[0]} {pinned_at.timestamp()} {self._is_shallow}"
        lines, until = self.cache.derived(record.id, key) or (None, "")
        is_due = lines is None or (self._pace == "thorough" and len(lines) < 2 and until not in (None, self._state))
        if is_due and self._is_worth_a_look(record, stated, has_anchors=bool(anchors), has_drifted=has_drifted):
            start = time.monotonic()
            found = self._past.evidence(record, anchors, pinned_at, only_anchors=reach == "anchors")
            self._seconds_left -= time.monotonic() - start
            if found:
                known = {(item.kind == evidence.VALUE, item.term) for item in evidence.read(stated)}
                more = [item for item in found[0] if (item.kind == evidence.VALUE, item.term) not in known]
                lines = evidence.written(record.text, more)
                self.cache.put_derived(record.id, key, lines, None if found[1] else self._state)
        return (*lines, *stated[1:]) if lines else stated

    def _is_worth_a_look(self, record: Record, stated: Sequence[str], *, has_anchors: bool, has_drifted: bool) -> bool:
        """Asking git takes a while, so a reader who waits asks only where it is likely to change the answer."""
        if self._pace == "thorough":
            return bool(self._history or has_anchors or re.search(_NAMES_CODE, record.text))
        if not self.has_time or (stated and not evidence.is_partial(stated)):
            return False
        if self.is_idle:
            return has_anchors or bool(self._history)
        is_likely = self._pace == "usual" and self._history and not stated and re.search(_NAMES_CODE, record.text)
        return has_drifted or bool(is_likely)

    @cached_property
    def _history(self) -> str:
        """Changes with each commit and checkout. Empty outside git."""
        return git.history_stamp(self._root) or ""

    @cached_property
    def _state(self) -> str:
        """A search that found nothing is repeated once this changes: the history, or outside git the list of files."""
        return self._history or files.sha256(self._tree.listing.encode(errors="replace"))[:16]

    @cached_property
    def _is_shallow(self) -> bool:
        return git.is_shallow(self._root)

    @cached_property
    def _past(self) -> Past:
        from keepfs.evidence.past import Past
        from keepfs.evidence.trees import WorkingTree

        thorough = self._pace == "thorough"
        return Past(WorkingTree(self._root, is_hurried=not thorough), self._has_secret, thorough=thorough)

    # Whether it holds

    @cached_property
    def _tree(self) -> WorkingTree:
        from keepfs.evidence.trees import WorkingTree

        tree = WorkingTree(self._root, reads_unlisted=True)
        if self._pace != "thorough":
            tree.seconds_left = _SECONDS_OF_SEARCH
        return tree

    def _inspected(
        self, record: Record, lines: Sequence[str], moves: dict[str, str], gone: list[str]
    ) -> dict[str, Any]:
        """The evidence that fails, and where the `gone` anchors went. Kept until a file that it rests on changes."""
        question = "\n".join([*lines, *moves.values(), *gone])
        with suppress(ValueError, TypeError, KeyError):
            kept: dict[str, Any] = self.cache.verdict(record.id, question)
            is_due = kept["until"] is not None and (self._pace == "thorough" or time.time() > kept["until"])
            if not is_due and files.UNSETTLED not in kept["stamps"] and self._stamped(kept["files"]) == kept["stamps"]:
                return kept
        from keepfs.evidence.checking import Inspection

        start = time.time()
        inspection = Inspection(record, self._tree, self._has_secret)
        items = [self._followed(item, moves) for item in evidence.read(lines)]
        unique = (item for item in items if item.kind == evidence.UNIQUE and item.place in gone)
        homes = {item.place: home for item in unique if (home := inspection.new_home(item))}
        items = [item._replace(file=homes.get(item.place, item.file)) for item in items]
        watched = sorted({item.file for item in items} | evidence.files_of(lines))
        stamps = self._stamped(watched)  # before the files are read, so that an edit in between is seen
        losses = list(filter(None, map(inspection.loss, items)))
        # What a task ran is gone with the task, which is not worth saying.
        undefined = {(loss.item.file, loss.item.term) for loss in losses if loss.item.kind == evidence.DEFINED}
        losses = [loss for loss in losses if (loss.item.file, loss.item.symbol) not in undefined]
        until = None
        if inspection.has_searched:
            others, is_all = inspection.searched_files()
            watched, stamps = watched + others, stamps + self._stamped(others)
            until = None if is_all else start + _REST_PER_SECOND_SEARCHED * (time.time() - start)
        found = {"losses": losses, "homes": homes, "files": watched, "stamps": stamps, "until": until}
        self.cache.put_verdict(record.id, question, found)
        return found

    def _followed(self, item: evidence.Item, moves: dict[str, str]) -> evidence.Item:
        if item.kind == evidence.PATH:
            return item
        return item._replace(file=moves.get(item.file) or self.drift.present_name(item.file) or item.file)

    def _stamped(self, names: Iterable[str]) -> list[int]:
        stamps = self._stamps
        for name in names:
            if name not in stamps:
                stamps[name] = files.settled_stamp(info) if (info := self.drift.stat(name)) else 1
        return [stamps[name] for name in names]


def _names(text: str, anchor: Anchor, moves: dict[str, str]) -> bool:
    """Whether a text names the anchored file. It then tells of the file itself, and not of what is in it just now."""
    spellings = (anchor.file, *(old for old, new in moves.items() if new == anchor.file))
    return any(re.search(rf"(?<![\w.-]){re.escape(os.path.basename(file))}(?!\w)", text) for file in spellings)
