"""No framework is a dependency of keepfs."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(package: str) -> Iterator[None]:
    """Around the imports of a framework, which may be missing or too old."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"This adapter needs a recent {package} ({error}). Install it with: pip install --upgrade {package}",
            name=error.name,
        ) from None
