"""Models that recall can use, behind small contracts. Importing this loads none of them."""

from keepfs.providers.contracts import Embedder, Extractor, Reranker, Verifier
from keepfs.providers.loading import load_embedder, load_extractor, load_reranker, load_verifier
from keepfs.providers.options import is_hub_model

__all__ = [
    "Embedder",
    "Extractor",
    "Reranker",
    "Verifier",
    "is_hub_model",
    "load_embedder",
    "load_extractor",
    "load_reranker",
    "load_verifier",
]
