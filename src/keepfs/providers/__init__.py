"""Models that recall can use, behind small contracts. Importing this loads none of them."""

from keepfs.providers.contracts import Embedder, Extractor, Reranker, Verifier
from keepfs.providers.registry import load_embedder, load_extractor, load_reranker, load_verifier

__all__ = [
    "Embedder",
    "Extractor",
    "Reranker",
    "Verifier",
    "load_embedder",
    "load_extractor",
    "load_reranker",
    "load_verifier",
]
