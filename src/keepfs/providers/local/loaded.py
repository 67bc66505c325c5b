"""The local models that this process has loaded. Every store and every `Memory` shares them."""

import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from math import inf
from typing import Any
from weakref import WeakValueDictionary

from keepfs.errors import ProviderError
from keepfs.providers.local.fetch import NotFetchedError
from keepfs.providers.local.files import cached_folder, find_model
from keepfs.providers.options import is_hub_model

_in_use: WeakValueDictionary[object, Any] = WeakValueDictionary()
_latest: dict[str, Any] = {}  # keeps one model of each role, for a program that opens a `Memory` for each request
_locks: dict[int, threading.Lock] = {}  # by process, since a fork may happen while another thread is loading


def load_once(
    role: str,
    model: object,
    options: Mapping[str, object],
    load: Callable[[str, Mapping[str, object]], Any],
    seconds: float,
) -> Any:
    """The model that `load` gave for these options and the files as they are now.

    If loading takes more than `seconds`, it goes on in another thread, and this raises NotFetchedError.
    """
    key = (role, _identity(str(model)), repr(sorted({**options, "model": model}.items())))

    def loaded() -> Any:
        with _locks.setdefault(os.getpid(), threading.Lock()):
            if (found := _in_use.get(key)) is None:
                _latest.pop(role, None)
                found = _in_use[key] = load("local", options)
            _latest[role] = found
        return found

    if seconds == inf or key in _in_use:
        return loaded()
    from concurrent.futures import ThreadPoolExecutor

    loader = ThreadPoolExecutor(1)
    try:
        return loader.submit(loaded).result(seconds)
    except TimeoutError:
        raise NotFetchedError("The model is still loading.") from None
    finally:
        loader.shutdown(wait=False)


def has_loaded(role: str) -> bool:
    return role in _latest


def _identity(model: str) -> object:
    with suppress(ProviderError, OSError):  # loading it will say what is wrong
        if not is_hub_model(model) or cached_folder(model):
            weights = find_model(model).weights
            status = weights.stat()
            return weights, status.st_ino, status.st_size, status.st_mtime_ns
    return None
