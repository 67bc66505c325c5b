"""The `openai` embedder, for any service with OpenAI's /embeddings."""

from collections.abc import Sequence

from keepfs.providers.remote.batches import BATCH_PATIENCE, QUERY_TIMEOUT, embed
from keepfs.providers.remote.credentials import key_for, parse_base_url
from keepfs.providers.remote.endpoint import Endpoint


class OpenAIEmbedder:
    def __init__(
        self,
        *,
        model: str = "text-embedding-3-small",
        base_url: str = "https://api.openai.com/v1",
        api_key_env: str | None = None,
        dimensions: int | None = None,
        timeout: float = QUERY_TIMEOUT,
    ) -> None:
        url = parse_base_url(base_url)
        key = key_for(url, api_key_env, vendor_env="OPENAI_API_KEY", vendor_hosts=["api.openai.com"])
        self._endpoint = Endpoint(url, "embeddings", key)
        self._request = {"model": model, **({"dimensions": dimensions} if dimensions else {})}
        self._timeout = timeout
        self.name = f"openai:{model}:{dimensions or 'default'}@{url}"

    def embed_documents(self, texts: Sequence[str]) -> list[list[float]]:
        return embed(self._endpoint, self._request, texts, self._timeout * BATCH_PATIENCE)

    def embed_query(self, text: str) -> list[float]:
        return embed(self._endpoint, self._request, [text], self._timeout)[0]
