"""One round of each fault. `benchmarks/faults` plays 500."""

import random

import pytest
from disk.history import History
from disk.load import bytes_of
from disk.rounds import FAULTS, Rounds

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("faults", [FAULTS[:6], FAULTS[6:]], ids=" ".join)
def test_what_was_fsynced_survives_and_the_tree_is_one_that_the_load_passed_through(tmp_path, faults):
    with Rounds(tmp_path) as rounds:
        for seed, fault in enumerate(faults):
            assert rounds.play(fault, seed)["rounds"] == 1


def test_the_checker_takes_only_a_tree_from_the_last_fsync_on():
    history = History({}, random.Random(1), 70)
    at, (_, path, offset, seed, size) = next(
        (at, step) for at, step in enumerate(history.steps) if at > 20 and step[0] == "write" and step[4] > 1
    )
    before, after = history.trees[at : at + 2]
    assert history.position_of(after, at + 1, at + 1) == at + 1
    assert history.position_of(before, at + 1, 70) is None
    assert history.position_of(after, 0, at) is None
    assert history.position_of(after | {"stray": b""}, 0, 70) is None
    assert history.position_of(after | {path: after[path] + b"!"}, 0, 70) is None
    old = before[path].ljust(offset, b"\0")
    begun = before | {path: old[:offset] + bytes_of(seed, size)[:1] + old[offset + 1 :]}
    assert history.position_of(begun, 0, at + 1) == at
    assert history.position_of(begun, at + 1, 70) is None
