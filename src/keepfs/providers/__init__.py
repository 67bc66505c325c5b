"""Models that recall can use, behind small contracts. Importing this loads none of them."""

from keepfs.providers.contracts import Embedder, Extractor, Learner, Reranker, Verifier
from keepfs.providers.registry import load_embedder, load_extractor, load_learner, load_reranker, load_verifier

__all__ = [
    "Embedder",
    "Extractor",
    "Learner",
    "Reranker",
    "Verifier",
    "load_embedder",
    "load_extractor",
    "load_learner",
    "load_reranker",
    "load_verifier",
]
