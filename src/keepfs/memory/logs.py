"""The SDK's records for standard `logging`: one for each call, at the level DEBUG, on the logger `keepfs.sdk`.

A record has no argument and no message of an error, since those may hold a memory, a query or a user's id.
"""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def logged(method: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        # Importing `logging` would slow every hook, and a program that has not imported it has set up no handler.
        logging = sys.modules.get("logging")
        if not (logging and (log := logging.getLogger("keepfs.sdk")).isEnabledFor(logging.DEBUG)):
            return method(*args, **kwargs)
        started, outcome = time.perf_counter(), "interrupted"
        try:
            result = method(*args, **kwargs)
        except Exception as error:
            outcome = type(error).__name__
            raise
        else:
            memories = result if isinstance(result, list) else getattr(result, "ids", None)
            outcome = getattr(result, "outcome", "done" if memories is None else f"{len(memories)} memories")
            return result
        finally:
            fields = {
                "call": method.__name__,
                "outcome": outcome,
                "ms": round((time.perf_counter() - started) * 1000, 1),
            }
            log.debug("%s: %s, in %s ms", *fields.values(), extra={"fields": fields})

    return call
