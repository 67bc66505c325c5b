"""`memory.hooks`: what keepfs's own hooks need from a store. It is not part of the promised interface.

A host waits for each hook, so these reads skip the scan of every memory's file that `recall` makes.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from keepfs.code.paths import project_path
from keepfs.errors import ProviderError, StorageError
from keepfs.index.database import PLAIN
from keepfs.memory.learning import Asking, has_local_place
from keepfs.memory.read import urgent_messages
from keepfs.memory.runtime import Part, Runtime
from keepfs.model.audience import Audience
from keepfs.model.fields import identifier
from keepfs.model.patience import HURRIED, Patience
from keepfs.model.results import Entry
from keepfs.model.times import FILE_TICK_SECONDS
from keepfs.status.judge import Judge
from keepfs.store import receipts
from keepfs.store.receipts import Receipt, ReceiptFile

if TYPE_CHECKING:
    from keepfs.cues.failures import Failure
    from keepfs.cues.shell import Command
    from keepfs.memory.handovers import Handovers


class Hooks(Part):
    """What keepfs's own hooks read and write."""

    def receipts_of(self, host: str, session: str) -> SessionReceipts:
        """This agent's receipts for one session, to read and to add to."""
        return SessionReceipts(self._runtime, host, identifier("A session's id", session))

    def asking(self, host: str, session: str) -> Asking:
        """This agent's request to save, in one session."""
        return Asking(self._unchecked, host, identifier("A session's id", session))

    def may_learn(self) -> bool:
        """Whether learning is on, and has a local place to go to."""
        return self._unchecked.config.get("hooks.learn") == "on" and has_local_place(self._runtime)

    @property
    def handovers(self) -> Handovers:
        from keepfs.memory.handovers import Handovers

        return Handovers(self._unchecked)

    @property
    def serves_a_person(self) -> bool:
        """Whether the caller works at this machine, and does not come through a server."""
        return self._unchecked.serves_a_person

    def address(self, audience: Audience) -> None:
        """From now on, briefings are for this reader."""
        self._unchecked.audience = audience

    def claim_indexing(self) -> bool:
        """Whether the caller should start an indexer. True once a minute, so that slow hooks do not each start one."""
        runtime = self._runtime
        minute = int(runtime.now().timestamp()) // 60
        return receipts.claim(runtime.store, f"indexing-{minute}")

    def hurry(self, patience: Patience = HURRIED) -> None:
        """From now on, recall waits only this long for a model and for vectors, whatever mode it is given."""
        self._unchecked.patience = patience

    def embeds_here(self) -> bool:
        """Whether the embedder runs in this process, so that using it costs nothing and tells nobody."""
        return self._unchecked.config.provider("embedder")[0] in (None, "local")

    def vector_at_hand(self, text: str) -> list[float] | None:
        """The default embedder's vector for a text, if it costs no wait. A resident process loads it for next time."""
        runtime = self._runtime
        if runtime.config.get("hooks.mode") == "lexical" or not runtime.compares_by_meaning():
            return None
        from keepfs.providers.local.loaded import has_loaded

        if not (runtime.is_resident or has_loaded("embedder")) or not runtime.slow.lock.acquire(blocking=False):
            return None
        try:
            models = runtime.models
            models.patience = HURRIED.replace(loading=0)
            return models.query_vector(text)
        finally:
            runtime.slow.lock.release()

    def start_download(self) -> bool:
        """Start to fetch the model that recall will need. Returns whether it is now on its way."""
        from keepfs.memory.models import download_for

        config = self._runtime.config
        download = None if config.get("recall.mode") == "lexical" else download_for(config, "embedder")
        with suppress(ProviderError):
            return bool(download and download.start())
        return False

    def claim_purging(self) -> bool:
        """Whether the caller should start a command, which finishes the purge that it put off. True once a minute."""
        runtime = self._unchecked
        with suppress(StorageError):
            minute = int(runtime.now().timestamp()) // 60
            return runtime.has_put_off_a_purge and receipts.claim(runtime.store, f"purging-{minute}")
        return False

    def why_no_store(self) -> str:
        return self._unchecked.store.absence or ""

    def accept_no_store(self) -> None:
        """From now on, having no store and no memory yet is no error: `setup` wires a host for every folder."""
        self._unchecked.accepts_no_store = True

    def has_nothing_to_tell(self) -> bool:
        """Whether there is no store here, and no local or personal memory either."""
        return self._unchecked.store.is_empty_stand_in()

    def urgent_messages(self) -> list[Entry]:
        """This agent's unread urgent messages, as the index had them at the last read."""
        runtime = self._runtime
        return runtime.read(lambda judge: urgent_messages(runtime, judge), depth=None)

    def spare_git(self) -> None:
        """A host is waiting. From now on, reads leave slow questions to git for later."""
        self._unchecked.is_hurried = True

    def with_newer(self, entries: Sequence[Entry]) -> list[Entry]:
        """The entries, each after the newer rivals that it has."""
        runtime = self._runtime
        if not any(entry.newer for entry in entries):
            return list(entries)
        from keepfs.recall.pairing import paired

        sides = runtime.read(lambda judge: paired(entries, judge, runtime.scope), depth=None)
        wanted = {entry.path for entry in entries} | {newer.path for side in sides for newer in side.newer}
        return [side for side in sides if side.path in wanted]

    def overtaking(self, told: Collection[str]) -> list[Entry]:
        """The live memories that supersede or may correct those which an agent was told, and that it was not."""
        runtime = self._runtime

        def find(judge: Judge) -> list[Entry]:
            catalog = judge.catalog
            rows = catalog.in_scope(runtime.scope, catalog.with_ids(told))
            known = judge.entries(doc for doc, state in rows.items() if state != PLAIN).values()
            later = {newer.id for entry in known for newer in entry.newer}
            later |= {successor for entry in known for successor in entry.superseded_by}
            later |= {member.id for entry in known if entry.superseded_by for member in judge.lineage.chain(entry)}
            rows = catalog.in_scope(runtime.scope, catalog.with_ids(later.difference(told)))
            texts = {entry.text for entry in known}  # a version with other details is no news
            return [e for e in judge.entries(judge.admitted(rows.items(), "live")).values() if e.text not in texts]

        return runtime.read(find, depth=None) if told else []

    def warning_of(self, commands: Sequence[Command], files: Sequence[str], folder: str) -> list[tuple[Entry, str]]:
        """The memories that warn of running these commands in a folder or of changing these files, each with why."""
        from keepfs.memory.need import warning_of

        with self.without_commits():
            return [] if self.has_nothing_to_tell() else warning_of(self._runtime, commands, files, folder)

    def precedents(self, files: Sequence[str]) -> list[tuple[Entry, str]]:
        """The reverts and fixes to know of before changing these files, each with why."""
        from keepfs.memory.precedents import precedents

        return [] if self.has_nothing_to_tell() else precedents(self._runtime, files)

    @contextmanager
    def embedding_once(self) -> Iterator[None]:
        """Meanwhile, no text is embedded twice. A prompt is searched for and judged several times."""
        runtime = self._unchecked
        if runtime.config.get("hooks.mode") == "lexical":
            yield
            return
        runtime.models.queries = {}
        try:
            yield
        finally:
            runtime.models.queries = None

    @contextmanager
    def without_commits(self) -> Iterator[None]:
        """Meanwhile, reads leave out the repository's history. It is so large that some of it matches anything."""
        runtime = self._unchecked
        was, runtime.leaves_out_commits = runtime.leaves_out_commits, True
        try:
            yield
        finally:
            runtime.leaves_out_commits = was

    def explaining(self, failure: Failure, folder: str) -> list[tuple[Entry, str]]:
        """The memories that explain a failure, each with why."""
        from keepfs.memory.need import explaining

        return [] if self.has_nothing_to_tell() else explaining(self._runtime, failure, folder)

    def stale_since(self, moment: datetime) -> list[Entry]:
        """The memories that are stale by a file which was changed or removed after that moment."""
        runtime = self._runtime
        root, since = runtime.store.code_root, moment.timestamp() - FILE_TICK_SECONDS

        def may_have_changed(file: str) -> bool:
            try:
                found = os.stat(f"{root}/{file}")
            except (OSError, ValueError):
                return True  # it may have been moved, and then changed in its new place
            return found.st_ctime >= since or found.st_mtime >= since

        def find(judge: Judge) -> list[Entry]:
            derived = judge.verdicts.cache.files() if judge.verdicts else ()
            files = list(filter(may_have_changed, judge.catalog.code_files().union(derived)))
            stale = (e for e in judge.drifted(runtime.scoped({}), files) if e.status.drift == "stale") if files else ()
            return [entry for entry in stale if any(self.has_changed(file, moment) for file in entry.drifted_files)]

        return runtime.read(find, depth="folders", used=lambda entries: [entry.path for entry in entries])

    def has_changed(self, file: str, since: datetime) -> bool:
        """Whether a file of the project changed since then. For a missing file, whether its nearest folder did."""
        while True:
            with suppress(OSError, ValueError):
                found = os.stat(os.path.join(self._unchecked.store.code_root, file))
                # Moving a file keeps its mtime, and sets its ctime.
                return max(found.st_mtime, found.st_ctime) >= since.timestamp() - FILE_TICK_SECONDS
            folder = os.path.dirname(file)
            if folder == file:
                return False
            file = folder

    @property
    def code_root(self) -> str:
        return self._unchecked.store.code_root

    def code_state(self, entry: Entry) -> str:
        """For the page: a digest of the memory's text and of all that verifying it would pin now."""
        from keepfs.memory.verification import code_state

        return code_state(self._runtime, entry)

    def project_path(self, path: str) -> str:
        """A file's path as anchors spell it. Raises InvalidInputError if it is outside the project."""
        return project_path(path, self._unchecked.store.code_root)


class SessionReceipts:
    """The receipts of one agent in one session. They are the only state that hooks keep."""

    def __init__(self, runtime: Runtime, host: str, session: str) -> None:
        self._runtime = runtime
        self._host = host
        self._session = session
        self._file = ReceiptFile(runtime.store, runtime.agent, session)

    def locked(self) -> AbstractContextManager[None]:
        """Keep the session's other hooks waiting while the block runs."""
        return self._file.locked()

    def read(self) -> list[Receipt]:
        """Every receipt, oldest first."""
        return self._file.read()

    def replace(self, receipts: list[Receipt]) -> None:
        with suppress(StorageError):
            self._file.replace(receipts)

    def add(self, event: str, **fields: Any) -> None:
        """Append a receipt with these fields. If it cannot be written, warn and go on."""
        runtime = self._runtime
        receipt = Receipt(
            at=runtime.now(), agent=runtime.agent, host=self._host, session=self._session, event=event, **fields
        )
        try:
            self._file.append(receipt)
        except StorageError as error:
            runtime.warn(f"No receipt was left. {error}")
