"""`status`, which counts what a store holds, and `doctor`, which checks every file of it."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from keepfs.errors import KeepfsError, NewerFormatError
from keepfs.gate.secrets import find_secrets
from keepfs.index import database
from keepfs.memory import file_conflicts
from keepfs.memory.models import mode_in_use
from keepfs.memory.runtime import Runtime
from keepfs.model import limits, names
from keepfs.model.fields import VERSION_KEY
from keepfs.model.filters import Scope
from keepfs.model.record import FORMAT, PURGED, Record
from keepfs.model.results import Checkup, Overview, Problem
from keepfs.status import history
from keepfs.status.judge import Judge
from keepfs.store import core, scaffold, strays
from keepfs.store.config import CONFIG
from keepfs.store.conflicts import SETTLE_TWINS, is_conflict_copy
from keepfs.store.routes import JOURNAL, SCRATCH, TEAM_SCRATCH
from keepfs.store.store import shown
from keepfs.system import files
from keepfs.system.mounts import keepfs_mounts

_BATCH_MEMORIES = 1000


def overview(runtime: Runtime, scope: Scope) -> Overview:
    mode, mode_reason = mode_in_use(runtime.config)

    def survey(judge: Judge) -> Overview:
        kinds: Counter[str] = Counter()
        namespaces: Counter[str] = Counter()
        places: Counter[str] = Counter()
        for (namespace, kind), count in judge.census(scope).items():
            places[names.place_of(namespace)] += count
            if names.is_personal(namespace):
                continue
            kinds[kind] += count
            namespaces[namespace] += count
        return Overview(
            project=runtime.project,
            root=runtime.store.code_root if runtime.store.absence else runtime.store.root,
            format=FORMAT,
            agent=runtime.agent,
            mode=mode,
            mode_reason=mode_reason,
            memories=kinds.total(),
            retired=judge.catalog.count(scope.without_personal) - kinds.total(),
            attention=_attention(judge, scope, len(file_conflicts.copies(runtime.store))),
            kinds=dict(kinds.most_common()),
            changed=_count(judge, scope, "changed"),
            namespaces=dict(namespaces.most_common()),
            places=dict(places),
            personal_root=runtime.store.personal_root,
            problems=tuple(runtime.problems(judge.catalog)),
            index=runtime.main.index.path,
        )

    return runtime.read(survey, report=False)


def _attention(judge: Judge, scope: Scope, conflicted_files: int) -> dict[str, int]:
    """How many memories need a person's attention, for each reason."""
    return {
        "held": len(judge.catalog.held(scope)),
        "conflicted": len(judge.conflicted(scope)) + conflicted_files,
        "stale": _count(judge, scope, "stale"),
        "unverified": sum(1 for _ in judge.unverified(scope)),
    }


def _count(judge: Judge, scope: Scope, drift: str) -> int:
    return sum(entry.status.drift == drift for entry in judge.drifted(scope))


def doctor(runtime: Runtime) -> Checkup:
    """Repair keepfs's own files, rebuild the index, and report on the files that people write."""
    problems: list[Problem] = []
    notes = [*_tidy(runtime), *_left_by_mounts(runtime), *_left_by_a_rename(runtime)]
    with runtime.main.lock:
        runtime.main.index.rebuild()
    try:
        problems += _secrets(shown(core.CORE), core.briefing_text(runtime.store))
    except NewerFormatError:
        raise
    except KeepfsError as error:
        problems.append(Problem(path=shown(core.CORE), message=str(error).removeprefix(f"{shown(core.CORE)}: ")))

    def examine(judge: Judge) -> Checkup:
        found = [*runtime.problems(judge.catalog), *problems]
        noted = list(notes)
        first_paths: dict[str, str] = {}
        docs = [doc for doc, _ in judge.catalog.select(runtime.scope, "oldest")]
        for start in range(0, len(docs), _BATCH_MEMORIES):
            for record in judge.catalog.records(docs[start : start + _BATCH_MEMORIES]).values():
                if is_conflict_copy(record.path):
                    if judge.entry(record).status.dispute == "conflicted":
                        message = "It is one side of a conflict, which `keepfs review` settles."
                        found.append(Problem(path=record.path, message=message))
                elif (first := first_paths.setdefault(record.id, record.path)) != record.path:
                    message = f"It has the same id as {first}. {SETTLE_TWINS}"
                    found.append(Problem(path=record.path, message=message))
                found += _check_file(runtime, record, noted)
                if history.shelved(record, judge.catalog.events(record.id)) == PURGED:
                    message = f"It is back after a purge: `keepfs purge {record.id}`."
                    found.append(Problem(path=record.path, message=message))
                noted += _missing_targets(judge, record)
            runtime.progress("Checking", len(first_paths), len(docs))
        return Checkup(ok=not found, memories=len(docs), problems=tuple(found), notes=tuple(noted))

    return runtime.read(examine, depth=None, report=False)


def _check_file(runtime: Runtime, record: Record, notes: list[Problem]) -> list[Problem]:
    """The secrets in a memory's file. If the file looks cut short, that is added to `notes`."""
    try:
        text = files.decode(files.read_bytes(os.path.join(runtime.store.root, record.path), limits.FILE_BYTES))
    except (OSError, KeepfsError):
        return []  # changed since the rebuild a moment ago
    if not text.endswith("\n") and f"\n{VERSION_KEY}: " in text:
        notes.append(Problem(path=record.path, message="It ends in mid-line, so it may be cut short. Check its text."))
    return _secrets(record.path, text)


def _secrets(path: str, text: str) -> list[Problem]:
    """A problem for each secret in a text. A file that was edited by hand never met the gate."""
    return [
        Problem(
            path=path,
            line=text.count("\n", 0, found.start) + 1,
            message=f"It holds a secret ({found.kind}). Remove it, and replace the secret if the file was ever shared.",
        )
        for found in find_secrets(text)
    ]


def _missing_targets(judge: Judge, record: Record) -> Iterator[Problem]:
    for target in () if record.shared_by or record.is_derived else record.supersedes:  # the original may be elsewhere
        if not judge.catalog.with_id(target) and not history.latest(judge.catalog.events(target), PURGED):
            yield Problem(path=record.path, message=f"It supersedes {target}, which is not here. That does no harm.")


def _left_by_mounts(runtime: Runtime) -> Iterator[Problem]:
    """A note for each write in the journal of a mount that has ended. Its path may be private, and is not given."""
    alive = keepfs_mounts().values()
    folder = runtime.store.path(JOURNAL)
    for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
        with suppress(OSError, KeepfsError, ValueError, TypeError, LookupError):
            header = json.loads(files.read_bytes(os.path.join(folder, name), 2 * limits.FILE_BYTES).partition(b"\n")[0])
            if str(header["pid"]) not in alive:
                fix = f"Mount as {limits.echo(header['agent'])} to store it, or delete this file"
                yield Problem(
                    path=runtime.store.shown(f"{JOURNAL}/{name}"), message=f"A mount ended with this write open. {fix}."
                )


def _left_by_a_rename(runtime: Runtime) -> Iterator[Problem]:
    """Private files follow a folder that is renamed here, but not one that a checkout or a pull writes anew."""
    for folder in strays.without_a_store(runtime.store):
        fix = f"If this store was moved from there, move its files into {runtime.store.private_folder}"
        yield Problem(path=folder, message=f"It has the private files of a store that is not on this branch. {fix}.")


def _tidy(runtime: Runtime) -> Iterator[Problem]:
    """Restore keepfs's own missing files, and delete its leftovers. A failure, as in a read-only store, is ignored."""
    store = runtime.store
    with suppress(KeepfsError, OSError):
        # On a branch from before `init`, these files would stand in the way of the next checkout.
        if not store.is_in_git or any(os.path.lexists(store.path(n)) for n in (core.CORE, CONFIG)):
            for name in scaffold.write_missing(store, scaffold.GIT_FILES):
                yield Problem(path=shown(name), message="It was missing, and is written anew.")
        with runtime.writing():
            for name in (*store.walk(SCRATCH), *store.walk(TEAM_SCRATCH)):  # left by writers that were killed
                store.remove(name)
    database.remove_orphans()
