"""Download a model in a process of its own, so that each caller waits only as long as it can afford.

That process ends when the model is ready or the download has failed. It keeps a note in the cache of how far it is,
from which every other process reads whether to wait, to give up at once, or to try again.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any

from keepfs.errors import KeepfsError, ProviderError
from keepfs.providers.local import files
from keepfs.system import background
from keepfs.system.files import replace_file
from keepfs.system.lock import is_locked, locked
from keepfs.system.machine import cache_home

_SOONEST_RETRY_SECONDS, _LATEST_RETRY_SECONDS = 60, 3600
_STARTING_SECONDS = 10  # a new process has taken its lock by then
_POLL_SECONDS = 0.05
_MOST_MEGABYTES_UNASKED = 600  # a store may name any model, and may be a stranger's


class NotFetchedError(ProviderError):
    """The model is not on this machine, or not yet."""


class Download:
    """The download of one model from the hub, whichever process started it."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._base = os.path.join(cache_home(), "models", model.replace("/", "--"))

    def obstacle(self) -> str | None:
        """Why the model cannot be used now, or None if it can."""
        if files.cached_folder(self._model):
            return None
        if _is_offline():
            return f"The model {self._model} is not downloaded, and HF_HUB_OFFLINE is set."
        note = self._note()
        if self._is_running(note):
            by = f", by process {note['pid']}" if "pid" in note else ""
            return f"The model {self._model} is still being downloaded{by}."
        return str(note.get("error") or f"The model {self._model} is not downloaded yet.")

    def complete(self, patience: float, progress: Callable[[str, int, int | None], None], *, asked: bool) -> None:
        """Return once the model is here, or raise NotFetchedError.

        `patience` is in seconds since the first attempt, so that only the first callers wait. A download that a person
        `asked` for starts at once, even after a failure.
        """
        if not files.cached_folder(self._model) and not _is_offline():
            self.start(asked=asked)
            while self._is_running(note := self._note()):
                if not asked and (note.get("has_failed") or time.time() >= note.get("first", 0) + patience):
                    break
                with suppress(OSError, KeyError):
                    progress("Downloading the model, MB:", os.path.getsize(note["part"]) >> 20, note["size"] >> 20)
                time.sleep(_POLL_SECONDS)
        if obstacle := self.obstacle():
            raise NotFetchedError(obstacle)

    def start(self, *, asked: bool = False) -> bool:
        """Start the process and return True, unless the model is here, on its way, or failed too recently."""
        if files.cached_folder(self._model) or _is_offline():
            return False
        try:
            os.makedirs(os.path.dirname(self._base), exist_ok=True)
            with locked(f"{self._base}.start"):
                note, now = self._note(), time.time()
                first, last = note.get("first", now), note.get("last", 0)
                # Each pause is as long as all the time before it.
                pause = min(max(_SOONEST_RETRY_SECONDS, last - first), _LATEST_RETRY_SECONDS)
                if self._is_running(note) or (note.get("error") and not asked and 0 <= now - last < pause):
                    return False
                self._write({"first": first, "last": now, "has_failed": bool(note.get("error")), "is_starting": True})
                background.start("keepfs.providers.local.fetch", self._model, "asked" if asked else "unasked")
        except (OSError, KeepfsError) as error:
            raise NotFetchedError(f"Could not download {self._model} ({error}).") from error
        return True

    def is_news(self) -> bool:
        """Whether the user has yet to be told that the model is missing. True once while it is on its way, and once
        when it cannot be had."""
        told = f"{self._base}.told-{'late' if self._is_running(self._note()) else 'missing'}"
        if os.path.exists(told):
            return False
        with suppress(OSError):
            os.makedirs(os.path.dirname(told), exist_ok=True)
            Path(told).touch()
        return True

    def run(self, *, asked: bool) -> None:
        """What the process does."""

        def on_start(part: Path, size: int) -> None:
            if not asked and size >> 20 > _MOST_MEGABYTES_UNASKED:
                raise ProviderError(f"The model {self._model} has {size >> 20:,} MB. `keepfs embed` downloads it.")
            self._write({**note, "part": str(part), "size": size})

        with locked(f"{self._base}.lock", wait=inf):
            note = {**self._note(), "is_starting": False, "pid": os.getpid()}
            self._write(note)
            try:
                found = files.find_model(self._model, on_start)
            except KeepfsError as error:
                self._write({**note, "error": str(error)})
                return
            if found.weights.suffix != ".onnx":
                from keepfs.providers import load_embedder

                with suppress(KeepfsError):  # the first load converts the weights, and no caller should wait for that
                    load_embedder("local", {"model": self._model})
            for suffix in ("json", "told-late", "told-missing"):
                Path(f"{self._base}.{suffix}").unlink(missing_ok=True)

    def _is_running(self, note: dict[str, Any]) -> bool:
        is_starting = note.get("is_starting") and 0 <= time.time() - note["last"] < _STARTING_SECONDS
        return bool(is_starting) or is_locked(f"{self._base}.lock")

    def _note(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads(Path(f"{self._base}.json").read_bytes()))
        return {}

    def _write(self, note: dict[str, Any]) -> None:
        replace_file(f"{self._base}.json", json.dumps(note).encode())


def _is_offline() -> bool:
    return os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "yes", "true")


if __name__ == "__main__":
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    Download(sys.argv[1]).run(asked=sys.argv[2] == "asked")
