"""Seeded rounds of one fault each, at a random point of a load on a real mount, and what must hold after each.

The seed fixes the steps, the fault and the step at which it strikes. How the processes interleave is left to chance.
"""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

from disk import load
from disk.history import History
from disk.rigs import Site, end_in_outage, filled, rescue_files, small_file_system, status_of, tree_at, tree_of
from mounts import until

FAULTS = (
    *("kill_mount", "kill_server", "cut", "stall", "lose_reply", "late_request"),
    *("fill_server", "fill_cache", "expire_lease", "take_over", "stop_in_outage"),
)
_STEPS = 70


class Progress:
    """A running load."""

    def __init__(self, point, steps, sync_seconds):
        self.done = self.synced = self.refusals = 0
        self.failure, self._changed = None, threading.Condition()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        # Not `cwd`: an early Python 3.11 stops all threads until the child is in it, and the mount needs our proxy's.
        self.process = subprocess.Popen([sys.executable, "-IS", load.__file__, point], **pipes)
        with self.process.stdin as orders:
            json.dump({"steps": steps, "sync_seconds": sync_seconds}, orders)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def is_running(self):
        return self._reader.is_alive()

    def reach(self, count):
        with self._changed:
            assert self._changed.wait_for(lambda: self.done >= count or self.failure, 120), "The load hangs."

    def wait(self):
        self._reader.join(120)
        assert not self.is_running, f"The load hangs after step {self.done}."
        assert not self.process.wait(), "The load itself failed."

    def _read(self):
        with self.process.stdout as lines:
            for word, count, *code in map(str.split, lines):
                with self._changed:
                    if word == "done":
                        self.done = int(count)
                    elif word == "synced":
                        self.synced = max(self.synced, int(count))
                    elif word == "full":
                        self.refusals += 1
                    elif word == "failed":
                        self.failure = os.strerror(int(code[0]))
                    self._changed.notify_all()


class Rounds:
    """One disk, which each round leaves mounted for the next."""

    def __init__(self, folder):
        with ExitStack() as stack:
            self._store = stack.enter_context(small_file_system(folder / "store", "128m"))
            self._site = stack.enter_context(Site(folder, data_dir=self._store / "data", lease_seconds=1))
            self._box, self._proxy = self._site.sandbox(), self._site.proxy
            stack.enter_context(small_file_system(self._box.cache, "8m"))
            self._box.mount()
            self.close = stack.pop_all().close
        self._tree = {}

    def play(self, fault, seed):
        """Play one round, and return counts of what happened. Raises AssertionError if a promise is broken."""
        self._chance, self._counts = random.Random(f"{fault} {seed}"), Counter(rounds=1)
        self._history = History(self._tree, self._chance, _STEPS)
        self._load = Progress(self._box.point, self._history.steps, self._chance.choice([0, 0, 0.005, 0.03]))
        self._least, self._fenced_at = 0, None
        try:
            self._load.reach(self._chance.randrange(1, _STEPS - 10))
            time.sleep(self._chance.random() / 200)
            self._counts["missed"] = int(not self._load.is_running)
            getattr(self, f"_{fault}")()
            self._load.wait()
            self._tree = self._check_survivor() if self._box.pid else self._check_crash()
        finally:
            self._load.process.kill()
        report = self._site.server.control.fsck(self._box.agent)
        assert report.ok, report
        return self._counts + Counter(steps=self._load.done, refusals=self._load.refusals)

    def _check_survivor(self):
        assert not self._load.failure, f"{self._history.steps[self._load.done]} failed: {self._load.failure}."
        self._box.sync()
        tree = self._site.tree(self._box.agent)
        assert tree == self._history.trees[-1], f"Fsynced work is missing: {self._describe(tree)}"
        assert tree == tree_at(self._box.point), "The mount shows another tree than the server has."
        return tree

    def _check_crash(self):
        self._box.mount()
        tree = self._site.tree(self._box.agent)
        if self._fenced_at is not None:
            assert tree == self._fenced_at | {"successor": b"mine"}, "A fenced writer changed the disk."
            (self._box.point / "successor").unlink()
            self._box.sync()
            tree = self._fenced_at
        first = max(self._load.synced, self._least)
        position = self._history.position_of(tree, first, self._load.done + 1)
        assert position is not None, f"The tree is none from step {first} to {self._load.done}: {self._describe(tree)}"
        assert tree == tree_at(self._box.point), "The next mount shows another tree than the server has."
        for path in rescue_files(self._box):
            path.unlink()
        self._counts.update(
            crashes=1, rolled_back=self._history.position_of(tree, self._load.done, self._load.done + 1) is None
        )
        return tree

    def _describe(self, tree):
        position = self._history.position_of(tree, 0, len(self._history.steps))
        return "the disk was never in this state." if position is None else f"it is that of step {position}."

    def _linger(self, most=0.25):
        """While the fault lasts, the mount may be killed as well."""
        time.sleep(self._chance.random() * most)
        if self._chance.random() < 0.3:
            self._box.kill()

    def _await_trap(self):
        until(lambda: self._proxy.sprung.is_set() or not (self._load.is_running or status_of(self._box)["unsent"]))
        self._counts["missed"] = int(not self._proxy.sprung.is_set())

    def _kill_mount(self):
        self._least = self._load.done
        self._box.kill()

    def _kill_server(self):
        self._site.server.kill()
        self._linger()
        self._site.server.start()

    def _cut(self):
        for _ in range(self._chance.randint(1, 8)):
            self._proxy.cut()
            time.sleep(self._chance.random() / 50)
        self._proxy.down()
        self._linger()
        self._proxy.heal()

    def _stall(self):
        self._proxy.stall()
        self._linger(self._chance.choice([0.3, 0.3, 0.3, 4]))  # a long stall outlasts the heartbeat's timeout
        self._proxy.heal()

    def _lose_reply(self):
        self._proxy.lose_reply()
        self._await_trap()
        self._linger(0.05)
        self._proxy.heal()

    def _late_request(self):
        self._proxy.hold_request()
        self._await_trap()
        self._linger()
        self._proxy.heal()

    def _fill_server(self):
        with filled(self._store, spare=self._chance.choice([0, 0, 20_000, 300_000])):
            if self._chance.random() < 0.5:
                self._proxy.cut()
            self._linger(1.2)

    def _fill_cache(self):
        with filled(self._box.cache, spare=self._chance.choice([0, 20_000, 300_000])):
            self._linger()
            self._load.wait()

    def _expire_lease(self):
        os.kill(self._box.pid, signal.SIGSTOP)
        with self._successor(take_over=False):
            os.kill(self._box.pid, signal.SIGCONT)

    def _take_over(self):
        with self._successor(take_over=True):
            pass

    @contextmanager
    def _successor(self, take_over):
        with self._site.disk(self._box.agent, take_over=take_over) as disk:
            self._fenced_at = tree_of(disk)
            disk.write_bytes("successor", b"mine")
            yield
            self._load.wait()
            until(lambda: status_of(self._box)["is_lost"])
        self._box.kill()

    def _stop_in_outage(self):
        """Every change that the mount accepted must come back, whether or not its last commit got in."""
        if self._chance.random() < 0.5:
            self._proxy.lose_reply(then_down=True)
            self._await_trap()
        self._proxy.down()
        time.sleep(self._chance.random() / 10)
        self._least = self._load.done
        end_in_outage(self._box)
        self._counts.update(rescued=bool(rescue_files(self._box)))
        self._proxy.heal()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
