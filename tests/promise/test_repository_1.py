"""Private files open whole in a repository: in git's folder, and from where a store outside git has them."""

import pytest
from promise.samples import unpacked
from support import git, texts


def in_a_repository(folder):
    return unpacked("repository", folder) / "apps/shop"


def before_git_init(folder):
    git(unpacked("store", folder), "init")
    return folder


@pytest.mark.parametrize("make", [in_a_repository, before_git_init])
def test_private_files(tmp_path, clock, open_as, warned, make):
    clock.advance(5)
    root = make(tmp_path / "sample")
    open_as(at=root)
    git(root, "clean", "-fdX")
    scout = open_as("scout", root)
    assert texts(scout.list(namespace="private")) == ["The scout prefers short reports."]
    inbox = {message.text: message.is_read for message in scout.messages.inbox()}
    assert inbox == {"Main is frozen.": False, "The migration is ready.": True}
    memory = open_as(at=root)
    assert {session.id: session.state for session in memory.sessions.list()} == {"done": "success", "open": "active"}
    assert [snapshot.label for snapshot in memory.snapshots.list()] == ["first"]
    assert texts(memory.notes.read("shared/market/btc.md")) == ["RSI is 55."]
    assert warned == []
