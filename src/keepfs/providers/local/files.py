"""Finds a model's files: in a folder, in the Hugging Face cache, or else by downloading them."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from keepfs.errors import ProviderError
from keepfs.model.value import Value
from keepfs.providers.options import is_hub_model

DEFAULT_EMBEDDER = "ibm-granite/granite-embedding-107m-multilingual"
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
_OPTIONAL = ("tokenizer_config.json", "sentence_bert_config.json", "modules.json", "1_Pooling/config.json", SENTENCEPIECE)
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


def find_model(model: str) -> ModelFiles:
    """Find a model by its hub name or its folder. Only a hub model that is not in the cache needs the network."""
    if is_hub_model(model):
        folder = _cached_snapshot(model) or _download(model)
    elif model.startswith((".", "~")) or Path(model).is_absolute():
        folder = Path(model).expanduser()
    else:
        raise ProviderError(
            f"{model!r} is not a model name. Give a hub model as owner/name, or a folder's absolute path."
        )
    weights = _weights_in(folder)
    if weights is None:
        raise ProviderError(f"There is no model in {folder}. Choose a folder with {_LAYOUT}.")
    return ModelFiles(model=model, folder=folder, weights=folder / weights)


def _best_weights(exists: Callable[[str], bool]) -> str | None:
    return next(filter(exists, _WEIGHTS), None) if all(map(exists, _REQUIRED)) else None


def _weights_in(folder: Path) -> str | None:
    return _best_weights(lambda name: (folder / name).is_file())


def _hub_cache() -> Path:
    # The hub's documented layout, read directly: importing its client takes longer than loading a model.
    home = Path(os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface"))
    return Path(os.environ.get("HF_HUB_CACHE") or home / "hub").expanduser()


def _cached_snapshot(model: str) -> Path | None:
    repository = _hub_cache() / f"models--{model.replace('/', '--')}"
    try:
        snapshot = repository / "snapshots" / (repository / "refs" / "main").read_text().strip()
    except OSError:
        return None
    return snapshot if _weights_in(snapshot) else None


def _download(model: str) -> Path:
    from keepfs.providers.local import hub

    offered = hub.list_files(model)
    weights = _best_weights(offered.__contains__)
    if weights is None:
        raise ProviderError(f"keepfs cannot run {model}. Choose a model that has {_LAYOUT}.")
    # The weights come last, so a download that was cut short never looks complete.
    wanted = (*_REQUIRED, *_OPTIONAL, f"{weights}_data", weights)
    return hub.download(model, [name for name in wanted if name in offered], _hub_cache())
