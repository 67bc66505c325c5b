import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fake_vendors import FakeOpenAI, Reply
from huggingface_hub import constants

from keepfs.errors import ProviderError
from keepfs.providers import load_embedder, load_reranker
from keepfs.providers.local.files import DEFAULT_EMBEDDER, SENTENCEPIECE, find_model

ONNX = "Xenova/all-MiniLM-L6-v2"
SAFETENSORS = "sentence-transformers/all-MiniLM-L6-v2"
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = ["The database listens on port 5432.", "My cat sleeps all day.", "Deploys need two approvals."]


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    """Converted models go to a fresh folder, while downloads are kept between runs."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_CACHE", constants.HF_HUB_CACHE)
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield folder


def downloaded(model):
    try:
        return find_model(model).folder
    except ProviderError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))


def copy_of(model, folder, settings=None):
    """A folder of links to the model's files, with some settings replaced."""
    source = downloaded(model)
    for path in source.rglob("*.*"):
        link = folder / path.relative_to(source)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    for name, value in (settings or {}).items():
        replace(folder / name, json.dumps(value).encode())
    return str(folder)


def replace(path, content):
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(content)


def cosine(a, b):
    return np.dot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.fixture(scope="module")
def embedder(cache):
    downloaded(ONNX)
    return load_embedder("local", {"model": ONNX})


@pytest.fixture(scope="module")
def default(cache):
    downloaded(DEFAULT_EMBEDDER)
    return load_embedder("local", {})


@pytest.fixture(scope="module")
def reranker(cache):
    downloaded(CROSS_ENCODER)
    return load_reranker("local", {})


@pytest.mark.parametrize("text", ["Which pet naps a lot?", "Welches Haustier döst viel?", "哪只宠物总在打盹？"])
def test_a_paraphrase_is_nearest_in_any_language(default, text):
    query = default.embed_query(text)
    assert np.argmax([cosine(query, vector) for vector in default.embed_documents(TEXTS)]) == 1


def test_sentencepiece_gives_the_tokens_of_the_models_own_tokenizer(default, tmp_path):
    model = copy_of(DEFAULT_EMBEDDER, tmp_path)
    (tmp_path / SENTENCEPIECE).unlink()
    texts = [*TEXTS, "", "Größe\n\nof 数据库 и 𐀀", "word " * 600 + "end"]
    assert np.array_equal(
        load_embedder("local", {"model": model}).embed_documents(texts), default.embed_documents(texts)
    )


def test_a_vector_depends_on_its_text_alone(embedder):
    together = embedder.embed_documents(TEXTS * 8)
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(together, list(pool.map(embedder.embed_query, TEXTS * 8)))


def test_texts_are_cut_at_256_tokens(embedder):
    a, b, c, d = embedder.embed_documents(["word " * n + end for n in (253, 254) for end in ("cat", "dog")])
    assert not np.array_equal(a, b)
    assert np.array_equal(c, d)


def test_awkward_texts(embedder, default, reranker):
    texts = ["", "bad \udcff\0 byte", "語" * 100_000]
    assert np.isfinite([embedder.embed_documents(texts), default.embed_documents(texts)]).all()
    assert all(0 <= score <= 1 for score in reranker.rerank("long " * 1000, texts))
    assert embedder.embed_documents([]) == reranker.rerank("", []) == []


def test_prefixes(embedder):
    prefixed = load_embedder("local", {"model": ONNX, "query_prefix": "query: ", "document_prefix": "passage: "})
    assert np.array_equal(prefixed.embed_query("cat"), embedder.embed_query("query: cat"))
    assert np.array_equal(prefixed.embed_documents(["cat"]), embedder.embed_documents(["passage: cat"]))
    assert prefixed.name != embedder.name


def test_pooling_follows_the_model(embedder, tmp_path):
    pooling = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    model = copy_of(ONNX, tmp_path, {"1_Pooling/config.json": pooling})
    vector = load_embedder("local", {"model": model}).embed_query(TEXTS[0])
    assert np.array_equal(vector, load_embedder("local", {"model": ONNX, "pooling": "cls"}).embed_query(TEXTS[0]))
    assert cosine(vector, embedder.embed_query(TEXTS[0])) < 0.9


def test_new_weights_in_a_folder_change_the_name(tmp_path):
    options = {"model": copy_of(ONNX, tmp_path)}
    before = load_embedder("local", options).name
    weights = tmp_path / "onnx/model_quantized.onnx"
    content, middle = weights.read_bytes(), weights.stat().st_size // 4
    replace(weights, content[:middle] + bytes(50_000) + content[middle + 50_000 :])
    assert load_embedder("local", options).name != before


def test_a_folder_cannot_pose_as_a_hub_model(embedder, tmp_path, monkeypatch):
    copy_of(ONNX, tmp_path / ONNX, {"tokenizer.json": "broken"})
    monkeypatch.chdir(tmp_path)
    assert load_embedder("local", {"model": ONNX}).name == embedder.name


def test_safetensors_agree_with_the_onnx_export_even_after_cache_damage(embedder, tmp_path, monkeypatch):
    downloaded(SAFETENSORS)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    vectors = load_embedder("local", {"model": SAFETENSORS}).embed_documents(TEXTS)
    assert min(map(cosine, vectors, embedder.embed_documents(TEXTS))) > 0.96
    [converted] = (tmp_path / "keepfs/models").iterdir()
    converted.write_bytes(b"damaged")
    assert np.array_equal(load_embedder("local", {"model": SAFETENSORS}).embed_documents(TEXTS), vectors)
    assert converted.stat().st_size > 1_000_000


def test_the_reranker_gives_the_scores_of_its_model_card(reranker):
    texts = [
        "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
        "Berlin is well known for its museums.",
    ]
    scores = np.array(reranker.rerank("How many people live in Berlin?", texts))
    assert np.log(scores / (1 - scores)) == pytest.approx([8.607, -4.320], abs=0.4)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (ONNX, {"onnx/model_quantized.onnx": "broken"}, "Replace the files"),
        (ONNX, {"modules.json": [{"type": "sentence_transformers.models.Dense"}]}, "Dense"),
        (ONNX, {"1_Pooling/config.json": {"pooling_mode": "weightedmean"}}, "no pooling"),
        (SAFETENSORS, {"config.json": {"model_type": "mpnet"}}, "ONNX export"),
        (CROSS_ENCODER, {}, "needs an embedding model"),
    ],
)
def test_unusable_models(tmp_path, capfd, model, settings, message):
    with pytest.raises(ProviderError, match=message):
        load_embedder("local", {"model": copy_of(model, tmp_path, settings)})
    assert not capfd.readouterr().err


def test_pickled_weights_are_not_loaded(tmp_path):
    for name in ("config.json", "tokenizer.json", "pytorch_model.bin"):
        (tmp_path / name).write_text("{}")
    with pytest.raises(ProviderError, match="no model in"):
        load_embedder("local", {"model": str(tmp_path)})


def query_in_a_process(hub, options, **variables):
    code = (
        "import sys; from keepfs.providers import load_embedder\n"
        f"load_embedder('local', {options}).embed_query('hello'); print(*sys.modules)"
    )
    environment = {**os.environ, "HF_ENDPOINT": hub.origin, "no_proxy": "127.0.0.1", **variables}
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)


def test_a_downloaded_model_loads_quietly_without_the_hub(embedder, tmp_path):
    with FakeOpenAI() as hub:
        result = query_in_a_process(hub, {"model": ONNX}, HOME=str(tmp_path), XDG_CACHE_HOME=str(tmp_path))
    assert (result.returncode, result.stderr, hub.requests) == (0, "", [])
    assert "huggingface_hub" not in result.stdout.split()
    assert not list(tmp_path.iterdir()), "onnxruntime's telemetry leaves a device id here"


@pytest.mark.parametrize("offline", [True, False])
def test_a_model_that_cannot_be_downloaded(tmp_path, offline):
    with FakeOpenAI() as hub:
        hub.outage = Reply(404)
        if offline:
            hub.stop()
        result = query_in_a_process(hub, {}, HF_HUB_CACHE=str(tmp_path))
    assert f"ProviderError: Could not download {DEFAULT_EMBEDDER}" in result.stderr.splitlines()[-1]
