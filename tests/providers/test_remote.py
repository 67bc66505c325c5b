import time
import traceback
from email.utils import formatdate

import pytest
from fake_vendors import FakeOpenAI, FakeVoyage, Reply

from keepfs.errors import ProviderError
from keepfs.providers import load_embedder, load_reranker

KEY = "not-a-real-key-123"


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    for variable in ("OPENAI_API_KEY", "VOYAGE_API_KEY", "MY_KEY"):
        monkeypatch.setenv(variable, KEY)


@pytest.fixture
def pauses(monkeypatch):
    recorded = []
    monkeypatch.setattr(time, "sleep", recorded.append)
    return recorded


@pytest.fixture(params=[FakeOpenAI, FakeVoyage])
def server(request):
    with request.param() as vendor:
        yield vendor


@pytest.fixture
def voyage():
    with FakeVoyage() as vendor:
        yield vendor


def connect(server, **options):
    provider = "openai" if isinstance(server, FakeOpenAI) else "voyage"
    return load_embedder(provider, {"base_url": server.base_url, **options})


def test_documents_keep_their_order_across_batches(server):
    texts = [f"note {n}" for n in range(300)]
    assert connect(server).embed_documents(texts) == [server.vector(text) for text in texts]
    assert len(server.requests) == 3


def test_awkward_texts_stay_within_the_limits(server):
    texts = ["", "bad \udcff byte", *["語" * 20_000] * 50]
    assert len(connect(server).embed_documents(texts)) == len(texts)


def test_no_texts_need_no_request(server):
    assert connect(server).embed_documents([]) == []
    assert not server.requests


def test_dimensions_are_asked_for(server):
    assert len(connect(server, dimensions=256).embed_query("hello")) == 256


def test_the_name_tells_vector_spaces_apart(server):
    variants = [{}, {"model": "other"}, {"dimensions": 256}, {"base_url": f"{server.origin}/v2"}]
    assert len({connect(server, **options).name for options in variants}) == len(variants)
    assert connect(server, timeout=1, api_key_env="MY_KEY").name == connect(server).name


def test_voyage_is_told_queries_from_documents(voyage):
    embedder = connect(voyage)
    embedder.embed_query("a")
    embedder.embed_documents(["b"])
    assert [request.body["input_type"] for request in voyage.requests] == ["query", "document"]


def test_voyage_scores_come_in_the_given_order(voyage):
    reranker = load_reranker("voyage", {"base_url": voyage.base_url})
    assert reranker.rerank("red fox", ["blue", "red fox", "fox"] * 50) == [0, 1, 0.5] * 50
    assert reranker.rerank("long " * 9000, ["long"] * 128) == [1] * 128
    assert reranker.rerank("red", []) == []


@pytest.mark.parametrize("score", [1.5, "high", None])
def test_a_score_must_be_a_relevance(voyage, score):
    voyage.script(Reply(body={"data": [{"index": 0, "relevance_score": score}]}))
    with pytest.raises(ProviderError, match="malformed"):
        load_reranker("voyage", {"base_url": voyage.base_url}).rerank("a", ["b"])


def test_another_host_gets_a_key_only_when_told_to(server):
    server.key = KEY
    with pytest.raises(ProviderError, match="api_key_env"):
        connect(server).embed_query("hello")
    assert "authorization" not in server.requests[0].headers
    assert connect(server, api_key_env="MY_KEY").embed_query("hello") == server.vector("hello")


@pytest.mark.parametrize(("provider", "variable"), [("openai", "OPENAI_API_KEY"), ("voyage", "VOYAGE_API_KEY")])
def test_the_vendor_itself_needs_its_key(monkeypatch, provider, variable):
    monkeypatch.delenv(variable)
    with pytest.raises(ProviderError, match=f"{variable} is not set"):
        load_embedder(provider, {})


def test_an_atlas_key_selects_the_atlas_host(monkeypatch):
    monkeypatch.setenv("VOYAGE_API_KEY", f"al-{KEY}")
    assert "ai.mongodb.com" in load_embedder("voyage", {}).name


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"base_url": "http://models.invalid/v1", "api_key_env": "MY_KEY"}, "plain HTTP"),
        ({"base_url": f"https://me:{KEY}@models.invalid/v1"}, "base_url"),
        ({"base_url": f"https://models.invalid/v1?key={KEY}"}, "base_url"),
        ({"base_url": "models.invalid"}, "base_url"),
        ({"api_key_env": KEY}, "not set"),
        ({"api_key_env": "TWO_LINES"}, "key alone"),
        ({"api_key": KEY}, "no option api_key"),
    ],
)
def test_unsafe_settings_fail_on_loading(monkeypatch, server, options, problem):
    monkeypatch.setenv("TWO_LINES", f"{KEY}\nmore")
    with pytest.raises(ProviderError, match=problem) as caught:
        connect(server, **options)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("status", [400, 401, 500])
def test_an_echoed_key_is_not_repeated(server, pauses, status):
    server.outage = server.error(status, f"bad key {KEY}")
    with pytest.raises(ProviderError, match=str(status)) as caught:
        connect(server, api_key_env="MY_KEY").embed_query("hello")
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_redirects_are_not_followed(server):
    with FakeOpenAI() as elsewhere:
        server.script(Reply(307, headers={"Location": f"{elsewhere.base_url}/embeddings"}))
        with pytest.raises(ProviderError, match="redirects"):
            connect(server).embed_query("hello")
        assert not elsewhere.requests


def test_loopback_bypasses_a_proxy(monkeypatch, server):
    with FakeOpenAI() as proxy:
        monkeypatch.setenv("http_proxy", proxy.origin)
        monkeypatch.setenv("no_proxy", "")
        connect(server, api_key_env="MY_KEY").embed_query("hello")
        assert not proxy.requests


def test_passing_failures_are_retried(server, pauses):
    server.script(Reply(429, headers={"Retry-After": "2"}), Reply(503), Reply(hang_up=True))
    assert connect(server).embed_query("hello") == server.vector("hello")
    assert pauses == [2, 0.25, 0.5]


@pytest.mark.parametrize("wait", ["nan", "-5", "soon", "Thu, 01 Jan 1970 00:00:00 GMT"])
def test_a_useless_retry_after_gives_the_usual_pause(server, pauses, wait):
    server.script(Reply(429, headers={"Retry-After": wait}), Reply(408, headers={"Retry-After": wait}))
    assert connect(server).embed_query("hello") == server.vector("hello")
    assert pauses == [0.25, 0.25]


def test_retries_end(server, pauses):
    server.outage = Reply(500, headers={"Retry-After": "soon"})
    with pytest.raises(ProviderError, match="500"):
        connect(server).embed_query("hello")
    assert len(server.requests) == 4


@pytest.mark.parametrize("as_date", [False, True])
def test_a_wait_past_the_deadline_is_not_begun(server, pauses, as_date):
    server.outage = Reply(429, headers={"Retry-After": formatdate(time.time() + 3600) if as_date else "3600"})
    with pytest.raises(ProviderError, match="429"):
        connect(server).embed_query("hello")
    assert not pauses


def test_a_refusal_is_explained_and_not_retried(server):
    server.outage = server.error(404, "no such model")
    with pytest.raises(ProviderError, match=r"\(no such model\)"):
        connect(server).embed_query("hello")
    assert len(server.requests) == 1


@pytest.mark.parametrize(("delay", "trickle"), [(60, 0), (0, 0.05)])
def test_a_slow_server_is_given_up_on(server, delay, trickle):
    server.delay, server.outage = delay, Reply(body=b" " * 1000, trickle=trickle)
    with pytest.raises(ProviderError, match=r"within 0\.2 s"):
        connect(server, timeout=0.2).embed_query("hello")


def test_a_server_that_is_down_is_not_waited_for(server, pauses):
    server.stop()
    with pytest.raises(ProviderError, match="Could not reach"):
        connect(server).embed_query("hello")
    assert not pauses


def vectors(*embeddings, indexes=(0, 1)):
    return {"data": [{"index": i, "embedding": e} for i, e in zip(indexes, embeddings, strict=False)]}


@pytest.mark.parametrize(
    "body",
    [
        b"<html>",
        [1],
        {"data": None},
        vectors([1.0]),
        vectors([1.0], [1.0], indexes=(0, 0)),
        vectors([1.0], [1.0], [1.0], indexes=(0, 1, 2)),
        vectors([1.0], [1.0, 2.0]),
        vectors([], []),
        vectors([1.0], ["1"]),
        vectors([1.0], [float("nan")]),
    ],
)
def test_malformed_replies(server, body):
    server.script(Reply(body=body))
    with pytest.raises(ProviderError, match="malformed"):
        connect(server).embed_documents(["a", "b"])
