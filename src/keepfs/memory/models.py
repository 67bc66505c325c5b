"""The configured embedder, reranker, extractor and verifier. If one fails, there is one warning and keepfs goes on."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar

from keepfs import providers
from keepfs.errors import KeepfsError, ProviderError
from keepfs.extras import why_no_local_models, why_not_by_meaning
from keepfs.index import database
from keepfs.index.freshness import Progress
from keepfs.index.vectors import VectorCache, vectors_path
from keepfs.model.filters import Scope
from keepfs.model.patience import ENDLESS, HURRIED, SMALL_STORE
from keepfs.providers.local.fetch import Download, NotFetchedError
from keepfs.providers.local.files import DEFAULT_EMBEDDER, DEFAULT_RERANKER
from keepfs.providers.local.loaded import load_once
from keepfs.providers.options import is_hub_model
from keepfs.providers.registry import needs_semantic
from keepfs.recall.candidates import Meaning
from keepfs.recall.weights import Weights
from keepfs.status.judge import Judge
from keepfs.store.config import Config

if TYPE_CHECKING:
    from keepfs.recall.meaning import Space, Vectors

T = TypeVar("T")

_HAND_OVER_SECONDS = 30  # so that a service starts no second process while the first is still starting
_REST_SECONDS = 60  # a provider that failed is left alone this long, so that a dead server does not slow every call
_LOADERS: dict[str, Callable[..., Any]] = {
    "embedder": providers.load_embedder,
    "reranker": providers.load_reranker,
    "extractor": providers.load_extractor,
    "verifier": providers.load_verifier,
}
_LOCAL_DEFAULTS = {"embedder": DEFAULT_EMBEDDER, "reranker": DEFAULT_RERANKER}
_CONSEQUENCE = {
    "embedder": "Recall is lexical for now.",
    "reranker": "Hits are not reranked for now.",
    "extractor": "Entities come from the built-in rules for now.",
    "verifier": "No verdicts are proposed for now.",
}


def download_for(config: Config, role: str) -> Download | None:
    """The download that the provider for a role needs before it can be used. None if it is not a model on the hub."""
    name, options = config.provider(role)
    model = options.get("model", _LOCAL_DEFAULTS.get(role))
    is_local = role in _LOCAL_DEFAULTS and name in (None, "local") and not why_no_local_models()
    return Download(model) if is_local and isinstance(model, str) and is_hub_model(model) else None


def mode_in_use(config: Config) -> tuple[str, str]:
    """The mode that a recall would really have now, and why."""
    mode, source = config.get("recall.mode"), config.source("recall.mode")
    reason = f"Set by {source}." if source else why_not_by_meaning() or "The default."
    if mode == "lexical":
        return mode, reason
    if config.provider("embedder")[0] in (None, "local") and (lack := why_no_local_models()):
        return "lexical", lack
    for role, without in [("embedder", "lexical"), ("reranker", "hybrid")][: 1 + (mode == "rerank")]:
        if (download := download_for(config, role)) and (obstacle := download.obstacle()):
            return without, obstacle
    return mode, reason


def has_default_embedder(config: Config) -> bool:
    """Whether the embedder is the default one, as it comes, and is ready to load."""
    is_default = dict(config.provider("embedder")[1]) in ({}, {"model": DEFAULT_EMBEDDER})
    return is_default and bool(download := download_for(config, "embedder")) and not (download and download.obstacle())


class ConfiguredModels:
    def __init__(self, root: str, config: Config, warn: Callable[[str], None], progress: Progress) -> None:
        self._root = root
        self._config = config
        self._warn = warn
        self._progress = progress
        self._loaded: dict[str, tuple[tuple[str | None, object], Any]] = {}
        self._failed: dict[str, tuple[object, float]] = {}
        self._told: set[str] = set()
        self._space: tuple[object, Space] | None = None
        self._last_scope: Scope | None = None
        self._next_hand_over = 0.0
        self.patience = ENDLESS
        """That of the recall that is running. Recalls that use a model run one at a time."""
        self.queries: dict[tuple[str, str], Sequence[float]] | None = None
        """While a caller sets this, each query's vector is kept in it, by the embedder's name and the text."""

    def serve(self, config: Config) -> None:
        """Work for another caller of the resident process, who may have other settings and other keys.

        The vectors stay loaded for as long as the embedder has the same name, and a local model stays in any case.
        """
        if config is not self._config:
            self._config = config
            self._failed.clear()
            self._told.clear()
            self._loaded.clear()

    @property
    def is_local(self) -> bool:
        return self._config.provider("embedder")[0] in (None, "local")

    def meaning(
        self, texts: Sequence[str], judge: Judge, scope: Scope, weights: Weights, best_by_words: Callable[[], list[int]]
    ) -> Meaning | None:
        def measure(embedder: providers.Embedder) -> Meaning | None:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(1) as beside:  # the local model uses one core for a text
                sentences = (beside.map if self.is_local else map)(partial(self._embed_query, embedder), texts[1:])
                space, query = self._ready(embedder, texts[0])
            if not self._catch_up(space, judge, scope, cache(best_by_words)):
                return None
            from keepfs.recall.meaning import Closeness, unit_rows

            return Closeness(space, unit_rows([query, *sentences], len(texts), len(query)), weights)

        return self._guarded("embedder", measure)

    def _embed_query(self, embedder: providers.Embedder, text: str) -> Sequence[float]:
        kept = {} if self.queries is None else self.queries
        if (key := (embedder.name, text)) not in kept:
            kept[key] = embedder.embed_query(text)
        return kept[key]

    def query_vector(self, text: str) -> list[float] | None:
        """A query's vector, of length 1. None if the embedder fails."""

        def embed(embedder: providers.Embedder) -> list[float]:
            from keepfs.recall.meaning import unit_rows

            return list(map(float, unit_rows([self._embed_query(embedder, text)], 1, None)[0]))

        return self._guarded("embedder", embed)

    def _catch_up(self, space: Space, judge: Judge, scope: Scope, best_by_words: Callable[[], list[int]]) -> bool:
        """Embed what there is time for. False if a ranking by meaning would pass over a good match with no vector."""
        self._last_scope = scope
        is_small = judge.catalog.columns.memories <= SMALL_STORE
        seconds = self.patience.small_store if is_small else self.patience.large_store
        space.catch_up(judge, scope, self._progress, 0)
        if space.waiting:
            space.catch_up(judge, scope, self._progress, seconds, best_by_words() if seconds < inf else None)
        return not space.waiting or space.waiting.keys().isdisjoint(best_by_words())

    def work_ahead(self, judge: Judge, scope: Scope, seconds: float) -> bool:
        """Embed for about this long, for whoever recalled last. Returns whether there is more to do."""

        def embed(embedder: providers.Embedder) -> bool:
            space = self._current_space(embedder) or self._ready(embedder, "ready")[0]
            space.catch_up(judge, self._last_scope or scope, lambda *_: None, seconds)
            if not space.waiting:
                space.view()
            return bool(space.waiting)

        self.patience = HURRIED.replace(loading=inf)
        return bool(judge.catalog.columns.memories and self._guarded("embedder", embed))

    def should_hand_over(self) -> bool:
        """Whether memories are left without a vector, and no process has just been started for them."""
        if not (self._space and self._space[1].waiting) or self._failed or time.monotonic() < self._next_hand_over:
            return False
        self._next_hand_over = time.monotonic() + _HAND_OVER_SECONDS
        return True

    def vectors(self, texts: Sequence[str]) -> dict[str, list[float]]:
        """Each text's vector, of length 1. There are none if the embedder fails."""

        def embed(embedder: providers.Embedder) -> dict[str, list[float]]:
            from keepfs.recall.meaning import unit_rows

            return dict(zip(texts, unit_rows(embedder.embed_documents(texts), len(texts), None).tolist(), strict=True))

        return self._guarded("embedder", embed) or {}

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

        for role in ("embedder", "reranker")[: 1 + reranker]:
            if download := download_for(self._config, role):
                download.complete(inf, self._progress, asked=True)
        if reranker:
            self._run("reranker", lambda model: model.rerank("ready", ["ready"]))
        return self._run("embedder", embed)

    def _ready(self, embedder: providers.Embedder, text: str) -> tuple[Space, Vectors]:
        with needs_semantic("Hybrid recall"):
            from keepfs.recall.meaning import Space, unit_rows
        # The query goes first: it fails fastest, and it shows the dimension that the model has today.
        query = unit_rows([self._embed_query(embedder, text)], 1, None)[0]
        which = (embedder.name, len(query), database.identity(vectors_path(self._root)))
        if not self._space or self._space[0] != which:
            self.close()
            cache = self._open_cache(embedder.name, len(query))
            if cache.changed_dimension:
                self._warn(f"The embedder now gives vectors of {len(query)} numbers, so memories are embedded anew.")
            space = Space(cache, len(query), lambda texts: self._loaded["embedder"][1].embed_documents(texts))
            self._space = ((*which[:2], database.identity(vectors_path(self._root))), space)
        return self._space[1], query

    def _current_space(self, embedder: providers.Embedder) -> Space | None:
        if not self._space:
            return None
        which, space = self._space
        return space if which == (embedder.name, space.dimension, database.identity(vectors_path(self._root))) else None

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
        except NotFetchedError as error:  # looking again costs nothing, and the model may come at any moment
            self._tell_once(role, error)
            return None
        except ProviderError as error:
            if not failed or failed[0] != choice:
                self._warn(f"{error} {_CONSEQUENCE[role]}")
            self._failed[role] = (choice, time.monotonic() + _REST_SECONDS)
            return None
        self._failed.pop(role, None)
        return result

    def _tell_once(self, role: str, error: NotFetchedError) -> None:
        """Say that a model is missing: to each caller who named the mode, and otherwise once for this user."""
        download = download_for(self._config, role)
        if download and self.patience.is_heard and str(error) not in self._told:
            self._told.add(str(error))
            if self.patience is ENDLESS or download.is_news():
                self._warn(f"{error} {_CONSEQUENCE[role]}")

    def _load(self, role: str, name: str, options: Mapping[str, Any]) -> Any:
        if download := download_for(self._config, role):
            download.complete(self.patience.download, self._progress, asked=False)
        if name == "local" and role in _LOCAL_DEFAULTS:
            model = options.get("model", _LOCAL_DEFAULTS[role])
            return load_once(role, model, options, _LOADERS[role], self.patience.loading)
        return _LOADERS[role](name, options)

    def _run(self, role: str, job: Callable[[Any], T]) -> T:
        choice = self._config.provider(role)
        name, options = choice
        try:
            if role not in self._loaded or self._loaded[role][0] != choice:
                self._loaded[role] = (choice, self._load(role, name or "local", options))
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
