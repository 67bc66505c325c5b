"""The states that the index stores, against the definitions of status applied to all the files at once.

Files come, change and go in any order, as by hand or by a change of branch. They hold what no command would write:
cycles, copies with one id, corrections older than their target, and links across spaces or to nothing.
"""

import json
import random
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from keepfs import Memory
from keepfs.model.patience import in_a_hurry

START = datetime(2026, 1, 1, tzinfo=UTC)
NOW = START + timedelta(days=33, hours=12)  # notes are unverified after 30 days, so some are and some are not
ACTIONS = (
    "forgotten", "undone", "undone", "undone", "archived", "restored", "restored", "approved", "approved", "rejected",
    "purged", "superseded", "conflicted", "compatible", "verified", "restricted",
)  # fmt: skip


@dataclass(frozen=True)
class Fact:
    path: str
    id: str
    created: datetime
    supersedes: tuple
    held: bool
    session: bool
    until: datetime | None

    @property
    def namespace(self):
        return self.path.removeprefix(".keepfs/memory/").rpartition("/")[0]

    @property
    def space(self):
        return self.namespace.removesuffix("/inner")

    @property
    def age(self):
        return self.created, self.id

    def file(self):
        fields = {"id": self.id, "created": self.created.isoformat(), "supersedes": list(self.supersedes)}
        if self.held:
            fields["held"] = "it came from outside"
        if self.session:
            fields["session"] = "s"
        if self.until:
            fields["valid_until"] = self.until.isoformat()
        header = "".join(f"{key}: {json.dumps(value)}\n" for key, value in fields.items())
        return f"---\n{header}---\nThe widget is described in {self.path}.\n"


@dataclass(frozen=True, order=True)
class Happening:
    at: datetime
    action: str
    path: str
    memory: str
    other: str
    names: tuple

    def file(self):
        fields = {"memory": self.memory, "action": self.action, "at": self.at.isoformat(), "names": self.names}
        if self.action in ("superseded", "conflicted", "compatible"):
            fields["other"] = self.other
        return json.dumps(fields)


def reach(starts, step):
    found, waiting = set(), list(starts)
    while waiting:
        new = set(step(waiting.pop())) - found
        found |= new
        waiting += new
    return found


class Definitions:
    """What docs/staleness.md says, with no shortcut. With `as_of`, later files are not known."""

    def __init__(self, files, as_of=None):
        self.now, self.as_of = as_of or NOW, as_of
        self.facts = [each for each in files if isinstance(each, Fact)]
        self.happenings = sorted(each for each in files if isinstance(each, Happening))

    def is_known(self, moment):
        return not self.as_of or moment <= self.as_of

    def events(self, fact, *actions):
        about = (event for event in self.happenings if event.memory == fact.id and event.action in actions)
        timeless = ("forgotten", "restored", "purged", "restricted")
        return [event for event in about if event.action in timeless or self.is_known(event.at)]

    def latest(self, fact, *actions):
        return next((event.action for event in reversed(self.events(fact, *actions))), None)

    def is_readable(self, fact):
        restrictions = self.events(fact, "restricted")
        return not restrictions or not restrictions[-1].names or "ann" in restrictions[-1].names

    def kin(self, fact):
        return [other for other in self.facts if other.id != fact.id and other.space == fact.space]

    def predecessors(self, fact):
        return [other for other in self.kin(fact) if other.id in fact.supersedes]

    def standing(self, fact):
        if not self.is_known(fact.created) or (fact.held and self.latest(fact, "approved", "rejected") != "approved"):
            return "none"
        return (
            "undone" if (fact.held or fact.session) and self.latest(fact, "undone", "restored") == "undone" else "full"
        )

    def successors(self, fact):
        def claimants(member):
            passes_on = member == fact or self.standing(member) == "undone"
            return [other for other in self.kin(member) if passes_on and member.id in other.supersedes]

        return [later for later in reach([fact], claimants) if later.id != fact.id and self.standing(later) == "full"]

    def is_corrected(self, fact):
        earlier = reach([fact], self.predecessors)
        return any(later not in earlier or later.age > fact.age for later in reach([fact], self.successors))

    def validity(self, fact):
        if self.is_corrected(fact) or self.events(fact, "superseded"):
            return "superseded"
        return "expired" if fact.until and fact.until < self.now else "current"

    def shelf(self, fact):
        is_purged = any(event.at >= fact.created for event in self.events(fact, "purged"))
        if is_purged or self.latest(fact, "forgotten", "undone", "archived", "restored") not in (None, "restored"):
            return "archived"
        verdict = self.latest(fact, "approved", "rejected") if fact.held else "approved"
        return {"approved": None, "rejected": "archived", None: "pending_verification"}[verdict]

    def is_live(self, fact):
        return self.validity(fact) == "current" and not self.shelf(fact)

    def rivals(self, fact):
        disputes = {event.other: event.action for event in self.events(fact, "conflicted", "compatible")}
        others = [other for other in self.kin(fact) if disputes.get(other.id) == "conflicted"]
        if self.standing(fact) == "full":
            family = reach(reach([fact], self.predecessors), self.successors)
            others += [other for other in family if other != fact and disputes.get(other.id) != "compatible"]
        readable_ids = {other.id for other in self.facts if self.is_readable(other)}
        return {other.id for other in others if self.is_live(other) and other.id in readable_ids}

    def status(self, fact):
        lifecycle, rivals = self.shelf(fact) or "active", set()
        if self.is_live(fact):
            rivals = self.rivals(fact)
            affirmed = max([fact.created, *(event.at for event in self.events(fact, "verified"))])
            fades = not fact.namespace.startswith("users/")
            lifecycle = "unverified" if fades and self.now - affirmed > timedelta(30) else "active"
        return self.validity(fact), lifecycle, rivals

    def statuses(self):
        return {f.path: self.status(f) for f in self.facts if self.is_readable(f) and self.is_known(f.created)}


def random_file(chance, ids):
    def day():
        return START + timedelta(chance.randrange(6))

    if chance.random() < 0.4:
        action = chance.choice(ACTIONS)
        # Two restrictions or disputes at one moment have no defined order, so theirs get a time of their own.
        is_unordered = action in ("restricted", "conflicted", "compatible")
        return Happening(
            at=day() + timedelta(microseconds=chance.randrange(10**9) if is_unordered else 0),
            action=action,
            path=f".keepfs/events/shared/{chance.randrange(2 * len(ids))}.json",
            memory=chance.choice(ids),
            other=chance.choice(ids),
            names=chance.choice([(), ("ann",), ("bob",), ("joanna", "anne")]),
        )
    number = chance.randrange(len(ids))
    folder = chance.choices(["shared", "shared/inner", "users/kim"], [12, 1, 1])[0]
    corrected = chance.choices([[], [ids[number - 1]], chance.sample(ids, 1), chance.sample(ids, 2)], [2, 6, 2, 1])[0]
    return Fact(
        path=f".keepfs/memory/{folder}/{number}.md",
        id=ids[number] if chance.random() < 0.95 else chance.choice(ids),
        created=day(),
        supersedes=tuple(corrected),
        held=chance.random() < 0.15,
        session=chance.random() < 0.6,
        until=chance.choices([None, day(), NOW + timedelta(1)], [10, 1, 1])[0],
    )


def seen(entries):
    return {e.path: (e.status.validity, e.status.lifecycle, set(e.conflicts_with)) for e in entries}


def in_view(statuses, *validities):
    shown = ("active", "unverified")
    return {path: status for path, status in statuses.items() if status[0] in validities and status[1] in shown}


def check(memory, files, as_of):
    every = Definitions(files.values()).statuses()
    live = in_view(every, "current")
    held = {path for path, (_, lifecycle, _) in every.items() if lifecycle == "pending_verification"}
    conflicted = {path for path, (_, _, rivals) in live.items() if rivals}
    unverified = {path for path, (_, lifecycle, _) in live.items() if lifecycle == "unverified"}

    assert seen(memory.list(all=True, all_users=True)) == every
    assert seen(memory.list(all_users=True)) == live
    assert seen(memory.list()) == {path: status for path, status in live.items() if "/users/" not in path}
    assert seen(memory.for_user("kim").recall("widget", k=100)) == live
    recall = partial(memory.recall, "widget", k=100, all_users=True)
    assert seen(recall()) == live
    assert seen(recall(history=True)) == in_view(every, "current", "superseded", "expired")
    assert seen(recall(as_of=as_of)) == in_view(Definitions(files.values(), as_of).statuses(), "current")
    overview = memory.status()
    assert (overview.memories, overview.retired) == (len(live), len(every) - len(live))
    assert overview.namespaces == Counter(files[path].namespace for path in live)
    assert overview.attention == {
        "held": len(held),
        "conflicted": len(conflicted),
        "stale": 0,
        "unverified": len(unverified),
    }
    assert {entry.path for entry in memory.review.list().held} == held
    assert {entry.path for entry in memory.check().unverified} == unverified
    in_shared = {path for path in live if files[path].namespace == "shared"}
    assert memory.notes.names("shared") == sorted(path.rpartition("/")[2] for path in in_shared)
    assert memory.folders.exists("users/kim") == any(files[path].namespace == "users/kim" for path in live)


@pytest.fixture(autouse=True)
def purges_are_not_followed():
    """Or the memories' files would go, and their status is what is checked here."""
    token = in_a_hurry.set(True)
    yield
    in_a_hurry.reset(token)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_every_way_to_read_agrees_with_the_definitions(root, seed):
    chance, files, branches = random.Random(seed), {}, [{}]
    ids = [f"m{number}" for number in range(chance.choice([3, 5, 9]))]
    with Memory.open(root, agent="ann", clock=lambda: NOW) as memory:
        for _ in range(25):
            wanted = dict(chance.choice(branches) if chance.random() < 0.1 else files)
            for _ in range(chance.choice([1, 1, 2, 8])):
                if wanted and chance.random() < 0.25:
                    del wanted[chance.choice(sorted(wanted))]
                else:
                    new = random_file(chance, ids)
                    wanted[new.path] = new
            for path in files.keys() - wanted.keys():
                (root / path).unlink()
            for path, each in wanted.items():
                if files.get(path) != each:
                    (root / path).parent.mkdir(parents=True, exist_ok=True)
                    (root / path).write_text(each.file())
            files = wanted
            branches.append(files)
            check(memory, files, as_of=START + timedelta(chance.randrange(6), hours=1))
