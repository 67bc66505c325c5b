"""The request limits and the reply format that OpenAI and Voyage share.

Sizes are in UTF-8 bytes: a token is at least one, so the limits hold for any tokenizer.
"""

from collections.abc import Iterator, Mapping, Sequence
from math import isfinite
from typing import Any

from keepfs.providers.remote.endpoint import Endpoint

QUERY_TIMEOUT = 5.0
# A batch of documents may take this many times as long as a query.
BATCH_PATIENCE = 12
_MAX_TEXTS = 128
_MAX_TEXT_BYTES = 8_000
_MAX_BATCH_BYTES = 100_000


def clip(text: str, max_bytes: int = _MAX_TEXT_BYTES) -> str:
    """Never empty, which the services refuse."""
    return text[:max_bytes].encode(errors="replace")[:max_bytes].decode(errors="ignore") or " "


def batches(texts: Sequence[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    total = 0
    for text in map(clip, texts):
        size = len(text.encode())
        if len(batch) == _MAX_TEXTS or total + size > _MAX_BATCH_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(text)
        total += size
    if batch:
        yield batch


def embed(endpoint: Endpoint, request: Mapping[str, object], texts: Sequence[str], timeout: float) -> list[list[float]]:
    vectors = []
    for batch in batches(texts):
        reply = endpoint.post({**request, "input": batch}, timeout)
        vectors += in_given_order(endpoint, reply, "embedding", len(batch))
    for vector in vectors:
        if not (isinstance(vector, list) and vector and all(map(is_number, vector))):
            raise endpoint.malformed("an embedding is not a list of numbers")
        if len(vector) != len(vectors[0]):
            raise endpoint.malformed("the embeddings differ in length")
    return vectors


def in_given_order(endpoint: Endpoint, reply: Any, field: str, count: int) -> list[Any]:
    try:
        by_index = {item["index"]: item[field] for item in reply["data"]}
        if len(reply["data"]) == count:
            return [by_index[index] for index in range(count)]
    except (KeyError, TypeError):
        pass
    raise endpoint.malformed(f"it does not hold one {field} for each text")


def is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and isfinite(value))
