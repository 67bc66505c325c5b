"""Say what to install, in place of an ImportError."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from keepfs.errors import KeepfsError


def missing_extra(extra: str, who: str) -> str:
    return f'{who} needs the `{extra}` extra. In your clone of keepfs, run `pip install ".[{extra}]"`.'


@contextmanager
def needs_extra(extra: str, who: str) -> Iterator[None]:
    """Around the imports that need it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("keepfs"):
            raise
        raise KeepfsError(missing_extra(extra, who)) from None
