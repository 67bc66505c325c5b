"""`memory.folders`: namespaces as folders. One exists while it holds a live memory, or once it was made."""

from __future__ import annotations

import builtins
import os
from collections import Counter
from contextlib import suppress

from keepfs.errors import InvalidInputError
from keepfs.gate.screening import screen
from keepfs.memory import changes, remembering
from keepfs.memory.parts import Part
from keepfs.model import names
from keepfs.model.results import Entry
from keepfs.status.judge import Judge
from keepfs.store.store import MEMORY

_MARKER = ".keep"  # git keeps no empty folder


class Folders(Part):
    def list(self, folder: str) -> dict[str, int]:
        """The folders directly inside this one, each with the number of live memories anywhere in it."""
        runtime, parent = self._runtime, self._namespace(folder)
        scope = runtime.scope.replace(namespaces=(parent,))

        def survey(judge: Judge) -> dict[str, int]:
            live = Counter[str]()
            for namespace, _, count in judge.catalog.census(scope):
                live[namespace] += count
            live -= Counter(entry.namespace for entry in judge.retired(scope))
            for name in judge.catalog.folders_under(f"{MEMORY}/{parent}"):
                namespace = name.partition("/")[2]
                if runtime.access.may_read(namespace) and os.path.lexists(runtime.store.path(f"{name}/{_MARKER}")):
                    live[namespace] += 0
            children = Counter({own.partition("/")[2]: 0 for own in runtime.access.own[:1] if parent == names.PRIVATE})
            for namespace, count in live.items():
                if namespace != parent:
                    children[namespace[len(parent) + 1 :].partition("/")[0]] += count
            return dict(sorted(children.items()))

        return runtime.read(survey)

    def make(self, folder: str) -> None:
        """Keep a folder, or a store (`stores/NAME`), there while it is empty."""
        runtime, namespace = self._runtime, self._namespace(folder)
        screen({"namespace": namespace}, "allow")
        runtime.access.check_write(namespace)
        with runtime.writing():
            runtime.read(lambda judge: remembering.check_owner_spelling(judge, namespace, {}), depth="folders")
            marker = f"{MEMORY}/{namespace}/{_MARKER}"
            if runtime.store.read(marker, 1024) is None:
                runtime.store.replace(marker, b"", was=None, limit=1024)

    def remove(self, folder: str) -> builtins.list[Entry]:
        """Forget all that this agent can see in it. `restore` brings those back, and the folder with them."""
        runtime, namespace = self._runtime, self._namespace(folder)
        if namespace in names.TOPS:
            raise InvalidInputError(f"{namespace} is always there. Remove the folders inside it instead.")
        runtime.access.check_write(namespace)
        with runtime.writing():
            forgotten = changes.forget(runtime, (), runtime.scope.replace(namespaces=(namespace,)))
            for name in [*runtime.store.walk(f"{MEMORY}/{namespace}")]:
                inner, _, file = name.partition("/")[2].rpartition("/")
                if file == _MARKER and runtime.access.may_write(inner):
                    runtime.store.remove(name)
            with suppress(OSError):
                os.rmdir(runtime.store.path(f"{MEMORY}/{namespace}"))
            return forgotten

    def _namespace(self, folder: str) -> str:
        """Here `private` is the top folder, and not the agent's own inside it."""
        top = str(folder).removeprefix("/memory/").strip("/")
        return top if top in names.TOPS else names.parse_namespace(folder, self._unchecked.agent)
