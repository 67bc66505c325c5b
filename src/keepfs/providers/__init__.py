"""Models that recall can use, behind three small contracts. Importing this loads none of them."""

from keepfs.providers.contracts import Embedder, Extractor, Reranker
from keepfs.providers.loading import load_embedder, load_extractor, load_reranker
from keepfs.providers.options import is_hub_model

__all__ = [
    "Embedder",
    "Extractor",
    "Reranker",
    "is_hub_model",
    "load_embedder",
    "load_extractor",
    "load_reranker",
]
