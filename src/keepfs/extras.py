"""Turn a missing optional dependency into a message that says what to install."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from keepfs.errors import KeepfsError


def missing_extra(extra: str, who: str) -> str:
    return f'{who} needs the `{extra}` extra. In your clone of keepfs, run `pip install ".[{extra}]"`.'


def why_not_by_meaning() -> str | None:
    """Why recall does not go by meaning where no setting says how, or None if it does."""
    if os.environ.get("KEEPFS_MEANING", "").lower() in ("off", "0", "false", "no"):
        return "KEEPFS_MEANING is off."
    return why_no_local_models()


def why_no_local_models() -> str | None:
    if _has_semantic():
        return None
    if sys.version_info >= (3, 15):
        return "Local models need onnxruntime, which the `semantic` extra installs only up to Python 3.14."
    return missing_extra("semantic", "Recall by meaning")


@cache
def _has_semantic() -> bool:
    """Whether the `semantic` extra is installed. None of it is imported."""
    from importlib.util import find_spec

    return all(map(find_spec, ("onnxruntime", "sentencepiece", "numpy", "huggingface_hub")))


@contextmanager
def needs_extra(extra: str, who: str) -> Iterator[None]:
    """Wrap the imports that need an extra. `who` is the feature that the message names."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("keepfs"):
            raise
        raise KeepfsError(missing_extra(extra, who)) from None


@contextmanager
def needs_framework(package: str) -> Iterator[None]:
    """Wrap an adapter's imports of its framework, which is no dependency of keepfs and may be missing or too old."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"This adapter needs a recent {package} ({error}). Install it with: pip install --upgrade {package}",
            name=error.name,
        ) from None
