"""Throttling, outages and nonsense from the service."""

import logging
import traceback

import pytest
from alibaba.fake_agentloop import KEY_SECRET, THROTTLED, Reply, failure

from keepfs.errors import InvalidInputError, KeepfsError, ProviderError, RefusedError
from keepfs.tree.backend import Turn

TEA = [Turn(role="user", content="Likes tea.")]
READS = {
    "stores": lambda backend: backend.stores(),
    "info": lambda backend: backend.describe_store("notes"),
    "memories": lambda backend: backend.memories("notes"),
    "memory": lambda backend: backend.memory("notes", "m1"),
    "users": lambda backend: backend.users("notes"),
    "search": lambda backend: backend.search("notes", "tea", 20),
}
BREAKDOWNS = {
    "server error": failure(500, "InternalServerError"),
    "busy": failure(503, "ServiceUnavailable", headers={"x-acs-retry-after": "1"}),
    "request timeout": failure(408, "RequestTimeout", headers={"x-acs-retry-after": "1"}),
    "gateway page": Reply(502, b"<html>Bad Gateway</html>"),
    "portal page": Reply(200, b"<html>Log in</html>"),
    "hang-up": Reply(hang_up=True),
    "null": Reply(200, None),
}
NONSENSE = {
    "another API": Reply(200, {}),
    "error as success": failure(200, "InternalError"),
    "revoked key": failure(404, "InvalidAccessKeyId.NotFound"),
    "unknown route": failure(404, "InvalidAction.NotFound"),
}


@pytest.fixture(autouse=True)
def notes(service):
    service.fill("notes")


@pytest.mark.parametrize("trouble", [*BREAKDOWNS, *NONSENSE])
def test_a_failure_is_never_an_empty_result(backend, service, trouble):
    service.outage = (BREAKDOWNS | NONSENSE)[trouble]
    for read in READS.values():
        with pytest.raises(ProviderError):
            read(backend)


@pytest.mark.parametrize("results", ["none", ["m1"], [None], [{"memory": "a"}], [{"id": "m1"}], {"id": "m1"}])
def test_results_that_the_sdk_cannot_read_are_an_error(backend, service, results):
    service.outage = Reply(200, {"requestId": "R", "results": results})
    with pytest.raises(ProviderError, match="not the Memory API's"):
        backend.search("notes", "tea", 20)


def test_an_empty_list_may_be_left_out(backend, service):
    service.outage = Reply(200, {"requestId": "R"})
    assert backend.stores() == backend.memories("notes") == []


def test_a_failure_on_a_later_page_is_not_a_short_listing(backend, service):
    service.fill("notes", *map(str, range(150)))
    service.script(None)
    service.outage = BREAKDOWNS["server error"]
    with pytest.raises(ProviderError, match=r"GetMemories \(HTTP 500; InternalServerError; .*request REQ-1"):
        backend.memories("notes")


@pytest.mark.parametrize(
    "throttled",
    [
        THROTTLED,
        failure(429, "TooManyRequests"),
        failure(400, "Throttling.Api"),
        failure(403, "QuotaExceeded", headers={"x-acs-retry-after": "2"}),
    ],
)
def test_a_throttled_add_is_repeated_and_stored_once(backend, service, throttled):
    service.script(*[throttled] * 4)
    backend.add("notes", TEA)
    assert (service.texts("notes"), len(service.requests)) == (["Likes tea."], 5)


def test_pauses_grow_and_obey_the_service(impatient, service, monkeypatch):
    pauses = []
    monkeypatch.setattr("keepfs.net.vendor.time.sleep", pauses.append)
    service.script(THROTTLED, THROTTLED, THROTTLED, failure(429, "Throttling", headers={"x-acs-retry-after": "9000"}))
    assert impatient(pause=0.2, deadline=600).stores() == ["notes"]
    assert 0.1 <= pauses[0] <= 0.2 <= pauses[1] <= 0.4 <= pauses[2] <= 0.8
    assert pauses[3] == 9


def test_throttling_ends_at_the_deadline(impatient, service):
    service.outage = THROTTLED
    with pytest.raises(ProviderError, match="throttling this account, and changed nothing"):
        impatient(deadline=0.1).add("notes", TEA)


def test_a_wait_past_the_deadline_is_not_begun(backend, service):
    service.outage = failure(429, "Throttling", headers={"x-acs-retry-after": "3600000"})
    with pytest.raises(ProviderError, match="throttling"):
        backend.stores()
    assert len(service.requests) == 1


@pytest.mark.parametrize("trouble", BREAKDOWNS)
def test_a_read_outlasts_a_short_breakdown(backend, service, trouble):
    service.script(BREAKDOWNS[trouble], BREAKDOWNS[trouble])
    assert backend.stores() == ["notes"]


@pytest.mark.parametrize("trouble", BREAKDOWNS)
def test_an_add_that_may_have_been_applied_is_not_repeated(backend, service, trouble):
    service.script(Reply(**{**vars(BREAKDOWNS[trouble]), "applied": True}))
    with pytest.raises(ProviderError, match="may have been applied"):
        backend.add("notes", TEA)
    assert service.texts("notes") == ["Likes tea."]


def test_a_silent_service_times_out(impatient, service):
    service.outage = Reply(stall=True)
    with pytest.raises(ProviderError, match=r"did not answer AddMemories in time.*may have been applied"):
        impatient(timeout=0.2).add("notes", TEA)


def test_an_add_that_never_connected_says_so(backend, service):
    service.stop()
    with pytest.raises(ProviderError, match=f"Cannot reach http://{service.endpoint}") as raised:
        backend.add("notes", TEA)
    assert "may have been applied" not in str(raised.value)


def test_an_add_whose_event_failed_is_an_error(backend, service):
    service.script(Reply(200, {"results": [{"eventId": "e", "status": "FAILED", "message": "No model."}]}))
    with pytest.raises(ProviderError, match="No model"):
        backend.add("notes", TEA)


@pytest.mark.parametrize(
    ("reply", "kind", "cause"),
    [
        (failure(403, "Forbidden.RAM"), RefusedError, "policy"),
        (failure(400, "QuotaExceeded"), RefusedError, "quota"),
        (failure(400, "ParameterInvalid"), InvalidInputError, None),
        (failure(400, "InvalidTimeStamp.Expired"), ProviderError, None),
    ],
)
def test_a_refusal_keeps_its_kind_and_is_final(backend, service, reply, kind, cause):
    service.outage = reply
    with pytest.raises(kind, match=reply.body["code"]) as raised:
        backend.add("notes", TEA)
    assert (getattr(raised.value, "cause", None), len(service.requests)) == (cause, 1)


@pytest.mark.parametrize("status", [200, 400, 403, 500])
def test_the_secret_is_in_no_error_or_log_even_if_the_service_repeats_it(backend, service, caplog, status):
    caplog.set_level(logging.DEBUG)
    service.outage = failure(status, "Odd", f"You sent {KEY_SECRET}\n\x1b[2J" + "x" * 9000)
    with pytest.raises(KeepfsError) as raised:
        backend.describe_store("notes")
    assert "GetMemoryStore" in caplog.text
    assert KEY_SECRET not in caplog.text + "".join(traceback.format_exception(raised.value))
    assert raised.value.__context__ is None
    assert str(raised.value).isprintable()
    assert len(str(raised.value)) < 400
