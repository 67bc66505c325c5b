"""Purge: choose what to erase, have `erasure.py` erase it, and say what may remain and where."""

from __future__ import annotations

import io
import os
import stat
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress

from keepfs.errors import InvalidInputError, KeepfsError, NotFoundError, RefusedError
from keepfs.memory.copies import ANY_SIZE, DISTINCTIVE, Eraser, holds
from keepfs.memory.erasure import Erasure, finish_all, last_synced, one_at_a_time
from keepfs.memory.read import resolve
from keepfs.memory.runtime import Runtime
from keepfs.model import names
from keepfs.model.fields import clean_text, line
from keepfs.model.record import EPISODE, PURGED, Event, Record
from keepfs.model.reports import Purge
from keepfs.model.results import Problem
from keepfs.status import history
from keepfs.status.judge import Judge
from keepfs.store import formats, git, snapshots
from keepfs.store.config import FACTS, PROVIDER_TABLES
from keepfs.store.routes import LOCK
from keepfs.store.sessions import SESSIONS, in_space
from keepfs.store.snapshots import SNAPSHOTS
from keepfs.store.store import EVENTS, FOLDER, MEMORY, SYNC, SYNC_LINK, Store, shown
from keepfs.sync import state
from keepfs.system import files
from keepfs.text.needles import Needles
from keepfs.text.passages import sentences

_SHORTEST_TEXT = 6
_BLOCK, _OVERLAP = 1024 * 1024, 8 * 1024
_GIT_SECONDS = 20


def purge(runtime: Runtime, ids: Sequence[str], user: str | None, text: str | None, *, dry_run: bool) -> Purge:
    if not ids and user is None and text is None:
        raise InvalidInputError("Say what to purge: ids, a user, or a text that has no id.")
    if user is not None and (ids or text is not None):
        raise InvalidInputError("A user is purged whole. Give either the user, or ids and a text.")
    phrase = None if text is None else clean_text(text)
    if phrase is not None and len(phrase) < _SHORTEST_TEXT:
        message = f"Give at least {_SHORTEST_TEXT} characters, or too much else would go with it."
        raise InvalidInputError(message).about("text", called="")
    if phrase and not runtime.is_person:
        raise RefusedError("Refused: a text is purged from every agent's files, so only a person may do it.", "policy")
    if space := None if user is None else names.user_namespace(line("user", user)):
        runtime.access.check_write(space)
    targets = runtime.read(lambda judge: _all_of(runtime, judge, space) if space else _targets(runtime, judge, ids))
    for record in targets:
        runtime.check_change(record)
    gone = tuple(sorted({record.id for record in targets}))
    if dry_run:
        return Purge(clean=False, ids=gone)
    with one_at_a_time(runtime.store):
        finish_all(runtime)
        erasure = _erased(runtime, targets, space, phrase)
    searched, remaining = _remains(runtime, erasure, phrase, space)
    remaining += _elsewhere(runtime, space) if space else ()
    remaining += erasure.in_projects
    sources = {f"its source, {record.source}": None for record in targets if record.is_derived and record.source}
    return Purge(
        clean=not remaining,
        ids=gone,
        changed=tuple(erasure.changed),
        searched=searched,
        remaining=tuple(remaining),
        out_of_reach=(*sources, *_out_of_reach(runtime, space)),
    )


def _erased(runtime: Runtime, targets: list[Record], space: str | None, phrase: str | None) -> Erasure:
    at = max([runtime.now(), *(record.created for record in targets)])
    # Snapshots and the server know a moved bare file only by the id of its new path.
    moved = runtime.read(lambda judge: judge.catalog.under_own_ids(targets), depth=None)
    purges = [Event(memory=record.id, action=PURGED, at=at) for record in (*targets, *moved)]
    of_user = Event(memory=names.user_key(space) or "", action=PURGED, at=runtime.now()) if space else None
    erasure = Erasure(runtime, [*purges, *filter(None, [of_user])], phrase, space)
    without_file = [record for record in targets if not _has_file(runtime.store, record)]
    erasure.erase_files(runtime, [*moved, *without_file], "folders")
    erasure.finish()
    return erasure


def _has_file(store: Store, record: Record) -> bool:
    return os.path.lexists(store.path(store.name_of(record.path)))


def _all_of(runtime: Runtime, judge: Judge, space: str) -> list[Record]:
    """Every memory of a user, whatever its status, including those that only a snapshot or the server still has."""
    key, catalog = names.user_key(space) or "", judge.catalog
    here = catalog.records(catalog.of_users(lambda each: names.user_key(each) == key)).values()
    return [*here, *(record for record in _kept(runtime, judge, key) if not catalog.with_id(record.id))]


def _kept(runtime: Runtime, judge: Judge, key: str) -> list[Record]:
    """The memories with this id, or of the user with this key, in the snapshots and in the sync state."""
    store = runtime.store
    eraser = Eraser(store, [Event(memory=key, action=PURGED, at=judge.now.replace(year=9999, day=1))])
    found = list(last_synced(store, eraser).values()) if runtime.is_person else []
    for snapshot_id in snapshots.every_id(store):
        with suppress(KeepfsError):
            members = eraser.in_snapshot(snapshots.Editor(store, snapshot_id))
            hidden = snapshots.hidden_from(runtime.agent, members)
            contents = (member.content() for member in members)
            found += (record for record in contents if isinstance(record, Record) and record.id not in hidden)
    return list({record.id: record for record in found if runtime.access.may_read(record.namespace)}.values())


def _targets(runtime: Runtime, judge: Judge, ids: Sequence[str]) -> list[Record]:
    """The memories with these ids, their exact copies in the same space, and the facts that cite them."""
    catalog = judge.catalog
    targets: dict[str, Record] = {}
    for wanted in ids:
        try:
            entry = resolve(judge, runtime.scope, wanted)
        except NotFoundError:
            # Its file is gone, by hand or by an earlier purge, but a snapshot or a cache may still have it.
            if kept := _kept(runtime, judge, line("id", wanted)):
                targets[kept[0].path] = kept[0]
            elif not history.latest(catalog.events(line("id", wanted)), PURGED):
                raise
            continue
        if entry.kind == EPISODE:  # the same words said at another time are another episode
            copies = catalog.of_records(each for each in judge.lineage.chain(entry) if each.text == entry.text)
        else:
            copies = catalog.with_text(entry.text, statements_only=True, any_case=True)
        for copy in judge.entries(catalog.in_scope(runtime.scope, [*catalog.with_id(entry.id), *copies])).values():
            if copy.id == entry.id or names.space_of(copy.namespace) == names.space_of(entry.namespace):
                targets[copy.path] = copy
    spaces = {record.id: names.space_of(record.namespace) for record in targets.values()}
    for fact in catalog.records(catalog.in_scope(runtime.scope, catalog.citing(spaces))).values():
        if names.space_of(fact.namespace) in map(spaces.get, fact.cites):
            targets[fact.path] = fact
    return list(targets.values())


def _remains(runtime: Runtime, erasure: Erasure, phrase: str | None, space: str | None) -> tuple[int, list[Problem]]:
    """How many files were searched, and those that are left with the memories' words, or are the user's."""
    store = runtime.store
    texts = [*(text for text in erasure.eraser.texts if len(text) >= DISTINCTIVE), *filter(None, [phrase])]
    needles = Needles(texts)
    unreadable = list(erasure.unreadable)
    holding: list[str] = []
    of_others = in_space(store, names.USERS) if space or runtime.user else {}
    memories, indexed, hidden = runtime.read(
        lambda judge: (
            _memories_holding(judge, texts, needles, thorough=bool(phrase)),
            judge.catalog.usable_files(),
            judge.catalog.hidden_from(runtime.agent),
        ),
        depth="folders",
    )
    holding += [
        store.name_of(record.path)
        for record in memories
        if record.id not in hidden and not (space and names.user_key(record.namespace))  # who may have said the same
    ]
    left = []
    for name in (name for name in erasure.listed if name not in indexed and os.path.lexists(store.path(name))):
        if space and name.startswith(MEMORY) and names.user_key(formats.namespace_of(name)) == names.user_key(space):
            where = shown(f"{MEMORY}/{space}")  # a file's name has its first words, which may be hidden
            left = [Problem(path=where, message="It has files that are not memories. Check them, and delete them.")]
        elif texts and _is_searched(store, name) and "/".join(name.split("/")[:3]) not in of_others:
            try:
                likely = (block for block in _blocks(store, name) if needles.may_be_in(block.encode(errors="replace")))
                holding += [name] if any(holds(needles, block) for block in likely) else []
            except KeepfsError:
                unreadable.append(name)
    for name in filter(runtime.may_see, unreadable):
        left.append(
            Problem(path=store.shown(name), message="It cannot be read or changed. Check or delete it yourself.")
        )
    for name in filter(runtime.may_see, holding):
        fix = "Edit them out, or purge them with --text" if name.startswith(SESSIONS) else "Edit them out"
        fix = f"Purge the memory in {name} too" if name.startswith(MEMORY) else fix
        left.append(Problem(path=store.shown(name), message=f"It holds the same words. {fix}."))
    for snapshot_id, members in erasure.eraser.quoting.items():
        for name in members:
            is_spared = any(each in name for each in hidden) or (space and names.user_key(formats.namespace_of(name)))
            if name not in holding and runtime.may_see(name) and not is_spared:
                message = f"Its {name} holds the same words. Purge that too, or delete the snapshot."
                left.append(Problem(path=store.shown(snapshots.name_of(snapshot_id)), message=message))
    return len(erasure.listed), left


def _memories_holding(judge: Judge, texts: list[str], needles: Needles, *, thorough: bool) -> list[Record]:
    """The other memories that quote a text. Each must have the rarest term of one of its sentences."""
    catalog = judge.catalog
    docs = set(catalog.every_doc() if thorough else ())
    for sentence in (sentence for text in texts for sentence in sentences(text)):
        terms = catalog.analyzer.terms(sentence)
        counts = catalog.frequencies(terms)
        if terms and counts.keys() >= set(terms):
            first, *others = sorted(counts, key=counts.__getitem__)[:3]
            docs |= set(catalog.occurrences(first)).intersection(*map(catalog.occurrences, others))
    return [record for record in catalog.records(docs).values() if needles.are_in(record.text)]


def _is_searched(store: Store, name: str) -> bool:
    """A lock or a database is never opened, since closing a locked file releases its lock."""
    is_locked = name == LOCK or name.endswith(".lock") or name.startswith(f"{SYNC}/")
    return not (is_locked or name.startswith(SNAPSHOTS) or os.path.islink(store.path(name)))


def _blocks(store: Store, name: str) -> Iterator[str]:
    """A file's text in parts that overlap, since anything at all may have been dropped into the store."""
    path = store.path(name)
    with files.explained("read", store.shown(name)), suppress(FileNotFoundError):
        if (info := os.lstat(path)).st_size <= _BLOCK or not stat.S_ISREG(info.st_mode):
            yield files.as_text(store.read(name, ANY_SIZE) or b"")
            return
        with open(path, "rb") as file:
            text = io.TextIOWrapper(file, files.encoding_of(file.peek(2)), errors="replace")
            block = ""
            while more := text.read(_BLOCK):
                block = block[-_OVERLAP:] + more
                yield block


def _elsewhere(runtime: Runtime, space: str) -> Iterator[Problem]:
    """Where a user's memories may still be, as far as this machine can tell."""
    store = runtime.store
    namespaces = runtime.read(
        lambda judge: {
            names.space_of(formats.namespace_of(f"{folder}/"))
            for folder in judge.catalog.folders_under(f"{MEMORY}/{names.STORES}")
        },
        depth=None,
    )
    for namespace in sorted(namespaces):
        if namespace.endswith(f"/{space}") and runtime.access.may_read(namespace):
            message = "Another store has a user of this name. If it is the same person, purge those memories by id."
            yield Problem(path=shown(f"{MEMORY}/{namespace}"), message=message)
    if state.exists(store) or os.path.exists(store.path(SYNC_LINK)):
        yield Problem(path="the team's server", message="It has not been told yet. Run `keepfs sync push`.")
        message = "Each erases what it has of this user, pushed or not, with its next pull after that."
        yield Problem(path="other replicas", message=message)
    if git.top_of(store.root) and _may_be_committed(store, space):
        message = (
            "It may have this user's files, as may other clones. Rewrite it with git filter-repo, and purge there."
        )
        yield Problem(path="git history", message=message)


def _may_be_committed(store: Store, space: str) -> bool:
    folder = "".join(f"\\{char}" if char in "[]" else char for char in space)
    paths = [f":(glob){FOLDER}/{MEMORY}/{folder}{end}/**" for end in ("", "%-*")]
    command = ["git", "-C", store.root, "rev-list", "--all", "--reflog", "--full-history", "-1", "--", *paths]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_GIT_SECONDS, stdin=subprocess.DEVNULL, check=False)
    except (OSError, subprocess.SubprocessError):
        return True
    return bool(done.stdout or done.returncode)


def _out_of_reach(runtime: Runtime, space: str | None) -> Iterator[str]:
    if space:
        yield f"the user's id, which names the folder {shown(EVENTS)}/{space} of the events that keep the purge"
        yield "what is said of them in other words outside their folder, or among other users' memories"
    if git.head(runtime.store.root):
        yield "git history, if it was ever committed: rewrite that with git filter-repo"
    else:
        yield "git history, if this store was ever in a repository"
    if state.exists(runtime.store):
        yield "the team's server, until you run `keepfs sync push`, and each teammate's store, until it pulls"
    yield "other clones, until git or a sync brings them this purge"
    yield "other memories with the same words that this agent may not read"
    yield "exports, backups, an agent's transcripts, and the disk's freed blocks"
    for role in PROVIDER_TABLES:
        if (provider := runtime.config.provider(role)[0]) not in (None, "local"):
            yield f"what was sent to the {'model for facts' if role == FACTS else role} `{provider}`"
