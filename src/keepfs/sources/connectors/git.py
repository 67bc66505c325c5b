"""The `git` connector: the history of the commit that is checked out. It is always followed.

What becomes of a commit depends only on the commits just before it, on those that it names, and on whether a later one
reverts it. So after the first pass, only what HEAD has gained or lost is read.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from keepfs.errors import InvalidInputError, NotFoundError
from keepfs.gate.secrets import find_secrets, withheld
from keepfs.memory.following import NoTimeError
from keepfs.model import limits
from keepfs.model.patience import in_a_hurry
from keepfs.model.record import COMMIT_REF, EPISODE, FIX, REVERT
from keepfs.sources import commits
from keepfs.sources.commits import Commit
from keepfs.sources.connectors.contract import Checkpoint, Gone, Run
from keepfs.sources.markdown import left_out, without_comments
from keepfs.sources.units import Unit
from keepfs.store import git

_MOST_COMMITS = 100_000
_MOST_IN_A_HURRY = 150
_LOOKED_BACK = 200
_REPEATS = 2  # a subject or a footer that has come this often before is a template's
_MOST_CHARS = 4000
_MOST_NAMED = 3
_LATEST_SECONDS = 2**33
_IMPORTANCE = 0.3  # below the default, so that the project's own memories come first

_Found = Unit | Gone | Checkpoint
_Reverts = dict[str, list[str]]
"""The commits that each revert undoes. The oldest revert is first."""


class Git:
    """`commits` is how many of the latest commits are read."""

    def __init__(self, commits: str = "10000") -> None:
        if not (commits.isdecimal() and len(commits) < 10 and 1 <= int(commits) <= _MOST_COMMITS):
            raise InvalidInputError(
                f"The git connector reads this project's own history, and takes only how many commits to read, from 1 "
                f"to {_MOST_COMMITS:,}. {limits.echo(commits)} is not such a number: leave it out."
            )
        self._most = int(commits)
        self.reads_everything = False
        """Whether this was a full pass, even if it had a cursor."""

    def read(self, run: Run) -> Iterator[_Found]:
        root = str(run.root)
        check_usable(root, is_followed=bool(run.watch))
        assert run.watch
        run.watch.history()
        head = git.attempt(root, "rev-parse", "--quiet", "--verify", "HEAD^{commit}", ok=(0, 1))
        if head is None:
            raise NotFoundError("git could not read this repository. Check that `git log` works here.")
        now = {"head": head.decode().strip(), "shallow": git.shallow_stamp(root)}
        is_comparable = now["head"] and run.cursor.get("head") and run.cursor["shallow"] == now["shallow"]
        found = self._since(root, run.cursor, now) if is_comparable else None
        self.reads_everything = found is None
        yield from self._everything(root, now) if found is None else found

    def _everything(self, root: str, now: Mapping[str, Any]) -> Iterator[_Found]:
        most = min(self._most, _MOST_IN_A_HURRY + 1) if in_a_hurry.get() else self._most
        every = commits.hashes(root, now["head"], most=most) if now["head"] else []
        if every is None:
            raise NotFoundError("git could not list the commits. Check that `git log` works here.")
        _check_time(len(every))
        history = _History(root, every, every, {})
        undone = _undone(history.reverts)
        yield from history.units(each for each in every if each not in undone)
        yield Checkpoint(cursor={**now, "reverts": history.reverts})

    def _since(self, root: str, was: Mapping[str, Any], now: Mapping[str, Any]) -> list[_Found] | None:
        """What differs between two commits' histories. None if it takes a full pass to tell."""
        new = commits.hashes(root, now["head"], f"^{was['head']}", most=self._most)
        lost = commits.hashes(root, was["head"], f"^{now['head']}", most=self._most)
        if new is None or lost is None or len(new) + len(lost) >= self._most:
            return None
        _check_time(len(new) + len(lost))
        recent = commits.hashes(root, now["head"], most=len(new) + _LOOKED_BACK) or []
        kept = set(was["reverts"]).difference(lost)
        reverts = {each: undoes for each, undoes in was["reverts"].items() if each in kept}
        further_back = set(new).difference(recent)  # as the old commits of a branch that was merged
        history = _History(root, [*filter(further_back.__contains__, new), *recent], new, reverts)
        undone, undone_before = _undone(history.reverts), _undone(was["reverts"])
        if history.lacks_a_target and len(recent) == len(new) + _LOOKED_BACK:
            return None
        back = sorted(undone_before.difference(undone, lost, new))
        return [
            *(Gone(key=COMMIT_REF + each) for each in sorted({*lost, *(undone - undone_before)})),
            *history.units(each for each in new if each not in undone),
            *(unit for each in back for unit in _alone(root, each, history.reverts)),
            Checkpoint(cursor={**now, "reverts": history.reverts}),
        ]


def check_usable(root: str, *, is_followed: bool) -> None:
    if not is_followed:
        raise InvalidInputError("The history is every clone's, so its namespace must be in shared. Leave that out.")
    if not git.top_of(root):
        raise NotFoundError("This project is not in a git repository, so it has no history. Run `git init` first.")


def _check_time(count: int) -> None:
    if in_a_hurry.get() and count > _MOST_IN_A_HURRY:
        raise NoTimeError


def _undone(reverts: _Reverts) -> set[str]:
    """A revert that was itself reverted undoes nothing."""
    undone: set[str] = set()
    for each in reversed(reverts):
        if each not in undone:
            undone.update(reverts[each])
    return undone


def _alone(root: str, wanted: str, reverts: _Reverts) -> Iterator[Unit]:
    """The memory of a commit that stands again."""
    before = commits.hashes(root, wanted, most=_LOOKED_BACK + 1) or []
    return _History(root, before, [wanted], dict(reverts)).units([wanted] if wanted in before else [])


class _History:
    """A stretch of commits, oldest first. Those that are `wanted` are judged, and the rest are what came before."""

    def __init__(self, root: str, stretch: Sequence[str], wanted: Iterable[str], reverts: _Reverts) -> None:
        self._root = root
        self.reverts = reverts
        self.lacks_a_target = False
        """Whether a revert names a commit by its subject or number, and none here has that."""
        self._commits = {commit.hash: commit for commit in commits.loaded(root, stretch)}
        self._stretch = set(stretch)
        wanted = self._stretch.intersection(wanted)
        self._hashes = commits.resolved(root, {name for each in wanted for name in self._commits[each].cited})
        further = sorted(set(self._hashes.values()) - self._stretch)
        self._commits |= {commit.hash: commit for commit in commits.loaded(root, further)}
        self._bodies: dict[str, list[str]] = {}
        self._from_templates: set[str] = set()
        self._judge([self._commits[each] for each in stretch], wanted)

    def _judge(self, stretch: list[Commit], wanted: set[str]) -> None:
        by_name: dict[str, str] = {}
        by_change: dict[int | None, tuple[int, str]] = {}
        shapes: deque[set[int]] = deque()
        counts: Counter[int] = Counter()
        for at, commit in enumerate(stretch):
            body = commits.paragraphs(commit._replace(body=without_comments(commit.body)[0]))
            own = {commits.shape(text) for text in (commit.title, *body)}
            if commit.hash in wanted:
                repeated = {shape for shape in own if counts[shape] >= _REPEATS}
                self._bodies[commit.hash] = commits.without_footers(body, repeated)
                if commits.shape(commit.title) in repeated and (commit.has_a_version or not self._bodies[commit.hash]):
                    self._from_templates.add(commit.hash)
                then, opposite = by_change.get(commit.inverse, (0, "")) if commit.inverse else (0, "")
                named = self._named_as_reverted(commit, by_name)
                if targets := named or ([opposite] if opposite and at - then <= _LOOKED_BACK else []):
                    self.reverts[commit.hash] = targets
                self.lacks_a_target |= bool(commit.reverted_names and not targets)
            by_name |= dict.fromkeys(commit.names, commit.hash)
            by_change[commit.change] = at, commit.hash
            shapes.append(own)
            counts.update(own)
            if len(shapes) > _LOOKED_BACK:
                counts.subtract(shapes.popleft())

    def _named_as_reverted(self, commit: Commit, by_name: Mapping[str, str]) -> list[str]:
        """A hash may be of a commit that was rebased or squashed since. Then only the subject says which is meant."""
        targets = []
        for each in filter(None, map(self._hashes.get, commit.said_to_revert)):
            if each in self._stretch or self._is_before(each, commit):
                parents = self._commits[each].parents
                merged = commits.hashes(self._root, each, f"^{parents[0]}", most=_MOST_COMMITS) if parents[1:] else None
                targets += [each] if merged is None else merged
        return list(dict.fromkeys(targets)) or [by_name[name] for name in commit.reverted_names if name in by_name][:1]

    def _is_before(self, earlier: str, commit: Commit) -> bool:
        return git.attempt(self._root, "merge-base", "--is-ancestor", earlier, commit.hash) is not None

    def units(self, wanted: Iterable[str]) -> Iterator[Unit]:
        undone = {each for targets in self.reverts.values() for each in targets[:_MOST_NAMED]}
        self._commits |= {each.hash: each for each in commits.loaded(self._root, self._to_load(undone))}
        for commit in map(self._commits.__getitem__, wanted):
            body, targets = self._bodies[commit.hash], self.reverts.get(commit.hash, [])
            cited = [each for each in dict.fromkeys(map(self._hashes.get, commit.cited)) if each]
            if targets or commit.is_called_a_revert:
                is_back = commit.reapplies or (targets and all(each in self.reverts for each in targets))
                links = self._links("It undid", targets)
                yield _unit(commit, [*links, *body], () if is_back else (REVERT,))
            elif commit.is_by_a_bot or commit.hash in self._from_templates:
                continue
            elif cited or commits.says_enough(commit, body):
                links = self._links("It refers to", cited)
                yield _unit(commit, [*body, *links], (FIX,) if cited or commit.is_called_a_fix else ())

    def _to_load(self, undone: set[str]) -> list[str]:
        return sorted(commits.resolved(self._root, undone - self._commits.keys()).values())

    def _links(self, verb: str, others: Sequence[str]) -> list[str]:
        named = [self._commits[each] for each in others[:_MOST_NAMED] if each in self._commits]
        lines = [f'{verb} {each.hash[:10]} of {_date(each):%Y-%m-%d}, "{each.subject}".' for each in named]
        if len(others) > _MOST_NAMED:
            lines.append(f"{verb} {len(others) - _MOST_NAMED:,} more.")
        return ["\n".join(lines)] if lines else []


def _date(commit: Commit) -> datetime:
    return datetime.fromtimestamp(min(commit.seconds, _LATEST_SECONDS), UTC)


def _unit(commit: Commit, paragraphs: Sequence[str], tags: tuple[str, ...]) -> Unit:
    """Its text lacks its own hash, so that a rebase keeps its id, and with that a `forget` or an approval."""
    text, notice = withheld("\n\n".join([commit.subject, *paragraphs]))
    if len(text) > _MOST_CHARS:
        whole = text[:_MOST_CHARS].rpartition("\n\n")[0] or text[:_MOST_CHARS]
        text = f"{whole}\n\n(The commit's message goes on.)"
    author = " ".join(commit.author.split())[: limits.LABEL_CHARS]
    fields = {
        "text": text,
        "kind": EPISODE,
        "source": f"commit {commit.hash[:10]}",
        "author": author if author.isprintable() and not find_secrets(author) else None,
        "created": _date(commit),
        "importance": _IMPORTANCE,
        "tags": list(tags),
        "anchors": [file for file in commit.files if file.isprintable() and not file.startswith(".keepfs/")],
    }
    return Unit(key=COMMIT_REF + commit.hash, parts=(fields, *map(left_out, filter(None, [notice]))))
