"""Finds a provider's factory by name, and calls it with the user's options."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any, cast

from keepfs.errors import KeepfsError, ProviderError
from keepfs.extras import needs_extra
from keepfs.providers.contracts import Embedder, Extractor, Learner, Reranker, Verifier
from keepfs.providers.options import check_names, check_values

# These are not entry points, so no plug-in can take their names, and finding one needs no scan of installed packages.
_BUILT_IN: dict[str, dict[str, tuple[str, str]]] = {
    "embedder": {
        "local": ("local.models", "LocalEmbedder"),
        "openai": ("remote", "OpenAIEmbedder"),
        "voyage": ("remote", "VoyageEmbedder"),
    },
    "reranker": {
        "local": ("local.models", "LocalReranker"),
        "voyage": ("remote", "VoyageReranker"),
    },
    "extractor": {},
    "verifier": {"openai": ("remote", "OpenAIVerifier")},
    "learner": {"openai": ("remote", "OpenAILearner"), "anthropic": ("remote", "AnthropicLearner")},
}


def load_embedder(provider: str, options: Mapping[str, object]) -> Embedder:
    """The embedder of that name, ready to use. A local one downloads its model the first time."""
    return cast(Embedder, _load("embedder", provider, options, ("name", "embed_documents", "embed_query")))


def load_reranker(provider: str, options: Mapping[str, object]) -> Reranker:
    """The reranker of that name, ready to use. A local one downloads its model the first time."""
    return cast(Reranker, _load("reranker", provider, options, ("rerank",)))


def load_extractor(provider: str, options: Mapping[str, object]) -> Extractor:
    """The extractor of that name. All extractors are plug-ins."""
    return cast(Extractor, _load("extractor", provider, options, ("entities",)))


def load_verifier(provider: str, options: Mapping[str, object]) -> Verifier:
    """The verifier of that name."""
    return cast(Verifier, _load("verifier", provider, options, ("verify",)))


def load_learner(provider: str, options: Mapping[str, object], *, table: str = "learner") -> Learner:
    """The learner of that name. `table` is where the settings chose it, for messages."""
    return cast(Learner, _load("learner", provider, options, ("name", "answer"), table))


def _load(role: str, provider: str, options: Mapping[str, object], members: tuple[str, ...], table: str = "") -> object:
    table = table or role
    title = f"The {role} {provider!r}"
    try:
        if provider in _BUILT_IN[role]:
            return _start_built_in(title, *_BUILT_IN[role][provider], options)
        factory = _plug_in_factory(role, provider, table)
        check_names(title, factory, options)
        instance = factory(**options)
        if missing := [member for member in members if not hasattr(instance, member)]:
            raise ProviderError(f"{title} has no {', '.join(missing)}. Update its plug-in or choose another.")
        return instance
    except ProviderError:
        raise
    except Exception as error:
        raise ProviderError(
            f"{title} failed to start ({type(error).__name__}: {error}). Check the [{table}] settings."
        ) from error


def _start_built_in(title: str, module: str, name: str, options: Mapping[str, object]) -> object:
    with needs_semantic(title):
        factory = getattr(import_module(f"keepfs.providers.{module}"), name)
        check_names(title, factory, options)
        check_values(title, factory, options)
        return factory(**options)


@contextmanager
def needs_semantic(who: str) -> Iterator[None]:
    """Report a missing `semantic` extra as a ProviderError, so that recall goes on without the model."""
    try:
        with needs_extra("semantic", who):
            yield
    except KeepfsError as error:
        if type(error) is KeepfsError:
            raise ProviderError(str(error)) from None
        raise


def _plug_in_factory(role: str, provider: str, table: str) -> Callable[..., Any]:
    from importlib.metadata import entry_points

    group = f"keepfs.{role}s"
    installed = entry_points(group=group)
    if provider not in installed.names:
        known = ", ".join(sorted({*_BUILT_IN[role], *installed.names})) or "none"
        raise ProviderError(
            f"There is no {role} {provider!r} (available: {known}). "
            f"Change {table}.provider, or install a plug-in that registers it under {group}."
        )
    return cast(Callable[..., Any], installed[provider].load())
