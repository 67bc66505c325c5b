"""The `local` embedder."""

from collections.abc import Callable, Sequence
from typing import Any

from keepfs.errors import ProviderError
from keepfs.providers.local.files import ModelFiles, find_model
from keepfs.providers.local.transformer import Transformer, in_parallel

# ONNX exports often leave out the length a model was trained on. This is MiniLM's.
_USUAL_MAX_TOKENS = 256
_POOLINGS: dict[str, Callable[[Any], Any]] = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "lasttoken": lambda tokens: tokens[-1],
}


class LocalEmbedder:
    def __init__(
        self,
        *,
        model: str = "Xenova/all-MiniLM-L6-v2",
        query_prefix: str = "",
        document_prefix: str = "",
        pooling: str | None = None,
        max_tokens: int | None = None,
    ) -> None:
        files = find_model(model)
        pooling = pooling or _declared_pooling(files)
        if pooling not in _POOLINGS:
            raise ProviderError(f"There is no pooling {pooling!r}. Set it to one of {', '.join(_POOLINGS)}.")
        _refuse_extra_layers(files)
        trained_length = files.settings("sentence_bert_config.json").get("max_seq_length")
        self._transformer = Transformer(
            files,
            outputs=("last_hidden_state", "token_embeddings"),
            max_tokens=max_tokens or trained_length or _USUAL_MAX_TOKENS,
        )
        self._pool = _POOLINGS[pooling]
        self._query_prefix = query_prefix
        self._document_prefix = document_prefix
        self.name = (
            f"local:{model}:{files.weights.name}@{self._transformer.fingerprint}"
            f":{pooling}:{self._transformer.max_tokens}"
        )
        if query_prefix or document_prefix:
            self.name += f":{query_prefix!r}:{document_prefix!r}"

    def embed_documents(self, texts: Sequence[str]) -> list[Sequence[float]]:
        return in_parallel(lambda text: self._embed(self._document_prefix + text), texts)

    def embed_query(self, text: str) -> Sequence[float]:
        return self._embed(self._query_prefix + text)

    def _embed(self, text: str) -> Sequence[float]:
        # A copy, since a view of one token would keep every token's vector alive.
        vector: Sequence[float] = self._pool(self._transformer.run(text)).copy()
        return vector


def _declared_pooling(files: ModelFiles) -> str:
    config = files.settings("1_Pooling/config.json")
    flags = [key for key, on in config.items() if on and key.startswith("pooling_mode_")]
    modes = [flag.removeprefix("pooling_mode_").removesuffix("_tokens").removesuffix("_token") for flag in flags]
    return str(config.get("pooling_mode") or "+".join(modes) or "mean")


def _refuse_extra_layers(files: ModelFiles) -> None:
    layers = {module["type"].rpartition(".")[2] for module in files.settings("modules.json")}
    if extra := sorted(layers - {"Transformer", "Pooling", "Normalize"}):
        raise ProviderError(
            f"{files.model} has a layer that keepfs cannot run ({', '.join(extra)}). Choose another model."
        )
