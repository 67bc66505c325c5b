"""The configured embedder, reranker, extractor and verifier. If one fails, there is one warning and keepfs goes on."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from keepfs import providers
from keepfs.errors import KeepfsError, ProviderError
from keepfs.index import database
from keepfs.index.freshness import Progress
from keepfs.index.vectors import VectorCache, vectors_path
from keepfs.model.filters import Scope
from keepfs.providers.registry import needs_semantic
from keepfs.recall.candidates import Meaning
from keepfs.recall.weights import Weights
from keepfs.status.judge import Judge
from keepfs.store.config import Config

if TYPE_CHECKING:
    from keepfs.recall.meaning import Space, Vectors

T = TypeVar("T")

_REST_SECONDS = 60  # a provider that failed is left alone this long, so that a dead server does not slow every call
_LOADERS: dict[str, Callable[..., Any]] = {
    "embedder": providers.load_embedder,
    "reranker": providers.load_reranker,
    "extractor": providers.load_extractor,
    "verifier": providers.load_verifier,
}
_CONSEQUENCE = {
    "embedder": "Recall is lexical for now.",
    "reranker": "Hits are not reranked for now.",
    "extractor": "Entities come from the built-in rules for now.",
    "verifier": "No verdicts are proposed for now.",
}


class ConfiguredModels:
    def __init__(self, root: str, config: Config, warn: Callable[[str], None], progress: Progress) -> None:
        self._root = root
        self._config = config
        self._warn = warn
        self._progress = progress
        self._loaded: dict[str, tuple[tuple[str | None, object], Any]] = {}
        self._failed: dict[str, tuple[object, float]] = {}
        self._space: tuple[object, Space] | None = None

    def serve(self, config: Config) -> None:
        """Work for another caller of the resident process, who may have other settings and other keys."""
        if config is not self._config:
            self._config = config
            self._failed.clear()
            self._loaded = {role: kept for role, kept in self._loaded.items() if kept[0][0] in (None, "local")}

    def meaning(self, text: str, judge: Judge, scope: Scope, weights: Weights) -> Meaning | None:
        def measure(embedder: providers.Embedder) -> Meaning:
            space, query = self._ready(embedder, text)
            space.catch_up(judge, scope, self._progress)
            from keepfs.recall.meaning import Closeness

            return Closeness(space, query, judge.catalog.columns, weights)

        return self._guarded("embedder", measure)

    def rerank(self, query: str, texts: Sequence[str]) -> Sequence[float] | None:
        def judge(reranker: providers.Reranker) -> list[float]:
            verdicts = [float(verdict) for verdict in reranker.rerank(query, texts)]
            if len(verdicts) != len(texts) or not all(0 <= verdict <= 1 for verdict in verdicts):
                raise ProviderError("The reranker must return one number from 0 to 1 for each text.")
            return verdicts

        return self._guarded("reranker", judge)

    def entities(self, text: str) -> Sequence[str]:
        return self._guarded("extractor", lambda extractor: [str(name) for name in extractor.entities(text)]) or ()

    def verdict(self, memory: str, code: Mapping[str, str]) -> tuple[Any, str] | None:
        def ask(verifier: providers.Verifier) -> tuple[Any, str]:
            verdict, reason = verifier.verify(memory, code)
            return verdict if verdict in ("holds", "outdated") else "unsure", str(reason)

        return self._guarded("verifier", ask)

    def prepare(self, judge: Judge, scope: Scope, *, reranker: bool) -> tuple[str, int]:
        """Load the models and embed what is missing, or raise. Returns the embedder's name and the number embedded."""

        def embed(embedder: providers.Embedder) -> tuple[str, int]:
            return embedder.name, self._ready(embedder, "ready")[0].catch_up(judge, scope, self._progress)

        if reranker:
            self._run("reranker", lambda model: model.rerank("ready", ["ready"]))
        return self._run("embedder", embed)

    def _ready(self, embedder: providers.Embedder, text: str) -> tuple[Space, Vectors]:
        with needs_semantic("Hybrid recall"):
            from keepfs.recall.meaning import Space, unit_rows
        # The query goes first: it fails fastest, and it shows the dimension that the model has today.
        query = unit_rows([embedder.embed_query(text)], 1, None)[0]
        which = (embedder, len(query), database.identity(vectors_path(self._root)))
        if not self._space or self._space[0] != which:
            self.close()
            cache = self._open_cache(embedder.name, len(query))
            if cache.changed_dimension:
                self._warn(f"The embedder now gives vectors of {len(query)} numbers, so memories are embedded anew.")
            space = Space(cache, len(query), embedder.embed_documents)
            self._space = ((*which[:2], database.identity(vectors_path(self._root))), space)
        return self._space[1], query

    def _open_cache(self, name: str, dimension: int) -> VectorCache:
        path = vectors_path(self._root)
        for _ in range(2):
            with suppress(sqlite3.DatabaseError):
                return VectorCache(path, name, dimension)
            with suppress(OSError):
                database.remove(path)
        return VectorCache(":memory:", name, dimension)

    def _guarded(self, role: str, job: Callable[[Any], T]) -> T | None:
        """Run `job` on the provider for a role. None if it fails, or has just failed."""
        choice = self._config.provider(role)
        failed = self._failed.get(role)
        if failed and failed[0] == choice and time.monotonic() < failed[1]:
            return None
        try:
            result = self._run(role, job)
        except ProviderError as error:
            if not failed or failed[0] != choice:
                self._warn(f"{error} {_CONSEQUENCE[role]}")
            self._failed[role] = (choice, time.monotonic() + _REST_SECONDS)
            return None
        self._failed.pop(role, None)
        return result

    def _run(self, role: str, job: Callable[[Any], T]) -> T:
        choice = self._config.provider(role)
        name, options = choice
        try:
            if role not in self._loaded or self._loaded[role][0] != choice:
                self._loaded[role] = (choice, _LOADERS[role](name or "local", options))
            return job(self._loaded[role][1])
        except KeepfsError:
            raise
        except sqlite3.DatabaseError as error:
            self.close()
            with suppress(OSError):
                database.remove(vectors_path(self._root))
            raise ProviderError(f"The vector cache failed ({error}), and will be built anew.") from error
        except Exception as error:  # a plug-in may raise anything, and its message may hold a key
            raise ProviderError(f"The {role} `{name or 'local'}` failed with {type(error).__name__}.") from error

    def close(self) -> None:
        if self._space:
            self._space[1].cache.close()
            self._space = None
