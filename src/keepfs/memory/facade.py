"""`Memory`. Each method checks its arguments and hands over; most operations load only when first used."""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import IO, TYPE_CHECKING, Any, Self, TypedDict, Unpack

from keepfs.errors import InvalidInputError, KeepfsWarning
from keepfs.index.freshness import Progress
from keepfs.memory import read, whereabouts
from keepfs.memory.logs import logged
from keepfs.memory.runtime import Part, Runtime
from keepfs.memory.settings import Core, Policy, Settings
from keepfs.model import limits, names, users
from keepfs.model.fields import default_namespace, fraction, line
from keepfs.model.filters import Filters
from keepfs.model.results import Added, Briefing, Checkup, Embedded, Entry, Hit, ImportReport, Overview, Saved
from keepfs.model.times import Clock, When, parse_time, system_clock
from keepfs.model.users import NOT_GIVEN
from keepfs.recall.weights import Weights
from keepfs.store.routes import OPEN_JOBS
from keepfs.store.store import Store, find_store, find_store_or_none
from keepfs.system import machine

if TYPE_CHECKING:
    from pathlib import Path

    from keepfs.memory.derived import Deriver
    from keepfs.memory.facts import Extraction
    from keepfs.memory.folders import Folders
    from keepfs.memory.graph import Graphs
    from keepfs.memory.hooks import Hooks
    from keepfs.memory.jobs import Jobs
    from keepfs.memory.messages import Messages
    from keepfs.memory.notes import Notes
    from keepfs.memory.receipts import Receipts
    from keepfs.memory.remote.client import RemoteMemory
    from keepfs.memory.review import Review
    from keepfs.memory.sessions import Sessions
    from keepfs.memory.snapshots import Snapshots
    from keepfs.memory.sync import Sync
    from keepfs.memory.transfer import Importer
    from keepfs.memory.watcher import Watcher
    from keepfs.model.causes import CodeChange
    from keepfs.model.reports import Check, Consolidation, Happening, Page, Purge

StrPath = str | os.PathLike[str]
Labels = str | Sequence[str]


class Changes(TypedDict, total=False):
    """What is left out stays as it was, and None clears it. `extra` is merged, and there None removes a key."""

    kind: str | None
    tags: Labels | None
    namespace: str
    importance: float | None
    confidence: float | None
    channel: str
    source: str | None
    entities: Labels | None
    anchors: Labels | None
    applies_to: Labels | None
    valid_until: When | None
    ref: str | None
    thread: str | None
    extra: Mapping[str, Any] | None


def _python_warning(message: str) -> None:
    import warnings

    warnings.warn(message, KeepfsWarning, stacklevel=2)


def _check_is_a_folder(root: StrPath | None) -> None:
    if isinstance(root, str) and root.startswith(("http://", "https://")):
        raise InvalidInputError("That is an address, and not a folder. For a server, use `Memory.connect(url, key)`.")


class Memory(Part):
    """One agent's view of one store. Share it between threads freely; any number of processes may open a store."""

    _weights = Weights()
    _serves_one_user = True

    notice = ""
    """What a server has to tell with each answer, such as that some files are damaged."""

    def __init__(self, runtime: Runtime) -> None:
        """Use `Memory.open` or `Memory.init`."""
        super().__init__(runtime)
        self.core = Core(runtime)
        self.config = Settings(runtime)
        self.policy = Policy(runtime)

    @classmethod
    def init(cls, root: StrPath | None = None, *, project: str | None = None, agent: str | None = None) -> Self:
        """Create a store in `root`, or complete the one that is there, and open it. Nothing is overwritten."""
        from keepfs.gate.screen import screen
        from keepfs.store import scaffold, strays
        from keepfs.store.config import Config

        _check_is_a_folder(root)
        store = Store(os.path.realpath(root or os.environ.get("KEEPFS_ROOT") or "."))
        Config(store, lambda _: None).reload()
        if project is not None:
            project = line("project", screen({"text": project}, "allow")["text"])
        strays.adopt(store, _python_warning)
        scaffold.create(store, project)
        return cls.open(store.root, agent=agent, search=False)

    @classmethod
    def open(
        cls,
        root: StrPath | None = None,
        *,
        agent: str | None = None,
        search: bool = True,
        personal: bool = False,
        for_person: bool = False,
        clock: Clock = system_clock,
        on_warning: Callable[[str], None] = _python_warning,
        on_progress: Progress | None = None,
    ) -> Self:
        """Open the store in `root` or, with `search`, the nearest one above it in the same repository.

        `root` defaults to KEEPFS_ROOT, then the current folder. `agent` defaults to KEEPFS_AGENT; with none, the
        writer is the person who is logged in. `on_progress` is called with a label, a count and a total or None.

        `personal` is for a program that works for the person at this machine, as the CLI, hooks and MCP do. It adds
        their personal memories, works where there is no store, and keeps an agent's preferences local. It implies
        `for_person`, with which an agent's memories name that person in `worked_for`.
        """
        _check_is_a_folder(root)
        if root is None and (root := os.environ.get("KEEPFS_ROOT") or None):
            search = False
        agent = os.environ.get("KEEPFS_AGENT") or None if agent is None else agent
        store = (find_store_or_none if personal else find_store)(os.fspath(root or "."), search=search)
        if personal:
            store.add_personal()
        runtime = Runtime(
            store,
            agent=line("agent", machine.login_name() if agent is None else agent, limits.LABEL_CHARS),
            channel="user" if agent is None else "agent",
            clock=clock,
            warn=on_warning,
            progress=on_progress or (lambda *_: None),
        )
        runtime.serves_a_person, runtime.names_its_person = personal, personal or for_person
        runtime.open()
        if not personal and os.path.isdir(store.path(OPEN_JOBS)):  # a command would end before the model answers
            from keepfs.memory.jobs import wake

            wake(runtime)
        return cls(runtime)

    @staticmethod
    def connect(
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = 30,
        retries: int = 4,
        ca_file: str | None = None,
    ) -> RemoteMemory:
        """Use a project on a server, with a key that was made with `--api`. Nothing is sent until the first call.

        `url` defaults to KEEPFS_CONTROL_PLANE, and `key` to KEEPFS_KEY. `timeout` is in seconds, for each try.
        """
        from keepfs.memory.remote.calls import Calls
        from keepfs.memory.remote.client import RemoteMemory

        return RemoteMemory(Calls(url, key, ca_file=ca_file, timeout=timeout, retries=retries))

    def for_user(self, user: str) -> Self:
        """A handle that writes only this user's memories, and through which no call can reach another user's.

        Its `recall` and `context` add the shared memories. It is cheap to make, and needs no closing.
        """
        from copy import copy

        handle = copy(self)
        Memory.__init__(handle, self._unchecked.for_user(line("user", users.given(user))))
        return handle

    @property
    def user(self) -> str | None:
        """The user of a handle from `for_user`."""
        return users.user_in(self._unchecked.user or "")

    @property
    def root(self) -> Path:
        """The folder that holds `.keepfs/`. A `path` in a result is relative to it, or absolute if it is outside."""
        from pathlib import Path

        return Path(self._unchecked.store.root)

    @property
    def code_root(self) -> Path:
        """The folder that anchors are relative to. It is `root`, except in a git worktree that has no store."""
        from pathlib import Path

        return Path(self._unchecked.store.code_root)

    @property
    def has_store(self) -> bool:
        """False if it was opened with `personal` where `init` has not run."""
        return not self._unchecked.store.absence

    @property
    def agent(self) -> str:
        return self._unchecked.agent

    @property
    def graph(self) -> Graphs:
        from keepfs.memory.graph import Graphs

        return Graphs(self._unchecked)

    @property
    def review(self) -> Review:
        from keepfs.memory.review import Review

        return Review(self._unchecked)

    @property
    def sessions(self) -> Sessions:
        from keepfs.memory.sessions import Sessions

        return Sessions(self._unchecked)

    @property
    def snapshots(self) -> Snapshots:
        from keepfs.memory.snapshots import Snapshots

        return Snapshots(self._unchecked)

    @property
    def notes(self) -> Notes:
        from keepfs.memory.notes import Notes

        return Notes(self._unchecked)

    @property
    def folders(self) -> Folders:
        from keepfs.memory.folders import Folders

        return Folders(self._unchecked)

    @property
    def messages(self) -> Messages:
        from keepfs.memory.messages import Messages

        return Messages(self._unchecked)

    @property
    def jobs(self) -> Jobs:
        from keepfs.memory.jobs import Jobs

        return Jobs(self._unchecked)

    @property
    def extraction(self) -> Extraction:
        from keepfs.memory.facts import Extraction

        return Extraction(self._unchecked)

    @property
    def receipts(self) -> Receipts:
        from keepfs.memory.receipts import Receipts

        return Receipts(self._unchecked)

    def exclusively(self) -> AbstractContextManager[None]:
        """Keep every other writer waiting, for a change that depends on what was just read."""
        return self._unchecked.writing()

    @property
    def hooks(self) -> Hooks:
        from keepfs.memory.hooks import Hooks

        return Hooks(self._unchecked)

    @property
    def sync(self) -> Sync:
        from keepfs.memory.sync import Sync

        return Sync(self._unchecked)

    @logged
    def remember(
        self,
        text: str,
        *,
        kind: str | None = None,
        tags: Labels = (),
        namespace: str | None = None,
        user: str = NOT_GIVEN,
        importance: float | None = None,
        confidence: float | None = None,
        channel: str | None = None,
        source: str | None = None,
        entities: Labels = (),
        anchors: Labels = (),
        applies_to: Labels = (),
        supersedes: Labels = (),
        valid_until: When | None = None,
        ref: str | None = None,
        thread: str | None = None,
        created: When | None = None,
        session: str | None = None,
        extra: Mapping[str, Any] | None = None,
        durable: bool = False,
        local: bool = False,
        personal: bool = False,
    ) -> Saved:
        """Take a text through the gate. It is on disk when this returns; a secret raises RefusedError.

        A correction keeps every detail of what it `supersedes` that is left out here. Otherwise `kind` defaults to
        note. `durable` keeps the text word for word, even if it looks transient or quotes keepfs's own output.
        `local` keeps it for this person's agents in this project, and `personal` for theirs in every project.
        `applies_to` makes it a rule for some folders or patterns only, which are read from the current folder.
        """
        from keepfs.memory import drafts, write

        if local or personal:
            from keepfs.memory.sharing import own_namespace

            namespace = own_namespace(self._unchecked, namespace, local=local, personal=personal)
        fields = {
            "text": text, "kind": kind, "tags": tags, "namespace": namespace, "importance": importance,
            "confidence": confidence, "channel": channel, "source": source, "entities": entities, "anchors": anchors,
            "supersedes": supersedes, "valid_until": valid_until, "ref": ref, "thread": thread, "created": created,
            "user": users.given(user), "session": session, "extra": extra and dict(extra), "applies_to": applies_to,
        }  # fmt: skip
        given = {name: value for name, value in fields.items() if value is not None and value != ()}
        return write.remember(self._runtime, given, drafts.DURABLE if durable else drafts.REMEMBER)

    @logged
    def add(
        self,
        messages: object,
        *,
        user: str = NOT_GIVEN,
        thread: str | None = None,
        namespace: str | None = None,
        tags: Labels = (),
        channel: str | None = None,
        created: When | None = None,
        extra: Mapping[str, Any] | None = None,
        extract: bool = True,
    ) -> Added:
        """Keep chat messages as episodes, with their secrets withheld. Those that were sent before are not doubled.

        `messages` is a text, a message, or a list as OpenAI's and Anthropic's APIs take it. With a model configured, a
        job then extracts facts from the new turns, unless `extract` is false. `channel` can only lower their trust.
        """
        from keepfs.memory.conversations import add

        fields = {
            "user": users.given(user), "thread": thread, "namespace": namespace, "tags": tags, "channel": channel,
            "created": created, "extra": extra,
        }  # fmt: skip
        given = {name: value for name, value in fields.items() if value is not None and value != ()}
        return add(self._runtime, messages, given, extract=extract)

    @logged
    def update(self, id: str, text: str | None = None, **changes: Unpack[Changes]) -> Saved:
        """Supersede a memory with a version that differs only in what is given here. The result has the new id.

        With the same text it is no new claim, so it keeps its author, its trust, its age and its warnings.
        """
        from keepfs.memory.write import update

        if unknown := changes.keys() - Changes.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        return update(self._runtime, id, text, changes)

    def share(self, id: str) -> Saved:
        """Give a local or personal memory to the team. The result is the team's copy, which takes its place here."""
        from keepfs.memory.sharing import share

        return share(self._runtime, id)

    def unshare(self, id: str) -> Entry:
        """Undo `share`, given either id. The team's copy leaves recall, and the result is the original, live again."""
        from keepfs.memory.sharing import unshare

        return unshare(self._runtime, id)

    @logged
    def recall(
        self,
        query: str,
        *,
        k: int | None = None,
        budget: int | None = None,
        mode: str | None = None,
        history: bool = False,
        all: bool = False,
        as_of: When | None = None,
        min_relevance: float = 0.0,
        explain: bool = False,
        folder: StrPath | None = None,
        **filters: Unpack[Filters],
    ) -> builtins.list[Hit]:
        """The memories that best answer `query`: `k` of them (10), or as many as fit `budget` tokens.

        The other side of a conflict comes too, even past `k`. `history` adds superseded and expired ones, and `all`
        the forgotten and held too; `as_of` answers with what was believed then. With a `folder`, rules for other parts
        are left out, as in `context`.
        """
        from keepfs.recall.search import Request

        runtime = self._runtime
        if budget is not None:
            limits.check_count("budget", budget, 1)
        k = (limits.HITS if budget else limits.DEFAULT_HITS) if k is None else k
        limits.check_count("k", k, 1, limits.HITS)
        scope = runtime.scoped(filters, with_shared=True)
        moment = None if as_of is None else parse_time("as_of", as_of, end_of_day=True, is_local=True)
        request = Request(
            text=read.checked_query(query),
            k=k,
            scope=scope.replace(until=min(moment, scope.until or moment)) if moment else scope,
            view="all" if all else "history" if history else "live",
            as_of=moment,
            mode=read.checked_mode(runtime, mode),
            explain=explain,
            min_relevance=fraction("min_relevance", min_relevance),
        )
        here = None if folder is None else whereabouts.folder_from_root(runtime, folder)
        return read.recall(runtime, request, budget, self._weights, here, names_mode=mode is not None)

    @logged
    def context(
        self,
        query: str | None = None,
        *,
        task_type: str = "general",
        budget: int | None = None,
        section: str | None = None,
        offset: int = 0,
        mode: str | None = None,
        folder: StrPath | None = None,
        commands: bool | None = None,
        **filters: Unpack[Filters],
    ) -> Briefing:
        """A briefing for a prompt, in `budget` tokens or about 6 KB. `section` and `offset` page through one part.

        Of the rules for parts of the project, it has those for `folder` (the current one) and for what `query` names.
        `commands` says whether its text may advise running keepfs. By default it may, unless it is about a user.
        """
        runtime = self._runtime
        if budget is not None:
            limits.check_count("budget", budget, 1)
        limits.check_count("offset", offset, 0, limits.HITS)
        return read.context(
            runtime,
            read.checked_query(query or ""),
            runtime.scoped(filters, with_shared=True),
            filters,
            task_type=task_type,
            budget=budget or runtime.config.get("context.budget") or None,
            section=section,
            offset=offset,
            mode=read.checked_mode(runtime, mode),
            names_mode=mode is not None,
            weights=self._weights,
            folder=folder,
            commands=commands,
        )

    def show(self, id: str) -> Entry:
        """One memory, whatever its status, by its id, the start of its id, or its path."""
        from keepfs.memory.read import show

        return show(self._runtime, id)

    def chain(self, id: str) -> builtins.list[Entry]:
        """A memory with all its earlier and later versions, oldest first."""
        from keepfs.memory.read import chain

        return chain(self._runtime, id)

    def list(
        self, *, limit: int | None = None, offset: int = 0, all: bool = False, **filters: Unpack[Filters]
    ) -> builtins.list[Entry]:
        """Live memories, newest first. `all` adds the superseded, expired, forgotten and held."""
        from keepfs.memory.read import listing

        limits.check_count("offset", offset, 0)
        if limit is not None:
            limits.check_count("limit", limit, 1)
        return listing(self._runtime, self._unchecked.scoped(filters), "all" if all else "live", limit, offset)

    def page(
        self,
        *,
        limit: int = limits.DEFAULT_PAGE,
        cursor: str | None = None,
        all: bool = False,
        **filters: Unpack[Filters],
    ) -> Page:
        """As `list`, a page at a time. Pass a page's `next` as `cursor`: no write makes it skip or repeat a memory."""
        limits.check_count("limit", limit, 1, limits.PAGE)
        return read.page(self._runtime, self._unchecked.scoped(filters), "all" if all else "live", limit, cursor)

    def activity(
        self,
        *,
        limit: int = 50,
        offset: int = 0,
        by: str | None = None,
        action: str | None = None,
        **filters: Unpack[Filters],
    ) -> builtins.list[Happening]:
        """Who wrote, corrected, verified or forgot what, newest first. `since` and `until` apply to when they did."""
        from keepfs.memory.activity import activity

        limits.check_count("limit", limit, 1)
        limits.check_count("offset", offset, 0)
        return activity(self._runtime, self._unchecked.scoped(filters), by, action, slice(offset, offset + limit))

    @logged
    def forget(self, *ids: str, **filters: Unpack[Filters]) -> builtins.list[Entry]:
        """Take memories out of recall, by ids or by filters. Their files stay, and `restore` undoes it."""
        from keepfs.memory.changes import forget

        return forget(self._runtime, ids, self._unchecked.scoped(filters).without_personal)

    def undo(self, *ids: str) -> builtins.list[Entry]:
        """Take back memories that a session or a job saved. They leave recall, and what they superseded returns."""
        from keepfs.memory.changes import undo

        return undo(self._runtime, ids)

    @logged
    def restore(self, *ids: str) -> builtins.list[Entry]:
        """Bring back memories that were forgotten or archived."""
        from keepfs.memory.changes import restore

        return restore(self._runtime, ids)

    def check(
        self, *ids: str, decay: bool = True, propose: bool = False, base: str | None = None, **filters: Unpack[Filters]
    ) -> Check:
        """The live memories whose code has changed and, with `decay`, those past their kind's age.

        `propose` asks the verifier about each stale one. No memory is changed. With `base`, a git ref, only
        those count that the working tree's branch is to blame for.
        """
        from keepfs.memory.verification import check

        scope = self._runtime.scoped(filters, everywhere=True)
        if not ids:
            self._unchecked.check_has_store(scope)
        return check(self._unchecked, ids, scope, decay=decay, propose=propose, base=base)

    def code_changes(self, *ids: str) -> dict[str, tuple[CodeChange, ...]]:
        """By id, what made each memory stale or changed: the commit, and its diff for that place."""
        from keepfs.memory.code_changes import code_changes

        return code_changes(self._runtime, ids)

    def verify(self, *ids: str, anchors: Labels | None = None) -> builtins.list[Entry]:
        """Confirm that memories are still true of the code as it is now. `anchors` replaces the ones that they have."""
        from keepfs.memory.verification import verify

        return verify(self._runtime, ids, anchors)

    def ask_first(self, *ids: str, on: bool = True) -> builtins.list[Entry]:
        """Mark constraints, so that a host asks before a command or an edit that they warn of. Only a person may."""
        from keepfs.memory.asking_first import mark

        return mark(self._runtime, ids, on=on)

    def asking_first(self) -> builtins.list[Entry]:
        """The live constraints that have that mark."""
        from keepfs.memory.asking_first import marked

        return marked(self._runtime)

    def warnings(self, command: str) -> builtins.list[Entry]:
        """The memories that warn of a command line, as a hook would find them. The command is not run."""
        from keepfs.memory.need import warning_of_line

        return warning_of_line(self._runtime, command)

    def consolidate(self, *, dry_run: bool = False, all_users: bool = True) -> Consolidation:
        """Merge aliases, mark likely contradictions, propose merges, and archive what has long expired.

        Each user's memories are tidied apart from all others, or without `all_users` are left alone.
        """
        from keepfs.memory.consolidation import consolidate

        scope = self._runtime.scoped({} if all_users else {"all_users": False}, everywhere=True)
        return consolidate(self._unchecked, scope, dry_run=dry_run)

    @logged
    def purge(self, *ids: str, user: str = users.NOT_GIVEN, text: str | None = None, dry_run: bool = False) -> Purge:
        """Erase memories for good, then search for their text. `text` is for what has no id, such as a transient.

        `user` erases all that is kept of that user: memories of any status, transients, and whole sessions.
        """
        from keepfs.memory.personal_purge import purge_in_places
        from keepfs.memory.purge import purge

        whom = users.given(user)
        if text is not None and self.user:
            raise self._unchecked.access.beyond_user("purge a text, which goes from everyone's files")

        def purge_in(runtime: Runtime, some: Sequence[str]) -> Purge:
            return purge(runtime, some, whom, text, dry_run=dry_run)

        return purge_in_places(self._runtime, ids, purge_in)

    def import_(
        self,
        source: StrPath | IO[bytes] | Iterable[Mapping[str, Any]],
        *,
        namespace: str | None = None,
        user: str = NOT_GIVEN,
        channel: str | None = None,
        durable: bool = False,
    ) -> ImportReport:
        """Add the records of a JSONL file or an iterable. The options are for those that state none.

        The channels `tool` and `external` hold for every record, whatever it says of itself. `durable` keeps each
        text word for word, as in `remember`.
        """
        from keepfs.memory.transfer import import_lines

        namespace = default_namespace(namespace, user, self.agent, self.user)
        return import_lines(self.importer(namespace=namespace, channel=channel, durable=durable), source)

    def importer(
        self, *, namespace: str | None = None, channel: str | None = None, dry_run: bool = False, durable: bool = False
    ) -> Importer:
        """One run of an import, for the readers and connectors of `keepfs.sources`."""
        from keepfs.memory.transfer import Importer

        options = {"namespace": self._unchecked.user if namespace is None else namespace, "channel": channel}
        defaults = {name: value for name, value in options.items() if value is not None}
        return Importer(self._runtime, defaults, dry_run=dry_run, durable=durable)

    def deriver(self, *, dry_run: bool = False) -> Deriver:
        """What keeps the derived memories in step, for `keepfs.sources`."""
        from keepfs.memory.derived import Deriver

        if self._runtime.user:
            raise self._unchecked.access.beyond_user("follow the project's files")
        return Deriver(self._unchecked.for_deriving(), dry_run=dry_run)

    def export(self, *, live: bool = False, **filters: Unpack[Filters]) -> Iterator[dict[str, Any]]:
        """Every memory with its history, oldest first, as `import_` takes them. `live` leaves out the retired.

        With a `user` and no other option, lines of the kinds `transient`, `session` and `receipt` follow.
        """
        from keepfs.memory.transfer import export

        scope = self._runtime.scoped(filters, everywhere=True).without_personal
        self._unchecked.check_has_store(scope)
        user = None if live or any(value for name, value in filters.items() if name != "user") else scope.one_user
        return export(self._unchecked, scope, "live" if live else "all", user)

    def embed(self, *, rerank: bool = False) -> Embedded:
        """Fetch the models and embed what is missing, now. If recall was lexical, it is hybrid (or reranked) after."""
        runtime = self._runtime
        if runtime.user:
            raise runtime.access.beyond_user("change how the store is searched")
        model, count = runtime.read(
            lambda judge: runtime.models.prepare(judge, runtime.scope, reranker=rerank), lane=runtime.slow
        )
        mode = "rerank" if rerank or runtime.config.get("recall.mode") == "rerank" else "hybrid"
        if runtime.config.get("recall.mode") != mode:
            runtime.config.set("recall.mode", mode, user=False)
        return Embedded(model=model, embedded=count, mode=mode)

    def revision(self) -> int:
        """A cheap number that changes whenever a file of the store does. It may also change when none has."""
        from keepfs.memory.watcher import revision

        return revision(self._runtime)

    def watch(self, *, interval: float = 0.25, **filters: Unpack[Filters]) -> Iterator[Entry]:
        """Each memory that becomes live or is edited from now on, by any process. It never ends."""
        return self._watcher(interval, filters).follow(interval)

    def _watcher(self, interval: float, filters: Filters) -> Watcher:
        from keepfs.memory.watcher import Watcher

        if not 0.01 <= interval <= 86400:
            raise InvalidInputError("interval must be from 0.01 to 86400 seconds.").about("interval")
        return Watcher(self._runtime, filters)

    def status(self, **filters: Unpack[Filters]) -> Overview:
        """What the store holds, and which files cannot be used."""
        from keepfs.memory.upkeep import overview

        scope = self._runtime.scoped(filters, everywhere=True)
        return overview(self._unchecked, scope.replace(without=(*scope.without, names.MESSAGES)))

    def doctor(self) -> Checkup:
        """Check every file and rebuild the index. No file that a person may have edited is changed."""
        from keepfs.memory.upkeep import doctor

        if self.user:
            raise self._unchecked.access.beyond_user("check the whole store")
        return doctor(self._runtime)

    def close(self) -> None:
        """Release the index's connections. The next call opens them again."""
        if not self.user:  # a handle only borrows them
            self._unchecked.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        about = f", about {self.user!r}" if self.user else ""
        return f"<Memory of {self._unchecked.store.root!r} for {self.agent!r}{about}>"
