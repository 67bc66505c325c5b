"""The store against a model that is small enough to be plainly right."""

import copy
import shutil
import tempfile
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from support import Clock

from keepfs import ConflictError, Memory

pytestmark = pytest.mark.slow

PICK = st.integers(0, 1000)


@dataclass
class Fact:
    text: str
    path: str
    affirmed: datetime
    corrects: str | None
    until: datetime | None
    code: int | None
    held: bool
    session: str | None
    shelf: str | None = None
    lost_its_successor: bool = False
    old_rivals: tuple = ()


class Store(RuleBasedStateMachine):
    @initialize()
    def start(self):
        self.root, self.clock = Path(tempfile.mkdtemp()), Clock()
        Memory.init(self.root).close()
        self.memory = Memory.open(self.root, clock=self.clock)
        self.facts, self.snapshots, self.written, self.code = {}, {}, 0, 0
        self.edit_code(0)

    def teardown(self):
        if hasattr(self, "memory"):
            self.memory.close()
            shutil.rmtree(self.root)

    def pick(self, number):
        return list(self.facts)[number % len(self.facts)]

    def successors(self, key):
        later = [(k, fact) for k, fact in self.facts.items() if fact.corrects == key and not fact.held]
        return [each for k, fact in later for each in (self.successors(k) if fact.shelf == "undone" else [k])]

    def is_superseded(self, key):
        return bool(self.successors(key)) or self.facts[key].lost_its_successor

    def is_live(self, key):
        fact = self.facts[key]
        is_expired = fact.until and fact.until < self.clock.now
        return not (fact.held or fact.shelf or is_expired or self.is_superseded(key))

    def family(self, key):
        while self.facts[key].corrects in self.facts:
            key = self.facts[key].corrects
        return key

    def rivals(self, key):
        kin = (k for k in self.facts if self.family(k) == self.family(key) or k in self.facts[key].old_rivals)
        return [k for k in kin if k != key and self.is_live(k) and self.facts[k].corrects and self.facts[key].corrects]

    def expected(self, key):
        fact = self.facts[key]
        validity = "expired" if fact.until and fact.until < self.clock.now else "current"
        lifecycle = "archived" if fact.shelf else "pending_verification" if fact.held else "active"
        status = {"validity": "superseded" if self.is_superseded(key) else validity, "lifecycle": lifecycle}
        if not self.is_live(key):
            return status | {"dispute": "none", "drift": "none"}
        return status | {
            "dispute": "conflicted" if self.rivals(key) else "none",
            "drift": "none" if fact.code in (None, self.code) else "changed",
            "lifecycle": "unverified" if self.clock.now - fact.affirmed > timedelta(30) else "active",
        }

    def add(self, *, corrects=None, days=None, anchored=False, outside=False, session=None):
        self.written += 1
        text, until = f"The widget has property{self.written}x.", days and self.clock.now + timedelta(days, 40_000)
        saved = self.memory.remember(
            text,
            supersedes=corrects or (),
            valid_until=until,
            anchors="code.py#f" if anchored else (),
            channel="tool" if outside else None,
            session=session,
            durable=True,
        )
        assert saved.outcome == ("held" if outside else "stored")
        if corrects and (kept := self.facts[corrects].until) and kept >= self.clock.now:
            until = kept
        code = self.code if anchored or (corrects and self.facts[corrects].code is not None) else None
        self.facts[saved.id] = Fact(text, saved.path, self.clock.now, corrects, until, code, outside, session)

    @rule(days=st.sampled_from([None, 5]), anchored=st.booleans(), session=st.sampled_from([None, "s"]))
    def remember(self, days, anchored, session):
        self.add(days=days, anchored=anchored, session=session)

    @precondition(lambda self: self.facts)
    @rule(number=PICK, outside=st.booleans(), session=st.sampled_from([None, "s"]))
    def correct(self, number, outside, session):
        key = self.pick(number)
        if any(self.is_superseded(later) or not self.facts[later].shelf for later in self.successors(key)):
            with pytest.raises(ConflictError):
                self.add(corrects=key)
        elif not self.facts[key].held and self.memory.show(key).channel == "user":
            self.add(corrects=key, outside=outside, session=session)

    @precondition(lambda self: any(fact.held for fact in self.facts.values()))
    @rule()
    def approve(self):
        key = next(key for key, fact in self.facts.items() if fact.held)
        self.memory.review.approve(key)
        self.facts[key].held = False

    @precondition(lambda self: self.facts)
    @rule(number=PICK)
    def forget_or_restore(self, number):
        fact = self.facts[key := self.pick(number)]
        (self.memory.restore if fact.shelf else self.memory.forget)(key)
        fact.shelf = None if fact.shelf else "forgotten"

    @precondition(lambda self: any(fact.session for fact in self.facts.values()))
    @rule()
    def undo_session(self):
        self.memory.sessions.undo("s")
        for fact in self.facts.values():
            fact.shelf = "undone" if fact.session else fact.shelf

    @precondition(lambda self: self.facts)
    @rule(number=PICK)
    def verify(self, number):
        fact = self.facts[key := self.pick(number)]
        if not self.is_live(key):
            with pytest.raises(ConflictError):
                self.memory.verify(key)
            return
        self.memory.verify(key)
        fact.affirmed, fact.code = self.clock.now, None if fact.code is None else self.code

    @precondition(lambda self: self.facts)
    @rule(number=PICK)
    def purge(self, number):
        key = self.pick(number)
        assert self.memory.purge(key).clean
        for side in (k for k in self.facts if self.is_live(k) and self.family(k) == self.family(key)):
            self.facts[side].old_rivals += tuple(self.rivals(side))
        corrected = [k for k in self.facts if key in self.successors(k)]
        for facts in (self.facts, *self.snapshots.values()):
            if facts.pop(key, None):
                for earlier in facts.keys() & corrected:
                    facts[earlier].lost_its_successor = True

    @rule(version=st.integers(0, 2))
    def edit_code(self, version):
        self.code = version
        (self.root / "code.py").write_text(f"def f():\n    return {version}\n")

    @rule(days=st.sampled_from([7, 25]))
    def wait(self, days):
        self.clock.advance(days)

    @rule()
    def snapshot(self):
        self.snapshots[self.memory.snapshots.create().id] = copy.deepcopy(self.facts)

    @precondition(lambda self: self.snapshots)
    @rule(number=PICK)
    def restore_snapshot(self, number):
        chosen = list(self.snapshots)[number % len(self.snapshots)]
        self.snapshots[self.memory.snapshots.restore(chosen).backup.id] = self.facts
        self.facts = copy.deepcopy(self.snapshots[chosen])

    @rule()
    def lose_the_cache(self):
        shutil.rmtree(Path(self.memory.status().index).parent)

    @invariant()
    def every_status_is_the_models(self):
        found = {entry.id: entry.status.as_dict() for entry in self.memory.list(all=True)}
        assert found == {key: self.expected(key) for key in self.facts}

    @invariant()
    def recall_gives_the_live_ones(self):
        assert {hit.id for hit in self.memory.recall("widget", k=100)} == set(filter(self.is_live, self.facts))


TestStore = Store.TestCase
TestStore.settings = settings(max_examples=20, stateful_step_count=40)
