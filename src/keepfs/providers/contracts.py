"""What keepfs asks of a provider. Any method may be called from several threads at once."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from keepfs.errors import ProviderError


class HopelessError(ProviderError):
    """The service works, but refused this request or answered it with nonsense. Waiting will not help."""


class Embedder(Protocol):
    """Turns texts into vectors of one length. They need not be normalised, and may be numpy arrays."""

    @property
    def name(self) -> str:
        """The name of the vector space. It must change whenever the same text would get a different vector."""

    def embed_documents(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        """One vector per text, in the given order."""

    def embed_query(self, text: str) -> Sequence[float]:
        """A vector to compare with those of documents. A user is waiting, so it should be quick."""


class Reranker(Protocol):
    """Judges how well texts answer a query."""

    def rerank(self, query: str, texts: Sequence[str]) -> Sequence[float]:
        """One relevance from 0 to 1 per text, in the given order."""


class Extractor(Protocol):
    """Finds what a text is about."""

    def entities(self, text: str) -> Sequence[str]:
        """The names of the people, systems and things in the text."""


class Verifier(Protocol):
    """Gives an opinion on whether a memory survived a change to its code. keepfs shows it, and never applies it."""

    def verify(self, memory: str, code: Mapping[str, str]) -> tuple[str, str]:
        """`holds`, `outdated` or `unsure`, and the reason. `code` maps each anchor to its present text."""


class Learner(Protocol):
    """A language model that words lessons for `keepfs learn`, or facts for `add`. keepfs checks its answer."""

    @property
    def name(self) -> str:
        """What the person is told that excerpts of their sessions will be sent to."""

    def answer(self, instructions: str, data: str) -> str:
        """The model's answer, which `instructions` ask to be one JSON object."""
