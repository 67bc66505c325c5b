"""The purge of a user reaches what the purging replica never saw, and nothing that they say later."""

import os
import time

import pytest
from support import episodes, files_holding, texts
from sync.teamwork import at_rest, write


def level(*replicas):
    for memory in (*replicas, *replicas):
        memory.sync.push()


@pytest.mark.slow
def test_it_reaches_what_was_not_pulled_or_not_pushed(project, server, home):
    with project.replica("a") as a, project.replica("b") as b:
        a.remember("Quokka lives in Leeds.", user="ann")
        level(a, b)
        b.forget(b.remember("Quokka has a daughter.", user="ann").id)
        b.sync.push()
        b.remember("Quokka has asthma.", user="ann")
        b.remember("I am rerunning the Quokka tests now.", user="ann")
        b.sessions.start("Call Quokka", user="ann")
        b.snapshots.create()
        b.remember("Bob lives in York.", user="bob")

        done = a.purge(user="ann")
        assert (done.clean, [problem.path for problem in done.remaining]) == (
            False,
            ["the team's server", "other replicas"],
        )
        b.remember("Ann has come back.", user="ann")
        later = b.sessions.start("A new call", user="ann")
        a.import_(episodes("An old chat, imported on purpose."), user="ann")
        a.sync.push()
        assert b"quokka" not in at_rest(server).lower()
        level(b, a)

        assert files_holding("quokka", project.folder, home) == []
        assert b"quokka" not in at_rest(server).lower()
        assert b.sessions.list() == [later]
        with project.replica("c") as c:
            c.sync.pull()
            for memory in (a, b, c):
                assert texts(memory.list(user="bob")) == ["Bob lives in York."]
                said = sorted(texts(memory.list(user="ann", all=True)))
                assert said == ["An old chat, imported on purpose.", "Ann has come back."]
                assert not files_holding("forgotten", memory.root / ".keepfs/events")


def test_a_teammates_unrelated_session_keeps_the_same_word(project):
    with project.replica("a") as a, project.replica("b") as b:
        saved = a.remember("staging", kind="episode")
        level(a, b)
        b.sessions.write(session := b.sessions.start().id, "working/notes.md", "Use the staging database.")
        a.purge(saved.id)
        level(a, b)
        assert (b.list(all=True), b.sessions.read(session, "working/notes.md")) == ([], "Use the staging database.")


def test_it_empties_the_servers_history_of_the_user_and_of_nobody_else(project, server):
    with project.replica("a") as a, project.replica("b") as b:
        deleted = [
            b.remember(text, user=user).id for user, text in (("Ann", "Numbat is her name."), ("ann", "Has a cat."))
        ]
        b.sync.push()
        b.sync.delete(*deleted)
        b.sync.push()
        assert b"numbat" in at_rest(server).lower()
        a.purge(user="Ann")
        a.sync.push()
        assert b"numbat" not in at_rest(server).lower()
        assert [each.path.split("/")[3] for each in a.sync.deleted()] == ["ann"]


@pytest.mark.slow
def test_it_reaches_the_users_hosted_sessions(project, ann, server):
    project.tool("session_start", session_id="s1", namespace="users/cy")
    project.tool("session_append", session_id="s1", path="working/notes.md", text="Bilby has asthma.")
    assert b"bilby" in at_rest(server).lower()
    ann.purge(user="cy")
    ann.sync.push()
    assert b"bilby" not in at_rest(server).lower()


def test_a_bare_file_that_was_written_after_the_purge_stays(project):
    with project.replica("a") as a, project.replica("b") as b:
        level(a, b)
        a.purge(user="ann")
        path = write(a, "memory/users/ann/note.md", "Ann has come back.")
        os.utime(path, (time.time() + 5,) * 2)
        level(a, b)
        level(a, b)
        assert texts(a.list(user="ann")) == texts(b.list(user="ann")) == ["Ann has come back."]
