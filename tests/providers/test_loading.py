import subprocess
import sys

import pytest
from support import need

from keepfs.errors import ProviderError
from keepfs.providers import load_embedder, load_extractor, load_reranker
from keepfs.providers.options import is_hub_model

PLUG_IN = """
class Capitals:
    def __init__(self, *, shortest):
        self.shortest = int(shortest)

    def entities(self, text):
        return [word for word in text.split() if word.istitle() and len(word) >= self.shortest]

class Lengths:
    def __init__(self, **options):
        self.name = f"lengths:{options}"

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        return [len(text), 1]
"""
ENTRY_POINTS = """
[keepfs.extractors]
capitals = sample_plug_in:Capitals
broken = no_such_module:Extractor
[keepfs.embedders]
lengths = sample_plug_in:Lengths
openai = sample_plug_in:Lengths
[keepfs.rerankers]
lengths = sample_plug_in:Lengths
"""


@pytest.fixture(autouse=True)
def plug_in(tmp_path, monkeypatch):
    (tmp_path / "sample_plug_in.py").write_text(PLUG_IN)
    info = tmp_path / "sample_plug_in-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: sample-plug-in\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_a_plug_in_gets_its_options():
    assert load_extractor("capitals", {"shortest": 3}).entities("I met Ada") == ["Ada"]
    assert load_embedder("lengths", {"any": 1}).name == "lengths:{'any': 1}"


def test_a_plug_in_cannot_shadow_a_built_in():
    assert load_embedder("openai", {"base_url": "http://127.0.0.1/v1"}).name.startswith("openai:")


@pytest.mark.parametrize(
    ("load", "provider", "options", "message"),
    [
        (load_embedder, "nope", {}, "available: lengths, local, openai, voyage"),
        (load_embedder, "local", {"modle": "x"}, "no option modle.*options are: model"),
        (load_embedder, "local", {"model": 3}, "model. Set it to text"),
        (load_embedder, "openai", {"timeout": "5"}, "timeout. Set it to a number"),
        (load_embedder, "openai", {"timeout": 0}, "timeout. Set it to a number"),
        (load_embedder, "voyage", {"dimensions": True}, "dimensions. Set it to a whole number"),
        (load_reranker, "lengths", {}, "has no rerank"),
        (load_extractor, "capitals", {}, "needs the option shortest"),
        (load_extractor, "capitals", {"shortest": "x"}, "failed to start.*ValueError"),
        (load_extractor, "broken", {}, "no_such_module"),
    ],
)
def test_mistakes_are_named(load, provider, options, message):
    if provider == "local":
        need("the semantic extra")
    with pytest.raises(ProviderError, match=message):
        load(provider, options)


@pytest.mark.parametrize(("provider", "package"), [("local", "onnxruntime"), ("openai", "httpx")])
def test_a_missing_extra_gives_the_install_command(provider, package):
    result = python(
        f"import sys; sys.modules[{package!r}] = None\n"
        f"from keepfs.providers import load_embedder; load_embedder({provider!r}, {{}})"
    )
    assert 'pip install ".[semantic]"' in result.stderr.splitlines()[-1]


def test_importing_the_contracts_loads_nothing_heavy():
    loaded = python("import sys, keepfs.providers; print(*sys.modules)").stdout.split()
    assert "keepfs.providers" in loaded
    assert not {"numpy", "httpx", "onnxruntime", "huggingface_hub", "importlib.metadata"} & set(loaded)


@pytest.mark.parametrize("model", ["/models/a", "./a", "../a", "~/a", "a/..", "a/b/c", "a", "a/b\n"])
def test_a_path_is_no_hub_model(model):
    assert not is_hub_model(model)
