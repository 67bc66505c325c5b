"""Three replicas do random things, and their transfers are cut off. They converge, and lose nothing."""

import os
import random
from contextlib import suppress

import pytest
from sync.teamwork import file, shared_files, write

from keepfs import KeepfsError, ProviderError

pytestmark = pytest.mark.slow

SEEDS = int(os.environ.get("KEEPFS_TEST_SEEDS", 6))
STEPS = 60


class Killed(BaseException):
    pass


class Team:
    """Each thing written has a word of its own, which must last unless someone who had it removed it."""

    def __init__(self, replicas, relay, seed, monkeypatch):
        self.replicas, self.relay, self.random, self.monkeypatch = replicas, relay, random.Random(seed), monkeypatch
        self.written, self.removed, self.purged = [], set(), set()
        self.deleted = set()
        """The files that were deleted, as they were then."""
        self.is_cut_off = set()
        """The replicas that were killed in a pull, and have not finished one since."""

    def word(self):
        self.written.append(f"word{len(self.written)}x")
        return self.written[-1]

    def words_in(self, text):
        return {word for word in self.written if word in text}

    def some_file(self, memory, pattern="*.md"):
        """Chosen by its words, since names are random."""
        found = sorted(file(memory, "memory").rglob(pattern), key=lambda path: sorted(self.words_in(path.read_text())))
        return self.random.choice(found) if found else None

    def remember(self, memory):
        assert memory.remember(f"The team decided on {self.word()}.", durable=True).outcome == "stored"

    def correct(self, memory):
        if path := self.some_file(memory, "the-team*.md"):
            with suppress(KeepfsError):  # it is superseded already, or has a conflict copy
                word = f"word{len(self.written)}x"
                memory.remember(f"The team now prefers {word}.", supersedes=path.relative_to(memory.root).as_posix())
                assert self.word() == word

    def add_by_hand(self, memory):
        if not file(memory, name := f"memory/shared/note{self.random.randrange(3)}.md").exists():
            write(memory, name, "".join(f"Line {n}.\n" for n in range(8)) + f"Begun with {self.word()}.\n")

    def edit(self, memory):
        path = self.some_file(memory) if self.random.random() < 0.8 else None
        lines = (path := path or file(memory, "core.md")).read_text().splitlines(keepends=True)
        first = lines.index("---\n", 1) + 1 if lines[0] == "---\n" else 0
        lines.insert(self.random.randint(first, len(lines)), f"Edited with {self.word()}.\n")
        path.write_text("".join(lines))

    def delete(self, memory):
        if path := self.some_file(memory):
            self.removed |= self.words_in(path.read_text())
            if memory not in self.is_cut_off:
                self.deleted.add((path.name, path.read_bytes()))
            path.unlink()

    def purge(self, memory):
        if path := self.some_file(memory, "the-team*.md"):
            self.purged.add(id := path.read_text().partition("\nid: ")[2].split()[0].strip("'\""))
            self.note_purged()
            memory.purge(id)

    def note_purged(self):
        """An edit to a purged memory goes with it, even one by someone who did not know."""
        for memory in self.replicas:
            for path in file(memory, "memory").rglob("the-team*.md"):
                if any(id in path.name for id in self.purged):
                    self.removed |= self.words_in(path.read_text())

    def pull(self, memory):
        memory.sync.pull()
        self.is_cut_off.discard(memory)

    def push(self, memory):
        memory.sync.push()
        self.is_cut_off.discard(memory)

    def lose_a_message(self, memory):
        self.relay.cut(
            self.random.choice(["changes", "missing", "upload", "commit", "commit"]), after=self.random.random() < 0.6
        )
        with suppress(ProviderError):
            memory.sync.push()
        self.relay.reset()

    def die_in_a_pull(self, memory):
        left, replace = [self.random.randrange(5)], os.replace

        def dying(*arguments):
            replace(*arguments)
            left[0] -= 1
            if left[0] < 0:
                self.is_cut_off.add(memory)
                raise Killed

        with self.monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(os, "replace", dying)
            memory.sync.pull()

    def step(self):
        weights = {
            self.remember: 4, self.correct: 2, self.add_by_hand: 2, self.edit: 7, self.delete: 2, self.purge: 0.7,
            self.pull: 3, self.push: 6, self.lose_a_message: 3, self.die_in_a_pull: 2,
        }  # fmt: skip
        self.random.choices([*weights], weights.values())[0](self.random.choice(self.replicas))
        self.note_purged()


@pytest.mark.parametrize("seed", range(SEEDS))
def test_three_replicas_converge_and_nothing_acknowledged_is_lost(project, relay, monkeypatch, seed):
    replicas = [project.replica(name, relay.url) for name in ("ann", "bob", "cy")]
    team = Team(replicas, relay, seed, monkeypatch)
    for _ in range(STEPS):
        team.step()
    for memory in replicas * 2:
        memory.sync.push()
    replicas.append(project.replica("newcomer", relay.url))

    files = shared_files(replicas[-1])
    for memory in replicas:
        status = memory.sync.status()
        assert (status.incoming, status.outgoing, status.skipped) == ((), (), ())
        assert shared_files(memory) == files
        assert {(e.id, e.text, e.status) for e in memory.list()} == {
            (e.id, e.text, e.status) for e in replicas[0].list()
        }
        memory.close()
    memories = {name.rpartition("/")[2]: data for name, data in files.items() if name.endswith(".md")}
    assert set(team.written) - team.removed <= team.words_in(b"".join(memories.values()).decode())
    assert not [name for name in memories if any(id in name for id in team.purged)]
    assert not team.deleted & memories.items()
