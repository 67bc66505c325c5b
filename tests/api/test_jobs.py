"""Facts are extracted on a server, by a queue that several servers share."""

import json
import signal
import threading
from contextlib import ExitStack

import backends
import pytest
from api.applications import Application
from fake_vendors import FakeOpenAI, notes_where_people_live
from servers import Server

from keepfs import Memory, NotFoundError

pytestmark = pytest.mark.slow


class Thinker:
    """A model that answers its next request only when it is told to."""

    def __init__(self, model):
        self.is_asked, self.may_answer, self._model = threading.Event(), threading.Event(), model
        model.says = self

    def __call__(self, data):
        self._model.says = notes_where_people_live
        self.is_asked.set()
        assert self.may_answer.wait(120)
        return notes_where_people_live(data).replace("Lille", "Lille, France")


@pytest.fixture(scope="module")
def model():
    with FakeOpenAI() as started:
        started.says = notes_where_people_live
        yield started


def server_with(model, folder, **settings):
    (folder / "tmp").mkdir(parents=True)
    env = {"KEEPFS_MEANING": "off", "TMPDIR": str(folder / "tmp"), "XDG_CACHE_HOME": str(folder / "cache")}
    return Server(folder, env=env, facts_provider="openai", facts_model="m", facts_base_url=model.base_url, **settings)


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    with server_with(model, tmp_path_factory.mktemp("server")) as started:
        yield started


def facts(memory, **options):
    return [entry.text for entry in memory.list(**options) if entry.cites]


def test_the_default_user_gets_facts_like_any_other(app):
    user = app.memory.for_user("default_user")
    user.jobs.wait(user.add("I live in Lyon").job)
    assert facts(user) == ["Lives in Lyon"]


def test_jobs_of_one_user_run_in_order_and_only_theirs_can_see_them(app):
    ann = app.connect(app.memory.keys.create("ann").key)
    first, second = ann.add("I live in Lyon", idempotency_key="1"), ann.add("I moved to Lille")
    assert ann.add("I live in Lyon", idempotency_key="1").job == first.job
    assert ann.add("I moved to Nice", extract=False).job is None
    job = ann.jobs.wait(second.job)
    fact = ann.show(*job.facts)
    assert (job.state, fact.cites, fact.supersedes) == ("done", job.turns, app.memory.jobs.get(first.job).facts)
    assert (facts(ann), fact.user) == (["Lives in Lille"], "ann")
    with Application(app.server) as other:
        for stranger in (app.memory.for_user("bob"), app.connect(app.memory.keys.create("bob").key), other.memory):
            for call in (stranger.jobs.get, stranger.jobs.retry):
                with pytest.raises(NotFoundError):
                    call(job.id)
    assert set(ann.purge(*job.turns).ids) == {*job.turns, fact.id}


@pytest.mark.parametrize("whole_user", [False, True])
def test_a_purge_while_the_model_thinks_leaves_no_fact(app, model, whole_user):
    thinker = Thinker(model)
    added = app.memory.add("I live in Lyon", user="ann")
    assert thinker.is_asked.wait(60)
    assert app.memory.jobs.wait(added.job, timeout=0).state == "running"
    assert app.memory.jobs.wait(app.memory.add("I live in Oslo", user="bob").job).facts
    app.memory.purge(user="ann") if whole_user else app.memory.purge(added.turns[0].id)
    thinker.may_answer.set()
    assert app.memory.jobs.wait(added.job).state == "done"
    assert "Lyon" not in json.dumps(list(app.memory.export()))


def test_a_failed_job_tells_nothing_of_the_operators_and_can_be_retried(app, model):
    model.script(*[model.error(400, "Flagged: User: I live in Lyon")] * 2)
    job = app.memory.jobs.wait(app.memory.add("I live in Lyon", user="ann").job)
    assert (job.state, job.attempts) == ("failed", 2)
    assert "127.0.0.1" not in job.error
    assert "HTTP 400" in (log := app.server.log.read_text())
    assert "Lyon" not in log
    assert app.memory.jobs.wait(app.memory.jobs.retry(job.id).id).facts


def test_another_server_takes_over_a_job_and_the_first_cannot_commit_it_too(model, tmp_path):
    shared = {"database": backends.postgres().new_database(), "chunks": tmp_path / "chunks", "lease_seconds": 0.5}
    with ExitStack() as stack:
        first = stack.enter_context(server_with(model, tmp_path / "first", facts_workers=1, **shared))
        app, thinker = stack.enter_context(Application(first)), Thinker(model)
        added = app.memory.add("I moved to Lille", user="ann")
        assert thinker.is_asked.wait(60)
        second = stack.enter_context(server_with(model, tmp_path / "second", **shared))
        memory = stack.enter_context(Memory.connect(second.url, app.key))
        first.process.send_signal(signal.SIGSTOP)
        try:
            job = memory.jobs.wait(added.job, timeout=90)
        finally:
            first.process.send_signal(signal.SIGCONT)
        second.kill()
        thinker.may_answer.set()
        # Its one worker gets to this job only once it has tried to commit its own answer to the other.
        assert app.memory.jobs.wait(app.memory.add("I live in Oslo", user="bob").job).state == "done"
        assert (job.state, job.attempts) == ("done", 2)
        assert app.memory.jobs.get(job.id) == job
        assert facts(app.memory, user="ann", all=True) == ["Lives in Lille"]
