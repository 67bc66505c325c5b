"""With no setting and no command, recall goes by meaning: how the model arrives, and how vectors keep up."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from fake_hub import FakeHub
from fake_vendors import FakeOpenAI
from support import Command, need, texts, unavailable

from keepfs import Memory, ProviderError
from keepfs.index.vectors import vectors_path
from keepfs.model.patience import Patience
from keepfs.providers.local.files import DEFAULT_EMBEDDER, find_model

pytestmark = pytest.mark.slow

BILLING = "Customers are billed on the first of each month."
NOTES = [BILLING, "The dog sleeps in the office.", "Builds run on Buildkite."]
PARAPHRASE = "when do clients get their invoices?"
SMALL_MODEL = "Xenova/all-MiniLM-L6-v2"


def downloaded(model):
    need("the local models")
    try:
        return find_model(model).folder
    except ProviderError as error:
        unavailable(f"the model cannot be fetched: {error}")


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def vectors_in(root):
    if not os.path.exists(vectors_path(str(root))):
        return 0
    with closing(sqlite3.connect(vectors_path(str(root)))) as db:
        has_table = db.execute("SELECT 1 FROM sqlite_master WHERE name = 'vectors'").fetchone()
        return db.execute("SELECT count(*) - 1 FROM vectors").fetchone()[0] if has_table else 0  # one is not a memory's


def prompt_hook(keepfs, prompt):
    payload = {"session_id": os.urandom(4).hex(), "cwd": str(keepfs.folder), "prompt": prompt}
    return keepfs("hook", "claude", "UserPromptSubmit", stdin=json.dumps(payload))


def import_many(memory, tmp_path, count):
    lines = [
        {"text": f"Depot {n} keeps {n + 7} crates.", "created": f"{2000 + n // 12}-{n % 12 + 1:02}-01"}
        for n in range(count)
    ]
    (tmp_path / "many.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert not memory.import_(tmp_path / "many.jsonl").problems


@pytest.fixture(autouse=True)
def by_default(monkeypatch, memory):
    need("the local models")
    for text in NOTES:  # first, or these writes would make vectors wherever the model is already downloaded
        memory.remember(text)
    monkeypatch.delenv("KEEPFS_MEANING")


@pytest.fixture
def model():
    return downloaded(DEFAULT_EMBEDDER)


@pytest.fixture
def hub(memory, monkeypatch, home):
    """The store names a model that only this hub has."""
    with FakeHub(downloaded(SMALL_MODEL)) as hub:
        memory.config.set("embedder.model", "someone/small")
        for name, value in {"HF_ENDPOINT": hub.origin, "HF_HUB_CACHE": home / "hub", "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, str(value))
        yield hub


@pytest.fixture
def vendor(memory):
    with FakeOpenAI() as vendor:
        for key, value in {"provider": "openai", "base_url": vendor.base_url}.items():
            memory.config.set(f"embedder.{key}", value, user=True)
        yield vendor


def test_recall_and_context_go_by_meaning_with_no_step(model, memory, keepfs, root):
    settings = (root / ".keepfs/config.toml").read_text()
    assert keepfs.recall(PARAPHRASE)[0] == BILLING
    assert keepfs.recall(PARAPHRASE, "--mode", "lexical") == []
    assert BILLING in memory.context(PARAPHRASE, section="relevant").text
    assert (memory.status().mode, memory.config.get("hooks.mode")) == ("hybrid", "hybrid")
    assert memory.embed().embedded == 0
    assert (root / ".keepfs/config.toml").read_text() == settings


def test_a_chosen_mode_holds_and_hooks_follow_it(memory):
    memory.config.set("recall.mode", "lexical")
    assert (texts(memory.recall(PARAPHRASE)), memory.config.get("hooks.mode")) == ([], "lexical")
    assert (memory.status().mode, memory.status().mode_reason) == ("lexical", "Set by .keepfs/config.toml.")
    memory.config.set("recall.mode", "rerank")
    assert memory.config.get("hooks.mode") == "hybrid"
    memory.config.set("embedder.provider", "openai", user=True)
    assert memory.config.get("hooks.mode") == "lexical"
    memory.config.set("embedder.provider", None, user=True)
    memory.config.set("hooks.mode", "lexical")
    assert memory.config.get("hooks.mode") == "lexical"


def test_without_the_extra_recall_is_lexical_and_only_status_says_why(root):
    script = "import sys; sys.modules.update(onnxruntime=None); from keepfs.cli import main\n"
    script += "main(['recall', 'builds']); main(['status'])"
    done = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True, check=True)
    assert (NOTES[2] in done.stdout, done.stderr) == (True, "")
    assert "lexical. Recall by meaning needs the `semantic` extra" in done.stdout


def test_a_hook_answers_by_words_when_the_model_is_slow_to_load(model, root):
    script = "import onnxruntime, time; onnxruntime.InferenceSession = lambda *_, **__: time.sleep(60)\n"
    script += "from keepfs.cli import main; main(['hook', 'claude', 'UserPromptSubmit'])"
    payload = json.dumps({"session_id": "s", "prompt": "Do the builds run on Buildkite?"})
    done = subprocess.run([sys.executable, "-c", script], cwd=root, input=payload, capture_output=True, text=True)
    assert (NOTES[2] in done.stdout, done.stderr) == (True, "")


def test_stores_share_one_loaded_model(model, memory, tmp_path, monkeypatch):
    import onnxruntime

    memory.recall(PARAPHRASE)
    monkeypatch.setattr(onnxruntime, "InferenceSession", None)
    with Memory.init(tmp_path / "other") as other:
        other.remember(BILLING)
        assert texts(other.recall(PARAPHRASE)) == [BILLING]


def test_each_users_handle_recalls_by_meaning(model, memory):
    handles = [memory.for_user(name) for name in ("ann", "bob")]
    for handle in handles:
        handle.remember("I am allergic to peanuts.")
    assert [handle.recall("which nuts do I react badly to?")[0].user for handle in handles] == ["ann", "bob"]


def test_the_first_recall_fetches_the_model_once(hub, keepfs):
    assert "not downloaded yet" in keepfs.json("status")["mode_reason"]
    assert hub.requests == []
    assert keepfs.recall(PARAPHRASE, "--mode", "hybrid")[0] == BILLING
    asked = len(hub.requests)
    assert keepfs.recall(PARAPHRASE)[0] == BILLING
    assert (hub.downloads, len(hub.requests), keepfs.json("status")["mode"]) == ([0], asked, "hybrid")


def test_nothing_waits_for_a_slow_download_and_a_killed_one_resumes(hub, keepfs, memory, warned, home):
    hub.flowing.clear()
    assert NOTES[2] in prompt_hook(keepfs, "Where do the Buildkite builds run?").stdout
    until(lambda: any(part.stat().st_size for part in home.rglob("*.part")))
    keepfs("remember", "Releases are signed.")
    progress = []
    with Memory.open(memory.root, on_warning=warned.append, on_progress=lambda *each: progress.append(each)) as service:
        first = json.loads(next(home.rglob("someone--small.json")).read_text())["first"]
        service.hooks.hurry(Patience(download=time.time() - first + 2, small_store=5, large_store=5))
        assert [texts(service.recall("builds")) for _ in range(2)] == [[NOTES[2]]] * 2
    assert [("still being downloaded" in warning) for warning in warned] == [True]
    assert 0 < progress[-1][1] < progress[-1][2]
    assert (memory.status().mode, hub.downloads) == ("lexical", [0])

    os.kill(json.loads(next(home.rglob("someone--small.json")).read_text())["pid"], signal.SIGKILL)
    until(lambda: "not downloaded yet" in memory.status().mode_reason)
    hub.flowing.set()
    assert memory.embed().embedded == 4
    assert len(hub.downloads) == 2
    assert hub.downloads[1] > 0
    assert texts(memory.recall(PARAPHRASE))[0] == BILLING


def test_a_damaged_download_is_never_used(hub, memory):
    name = "onnx/model_quantized.onnx"
    sound = hub.files[name]
    hub.files[name] = sound[:-9] + b"damaged!!"
    with pytest.raises(ProviderError, match="damaged"):
        memory.embed()
    assert memory.status().mode == "lexical"
    hub.files[name] = sound
    assert memory.embed().embedded == 3


@pytest.mark.parametrize("offline", ["", "1"])
def test_with_no_hub_recall_is_lexical_and_says_so_once(hub, keepfs, monkeypatch, offline):
    hub.status = 403
    monkeypatch.setenv("HF_HUB_OFFLINE", offline)
    assert "lexical" not in prompt_hook(keepfs, "Where do builds run?").stderr
    until(lambda: "still being" not in keepfs.json("status")["mode_reason"])
    asked = len(hub.requests)
    runs = [keepfs("recall", "builds") for _ in range(2)]
    assert all(NOTES[2] in run.stdout for run in runs)
    assert [run.stderr.count("Recall is lexical for now") for run in runs] == [1, 0]
    assert len(hub.requests) == asked
    assert bool(asked) != bool(offline)
    status = keepfs.json("status")
    assert status["mode"] == "lexical"
    assert ("HF_HUB_OFFLINE" if offline else "HTTP 403") in status["mode_reason"]


def test_a_hurried_recall_embeds_its_best_matches_first_and_another_process_the_rest(vendor, memory, root, tmp_path):
    import_many(memory, tmp_path, 300)
    memory.recall("ready", mode="lexical")
    memory.hooks.hurry(Patience(download=0, small_store=0.01, large_store=0.01))
    vendor.delay = 0.05
    hits = memory.recall("Depot 3 crates", explain=True)
    assert hits[0].text == "Depot 3 keeps 10 crates."
    assert not any("+meaning" in hit.signals for hit in hits), "the one hit with a vector would have an advantage"
    vendor.delay = 0
    until(lambda: vectors_in(root) == 303)
    sent = [text for text in vendor.texts if text.startswith("Depot") and "keeps" in text]
    assert (sent[0], len(sent)) == ("Depot 3 keeps 10 crates.", 300)
    assert sent.index("Depot 290 keeps 297 crates.") < sent.index("Depot 100 keeps 107 crates.")
    assert "+meaning" in memory.recall("Depot 100 crates", explain=True)[0].signals
    assert vendor.texts.count("Depot 100 keeps 107 crates.") == 1


def test_a_recall_spends_no_time_on_a_backlog_that_it_cannot_finish(vendor, memory, tmp_path, monkeypatch):
    import_many(memory, tmp_path, 700)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))  # so that no other process embeds
    memory.hooks.hurry(Patience(download=0, small_store=2, large_store=2))
    assert "+meaning" in memory.recall("Depot 3 crates", explain=True)[0].signals
    assert sum("keeps" in text for text in vendor.texts) == 5
    memory.embed()
    assert sum("keeps" in text for text in vendor.texts) == 700


def test_the_resident_process_embeds_between_calls_for_every_agent(model, memory, keepfs, root, tmp_path, monkeypatch):
    import_many(memory, tmp_path, 60)
    monkeypatch.delenv("KEEPFS_RESIDENT")
    try:
        keepfs("list")
        until(lambda: vectors_in(root) == 63)
        assert not Path(vectors_path(str(root))).with_name("embedding.lock").exists()
        keepfs("--agent", "ann", "remember", "I am allergic to peanuts.", "--namespace", "private")
        assert "I am allergic to peanuts." not in keepfs.recall("which nuts do I react badly to?")
        assert keepfs.recall("which nuts do I react badly to?", "--agent", "ann")[0] == "I am allergic to peanuts."
        resident = keepfs.json("status")["resident"]
        assert resident["calls"]
        assert resident["megabytes"] < 300
    finally:
        keepfs("resident", "stop")


def test_a_write_holds_no_lock_while_the_model_weighs_its_rival(model, memory, root, monkeypatch):
    from keepfs.providers.local.models import LocalEmbedder

    old = memory.remember("Use yarn to install JS dependencies, never npm.")
    embed, others = LocalEmbedder.embed_documents, []

    def beside_another_writer(self, batch):
        others.append(Command(root)("remember", f"Crate {len(others)} is blue.", "--kind", "episode").returncode)
        return embed(self, batch)

    monkeypatch.setattr(LocalEmbedder, "embed_documents", beside_another_writer)
    saved = memory.remember("We moved to npm; yarn.lock is gone, so run npm ci.")
    assert ([rival.id for rival in saved.rivals], set(others)) == ([old.id], {0})
