"""Three replicas do random things, and their transfers are cut off. They converge, and lose nothing.

In a second run they also use git and snapshots, and their server is restored from backups.
"""

import os
import random
import shutil
import subprocess
from contextlib import suppress

import pytest
from support import commit, git
from sync.teamwork import Backup, file, shared_files, write

from keepfs import KeepfsError, NotFoundError, ProviderError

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
            with suppress(KeepfsError):  # it is superseded already
                word = f"word{len(self.written)}x"
                memory.remember(f"The team now prefers {word}.", supersedes=path.relative_to(memory.root).as_posix())
                assert self.word() == word

    def is_free(self, memory, name):
        return not file(memory, name).exists()

    def add_by_hand(self, memory):
        if self.is_free(memory, name := f"memory/shared/note{self.random.randrange(3)}.md"):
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
            try:
                memory.sync.delete(str(path))
            except NotFoundError:  # it was never shared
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

    def weights(self):
        return {
            self.remember: 4, self.correct: 2, self.add_by_hand: 2, self.edit: 7, self.delete: 2, self.purge: 0.7,
            self.pull: 3, self.push: 6, self.lose_a_message: 3, self.die_in_a_pull: 2,
        }  # fmt: skip

    def step(self):
        weights = self.weights()
        self.random.choices([*weights], weights.values())[0](self.random.choice(self.replicas))
        self.note_purged()


class TeamWithAccidents(Team):
    """Git or a snapshot may destroy a word that was never pushed. A word or a `forget` that was pushed must last.

    What a restored server has lost counts as never pushed, until it is pushed again.
    """

    def __init__(self, project, *arguments):
        super().__init__(*arguments)
        self.project = project
        self.pushed, self.forgotten = set(), set()
        self.forgetting = {memory: set() for memory in self.replicas}
        self.snapshots = {memory: [] for memory in self.replicas}
        self.backups = []
        self.lost_forgets = set()
        self.names = {memory: set() for memory in self.replicas}
        for memory in self.replicas:
            commit(memory.root)
            git(memory.root, "branch", "other")

    def words_of(self, memory):
        return self.words_in("".join(path.read_text() for path in file(memory, "").rglob("*.md")))

    def push(self, memory):
        done = memory.sync.push()
        held_back = "".join((memory.root / each.path).read_text() for each in done.skipped if each.path[-3:] == ".md")
        if not any("git branch" in each.message for each in done.skipped):
            self.pushed |= self.words_of(memory) - self.words_in(held_back)
        self.forgotten |= self.forgetting[memory]

    def is_free(self, memory, name):
        """To write a file where git has just taken one away is to edit that file."""
        return super().is_free(memory, name) and name.rpartition("/")[2] not in self.names[memory]

    def forget(self, memory):
        if path := self.some_file(memory, "the-team*.md"):
            with suppress(KeepfsError):  # it is one side of a conflict
                self.forgetting[memory].add(memory.forget(path.relative_to(memory.root).as_posix())[0].id)

    def accident(self, memory, happen):
        before = self.words_of(memory)
        self.names[memory] |= {path.name for path in file(memory, "memory").rglob("*.md")}
        happen()
        self.forgotten -= self.lost_forgets
        self.removed |= before - self.words_of(memory) - self.pushed
        self.forgetting[memory].clear()

    def use_git(self, memory):
        command = self.random.choice(
            ["clean -fdq", "clean -fdxq", "reset --hard", "reset --hard HEAD~", "checkout -- .", "stash -u",
             "checkout -f main", "checkout -f other"]
        )  # fmt: skip
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        run = ["git", *identity, *command.split()]
        self.accident(memory, lambda: subprocess.run(run, cwd=memory.root, capture_output=True, check=False))

    def commit(self, memory):
        git(memory.root, "add", "-A")
        git(memory.root, "commit", "--allow-empty", "-m", "work")

    def remove_a_folder(self, memory):
        folder = file(memory, self.random.choice(["memory/shared", "events", "audit"]))
        self.accident(memory, lambda: shutil.rmtree(folder, ignore_errors=True))

    def use_a_snapshot(self, memory):
        if self.snapshots[memory] and self.random.random() < 0.6:
            self.accident(memory, lambda: memory.snapshots.restore(self.random.choice(self.snapshots[memory])))
        else:
            self.snapshots[memory].append(memory.snapshots.create().id)

    def use_a_backup(self, _):
        if self.backups and self.random.random() < 0.6:
            backup, self.pushed, forgotten = self.backups.pop()
            self.lost_forgets |= self.forgotten - forgotten
            backup.restore()
        else:
            backup = Backup(self.project.server, self.project.folder / f"backup{self.random.random()}")
            self.backups.append((backup, {*self.pushed}, {*self.forgotten}))

    def weights(self):
        return super().weights() | {
            self.push: 10, self.forget: 2, self.use_git: 6, self.commit: 3, self.remove_a_folder: 1,
            self.use_a_snapshot: 3, self.use_a_backup: 3,
        }  # fmt: skip


@pytest.mark.parametrize("seed", range(SEEDS))
def test_three_replicas_converge_and_nothing_acknowledged_is_lost(project, relay, monkeypatch, seed):
    replicas = [project.replica(name, relay.url) for name in ("ann", "bob", "cy")]
    team = Team(replicas, relay, seed, monkeypatch)
    for _ in range(STEPS):
        team.step()
    for memory in replicas * 2:
        memory.sync.push()
    memories = converged(project, relay, team)
    assert not team.deleted & memories.items()


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_git_snapshots_and_server_restores_lose_nothing_that_was_pushed(project, relay, monkeypatch, seed):
    names = ("ann", "bob", "cy")
    for name in names:
        git(project.folder, "init", name)
    replicas = [project.replica(name, relay.url) for name in names]
    team = TeamWithAccidents(project, replicas, relay, seed, monkeypatch)
    for _ in range(2 * STEPS):
        team.step()
    for memory in replicas * 3:
        memory.sync.pull(restore=True)
        for problem in memory.sync.push().skipped:  # git has brought back what the team deleted or purged
            assert "deleted for the whole team" in problem.message or "back after a purge" in problem.message
            (memory.root / problem.path).unlink()
    assert not team.forgotten & {entry.id for entry in replicas[0].list()}
    converged(project, relay, team)


def converged(project, relay, team):
    """Check that all have the same files, with every word that should last. Returns the memories' files by name."""
    replicas = team.replicas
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
    return memories
