"""Turn a missing optional dependency into a message that says what to install."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from keepfs.errors import KeepfsError


def missing_extra(extra: str, who: str) -> str:
    return f'{who} needs the `{extra}` extra. In your clone of keepfs, run `pip install ".[{extra}]"`.'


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
