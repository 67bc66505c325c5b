"""The `voyage` embedder and reranker."""

import os
from collections.abc import Sequence

from keepfs.providers.remote.credentials import key_for, parse_base_url
from keepfs.providers.remote.endpoint import (
    BATCH_PATIENCE,
    QUERY_TIMEOUT,
    Endpoint,
    batches,
    clip,
    embed,
    in_given_order,
    is_number,
)

_KEY_VARIABLE = "VOYAGE_API_KEY"
_VOYAGE_HOST = "api.voyageai.com"
_ATLAS_HOST = "ai.mongodb.com"
# The query counts once per document against a request's tokens.
_MAX_RERANK_QUERY_BYTES = 2_000


class VoyageEmbedder:
    def __init__(
        self,
        *,
        model: str = "voyage-4-lite",
        base_url: str | None = None,
        api_key_env: str | None = None,
        dimensions: int | None = None,
        timeout: float = QUERY_TIMEOUT,
    ) -> None:
        self._endpoint = _endpoint("embeddings", base_url, api_key_env)
        self._request = {"model": model, **({"output_dimension": dimensions} if dimensions else {})}
        self._timeout = timeout
        self.name = f"voyage:{model}:{dimensions or 'default'}@{self._endpoint.url}"

    def embed_documents(self, texts: Sequence[str]) -> list[list[float]]:
        request = {**self._request, "input_type": "document"}
        return embed(self._endpoint, request, texts, self._timeout * BATCH_PATIENCE)

    def embed_query(self, text: str) -> list[float]:
        return embed(self._endpoint, {**self._request, "input_type": "query"}, [text], self._timeout)[0]


class VoyageReranker:
    def __init__(
        self,
        *,
        model: str = "rerank-2.5-lite",
        base_url: str | None = None,
        api_key_env: str | None = None,
        timeout: float = QUERY_TIMEOUT,
    ) -> None:
        self._endpoint = _endpoint("rerank", base_url, api_key_env)
        self._model = model
        self._timeout = timeout

    def rerank(self, query: str, texts: Sequence[str]) -> list[float]:
        request = {"model": self._model, "query": clip(query, _MAX_RERANK_QUERY_BYTES)}
        all_batches = list(batches(texts))
        scores = []
        for batch in all_batches:
            # Someone is waiting, so the batches share one timeout.
            reply = self._endpoint.post({**request, "documents": batch}, self._timeout / len(all_batches))
            scores += in_given_order(self._endpoint, reply, "relevance_score", len(batch))
        if not all(is_number(score) and 0 <= score <= 1 for score in scores):
            raise self._endpoint.malformed("a relevance_score is not a number from 0 to 1")
        return scores


def _endpoint(path: str, base_url: str | None, api_key_env: str | None) -> Endpoint:
    if base_url is None:
        issued_by_atlas = os.environ.get(api_key_env or _KEY_VARIABLE, "").strip().startswith("al-")
        base_url = f"https://{_ATLAS_HOST if issued_by_atlas else _VOYAGE_HOST}/v1"
    url = parse_base_url(base_url)
    key = key_for(url, api_key_env, vendor_env=_KEY_VARIABLE, vendor_hosts=[_VOYAGE_HOST, _ATLAS_HOST])
    return Endpoint(url, path, key)
