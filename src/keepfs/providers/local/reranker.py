"""The `local` reranker: a cross-encoder, which reads the query and a text together."""

import math
from collections.abc import Sequence

from keepfs.errors import ProviderError
from keepfs.providers.local.files import find_model
from keepfs.providers.local.transformer import Transformer, in_parallel


class LocalReranker:
    def __init__(self, *, model: str = "cross-encoder/ms-marco-MiniLM-L6-v2", max_tokens: int = 512) -> None:
        self._model = model
        self._transformer = Transformer(find_model(model), outputs=("logits",), max_tokens=max_tokens)

    def rerank(self, query: str, texts: Sequence[str]) -> list[float]:
        return in_parallel(lambda text: self._relevance(query, text), texts)

    def _relevance(self, query: str, text: str) -> float:
        logits = self._transformer.run(query, text)
        if logits.size != 1:
            raise ProviderError(f"{self._model} gives {logits.size} scores a text. Choose a model with one.")
        return (1 + math.tanh(logits.item() / 2)) / 2  # The sigmoid, in a form that cannot overflow.
