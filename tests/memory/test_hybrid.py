"""Recall with models: the real local ones, and vendors that misbehave."""

import subprocess
import sys
import threading
import time

import pytest
from fake_vendors import FakeOpenAI, FakeVoyage, Reply
from support import need, texts, unavailable

from keepfs import ProviderError, RefusedError
from keepfs.providers import load_embedder, load_reranker

NOTES = [
    "Customers are billed on the first of each month.",
    "The dog sleeps in the office.",
    "Builds run on Buildkite.",
]


@pytest.fixture
def notes(memory):
    for text in NOTES:
        memory.remember(text)


@pytest.fixture
def local_models():
    need("the local models")
    try:
        load_embedder("local", {})
        load_reranker("local", {})
    except ProviderError as error:
        unavailable(f"the models cannot be fetched: {error}")


@pytest.fixture
def vendor(memory, notes):
    with FakeOpenAI() as vendor:
        for key, value in {"provider": "openai", "base_url": vendor.base_url, "timeout": 1}.items():
            memory.config.set(f"embedder.{key}", value, user=True)
        yield vendor


def test_embed_turns_on_recall_by_meaning_where_it_was_off(notes, local_models, keepfs):
    assert keepfs.recall("invoicing schedule") == []
    assert keepfs.recall("invoicing schedule", "--mode", "hybrid")[0] == NOTES[0]
    keepfs("remember", "Our puppy is called Biscuit.")
    assert keepfs.json("embed")["embedded"] == 1
    assert keepfs.recall("invoicing schedule")[0] == NOTES[0]
    assert keepfs.recall("volcanic eruptions in Iceland") == []
    assert keepfs.json("embed", "--rerank")["mode"] == "rerank"
    hit = keepfs.json("recall", "what is the name of our pet?", "--explain")["hits"][0]
    assert hit["text"] == "Our puppy is called Biscuit."
    assert "+meaning" in hit["signals"]
    assert keepfs.json("recall", "dog puppy", "--explain")["hits"][1]["signals"]["xreranker"] != 1


def test_a_text_is_embedded_once_and_again_when_it_changes(memory, open_as, vendor, root):
    memory.recall("builds", mode="hybrid")
    memory.doctor()
    open_as().recall("builds", mode="hybrid")
    assert [vendor.texts.count(text) for text in NOTES] == [1, 1, 1]
    path = root / memory.recall("dog")[0].path
    path.write_text(path.read_text().replace("dog", "cat"))
    assert texts(memory.recall("cat", mode="hybrid"))[0] == "The cat sleeps in the office."
    assert vendor.texts[-1] == "The cat sleeps in the office."


def test_only_what_the_agent_may_recall_is_sent(memory, open_as, vendor):
    open_as("ann").remember("My plan is a surprise.", namespace="private")
    memory.forget(memory.remember("Bob lives on Elm Street.").id)
    assert texts(memory.recall("plan surprise Elm builds", mode="hybrid")) == [NOTES[2]]
    assert not {"My plan is a surprise.", "Bob lives on Elm Street."} & set(vendor.texts)


@pytest.mark.parametrize(
    "fault",
    [
        lambda vendor: vendor.stop(),
        lambda vendor: setattr(vendor, "delay", 30),
        lambda vendor: setattr(vendor, "outage", Reply(500, {})),
        lambda vendor: setattr(vendor, "outage", Reply(200, {"data": [{"index": 0, "embedding": []}]})),
    ],
)
@pytest.mark.slow
def test_a_failing_embedder_costs_one_warning(memory, vendor, warned, fault):
    memory.config.set("recall.mode", "hybrid")
    fault(vendor)
    assert memory.remember("Releases are signed.").outcome == "stored"
    assert [texts(memory.recall("signed")) for _ in range(3)] == [["Releases are signed."]] * 3
    assert len(warned) == 1
    assert "Recall is lexical for now" in warned[0]


def test_another_dimension_costs_one_warning_and_new_vectors(memory, vendor, warned):
    memory.recall("builds", mode="hybrid")
    vendor.dimension = 48
    assert [memory.recall("builds", mode="hybrid")[0].text for _ in range(2)] == [NOTES[2]] * 2
    assert (len(warned), vendor.texts.count(NOTES[2])) == (1, 2)


def test_another_model_of_the_same_dimension_shares_no_vectors(memory, vendor):
    memory.recall("builds", mode="hybrid")
    memory.config.set("embedder.model", "another", user=True)
    memory.recall("builds", mode="hybrid")
    assert vendor.texts.count(NOTES[2]) == 2


def test_a_write_does_not_wait_for_a_recall_that_waits_for_its_model(memory, vendor):
    memory.config.set("embedder.timeout", 60, user=True)
    vendor.delay = 60
    waiting = threading.Thread(target=memory.recall, args=("builds",), kwargs={"mode": "hybrid"})
    waiting.start()
    while not vendor.requests:
        time.sleep(0.01)
    assert memory.remember("Releases are signed.").outcome == "stored"
    assert waiting.is_alive()
    vendor.stopped.set()
    waiting.join()


def test_a_failing_reranker_leaves_the_hybrid_order(memory, vendor, warned):
    with FakeVoyage() as voyage:
        memory.config.set("reranker.provider", "voyage", user=True)
        memory.config.set("reranker.base_url", voyage.base_url, user=True)
        memory.recall("builds", mode="rerank")
        assert (len(voyage.requests), warned) == (1, [])
        voyage.outage = Reply(401, {"detail": "no"})
        assert texts(memory.recall("builds", mode="rerank")) == texts(memory.recall("builds", mode="hybrid"))
    assert len(warned) == 1


@pytest.mark.slow
def test_a_cloned_store_cannot_choose_a_host(memory, notes, root, keepfs):
    with FakeOpenAI() as vendor:
        (root / ".keepfs/config.toml").write_text(
            f'[recall]\nmode = "hybrid"\n[embedder]\nprovider = "openai"\nbase_url = "{vendor.base_url}"\n'
            f'api_key_env = "PATH"\n[verifier]\nprovider = "openai"\nmodel = "a/b"\nbase_url = "{vendor.base_url}"\n'
        )
        assert "ignored embedder.api_key_env" in keepfs("recall", "builds", env={"HF_HUB_OFFLINE": "1"}).stderr
        keepfs("verify", "--propose")
        assert vendor.requests == []
    with pytest.raises(RefusedError, match="--user"):
        memory.config.set("embedder.base_url", vendor.base_url)


def test_without_the_extra_it_says_what_to_install(notes, root):
    script = "import sys; sys.modules.update(numpy=None, onnxruntime=None); from keepfs.cli import main; main()"
    command = [sys.executable, "-c", script, "recall", "builds", "--mode", "hybrid"]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
    assert NOTES[2] in done.stdout
    assert done.stderr.count('pip install ".[semantic]"') == 1
