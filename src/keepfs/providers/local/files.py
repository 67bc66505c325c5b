"""Finds a model's files: in a folder, in the Hugging Face cache, or else by downloading them."""

import hashlib
import json
import os
from collections.abc import Callable
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keepfs.errors import ProviderError
from keepfs.model.value import Value
from keepfs.providers.options import is_hub_model
from keepfs.system.lock import locked

if TYPE_CHECKING:
    from keepfs.providers.local.hub import OnStart

DEFAULT_EMBEDDER = "ibm-granite/granite-embedding-107m-multilingual"
DEFAULT_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
# The revision and the weights that recall was measured with. Whatever else its owner adds is not fetched.
_PINNED = {DEFAULT_EMBEDDER: ("d6cffd338414d6a1c1f5decfad5fec62eebc90d5", "model.safetensors")}
SENTENCEPIECE = "sentencepiece.bpe.model"

# Fastest first. None of these formats can hold code, as a pickle can.
_WEIGHTS = (
    "onnx/model_quantized.onnx",
    "onnx/model_quint8_avx2.onnx",
    "model_quantized.onnx",
    "onnx/model.onnx",
    "model.onnx",
    "model.safetensors",
)
_REQUIRED = ("config.json", "tokenizer.json")
_OPTIONAL = (
    "tokenizer_config.json",
    "sentence_bert_config.json",
    "modules.json",
    "1_Pooling/config.json",
    SENTENCEPIECE,
)
_LAYOUT = "config.json, tokenizer.json, and weights in model.onnx, onnx/model.onnx or model.safetensors"


class ModelFiles(Value):
    model: str
    folder: Path
    weights: Path

    def settings(self, name: str) -> Any:
        """The content of one of the model's JSON files, or an empty dict if the model lacks that file."""
        path = self.folder / name
        return json.loads(path.read_bytes()) if path.is_file() else {}

    def fingerprint(self) -> str:
        """A hash of samples spread over the files. Training changes every part, and reading all takes too long."""
        digest = hashlib.sha256()
        weights = self.weights.parent.glob(f"{self.weights.name}*")
        for path in (self.folder / "tokenizer.json", *sorted(weights)):
            size = path.stat().st_size
            digest.update(str(size).encode())
            with path.open("rb", buffering=0) as file:
                for offset in range(0, size, max(1024, size // 1024)):
                    file.seek(offset)
                    digest.update(file.read(1024))
        return digest.hexdigest()[:16]


def find_model(model: str, on_start: "OnStart" = lambda *_: None) -> ModelFiles:
    """Find a model by its hub name or its folder. Only a hub model that is not in the cache needs the network."""
    if is_hub_model(model):
        folder = cached_folder(model) or _download(model, on_start)
    elif model.startswith((".", "~")) or Path(model).is_absolute():
        folder = Path(model).expanduser()
    else:
        raise ProviderError(
            f"{model!r} is not a model name. Give a hub model as owner/name, or a folder's absolute path."
        )
    weights = _best_weights(model, lambda name: (folder / name).is_file())
    if weights is None:
        raise ProviderError(f"There is no model in {folder}. Choose a folder with {_LAYOUT}.")
    return ModelFiles(model=model, folder=folder, weights=folder / weights)


def _best_weights(model: str, exists: Callable[[str], bool]) -> str | None:
    choices = _PINNED[model][1:] if model in _PINNED else _WEIGHTS
    return next(filter(exists, choices), None) if all(map(exists, _REQUIRED)) else None


def _hub_cache() -> Path:
    # The hub's documented layout, read directly: importing its client takes longer than loading a model.
    home = Path(os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface"))
    return Path(os.environ.get("HF_HUB_CACHE") or home / "hub").expanduser()


def _repository(model: str) -> Path:
    return _hub_cache() / f"models--{model.replace('/', '--')}"


def cached_folder(model: str) -> Path | None:
    """The folder of a hub model, if it has been downloaded whole."""
    repository = _repository(model)
    try:
        revision = _PINNED[model][0] if model in _PINNED else (repository / "refs" / "main").read_text().strip()
        snapshot = repository / "snapshots" / revision
        return snapshot if _best_weights(model, lambda name: (snapshot / name).is_file()) else None
    except OSError:
        return None


def _download(model: str, on_start: "OnStart") -> Path:
    from keepfs.providers.local import hub

    revision = _PINNED[model][0] if model in _PINNED else None
    offered = hub.list_files(model, revision)
    weights = _best_weights(model, offered.__contains__)
    if weights is None:
        raise ProviderError(f"keepfs cannot run {model}. Choose a model that has {_LAYOUT}.")
    # The weights come last, so a download that was cut short never looks complete.
    wanted = [name for name in (*_REQUIRED, *_OPTIONAL, f"{weights}_data", weights) if name in offered]
    repository = _repository(model)
    lock = repository.parent / ".locks" / repository.name / "keepfs.lock"
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ProviderError(f"Could not download {model} ({error}). Set HF_HOME to a folder you can write.") from error
    with locked(str(lock), wait=inf):
        return cached_folder(model) or hub.download(model, revision, wanted, repository, on_start)
