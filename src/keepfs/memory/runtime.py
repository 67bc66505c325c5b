"""What every operation works with: one store, its settings and index, and who is asking."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from keepfs.errors import InvalidInputError, KeepfsError, NotFoundError, RefusedError, StorageError
from keepfs.index.catalog import Catalog
from keepfs.index.freshness import Depth, Progress
from keepfs.memory import following
from keepfs.memory.resources import Lane, Resources, resources_for
from keepfs.model import limits, names, users
from keepfs.model.access import POLICY, Access
from keepfs.model.audience import Audience
from keepfs.model.filters import Filters, Scope, to_scope
from keepfs.model.patience import USUAL, in_a_hurry
from keepfs.model.record import Event, Record
from keepfs.model.results import Entry, Problem
from keepfs.model.times import Clock
from keepfs.status.judge import Judge
from keepfs.store import routes, strays
from keepfs.store.config import Config
from keepfs.store.routes import PURGES
from keepfs.store.store import EVENTS, MEMORY, Store
from keepfs.system import machine

if TYPE_CHECKING:
    from keepfs.memory.models import ConfiguredModels
    from keepfs.status.verdicts import Verdicts
    from keepfs.store.audit import AuditTrail
    from keepfs.store.person import PersonalStore

T = TypeVar("T")

_MOST_WARNINGS = 5


class Runtime:
    has_code = True
    """Whether the project's code is here to be anchored to. On a server it is not."""
    is_hurried = False
    leaves_out_commits = False
    """Whether a host is waiting, so that git is asked only what cannot be put off."""
    user: str | None = None
    """The namespace of the one user whom a `for_user` handle may reach."""
    whole: Runtime | None = None
    """What the runtime of such a handle was made from."""
    serves_a_person = False
    """Whether it works for the person at this machine, as the CLI, hooks and MCP do, and not in a service."""
    accepts_no_store = False
    """Whether a read where there is no store and no memory finds nothing. If not, it says to run `init`."""
    audience = Audience()
    """Whom its briefings are for."""
    patience = USUAL
    names_its_person = False
    """Whether an agent's memories get `worked_for`. The tree and imports do that too, with no personal memories."""
    has_put_off_a_purge = False
    """Whether it left a purge unfinished because its caller was `in_a_hurry`."""
    _follows_purges = False
    _has_arrivals = False
    _has_tied_bare_files = False
    follows_sources = False
    """Whether its reads keep the derived memories in step with the project's files."""
    _has_looked_at_sources = False

    def __init__(
        self,
        store: Store,
        agent: str,
        channel: str,
        clock: Clock,
        warn: Callable[[str], None],
        progress: Progress,
        resources: Resources | None = None,
    ) -> None:
        names.private_namespace(agent)  # refuses a name that is too long
        self._resources = resources or resources_for(store)
        self.store = store = self._resources.store
        self.agent = agent
        self.channel = channel
        self.access = Access(agent=agent, has_personal=bool(store.personal_root))
        self._locks: ExitStack | None = None
        """While `writing`, the locks that end with it."""
        self._policy: bytes | None = None
        self.warn = warn
        self.progress = progress
        self.config = Config(self.store, warn)
        self._clock = clock
        self._is_name_screened = False
        self._said: set[str] = set()
        self._warned: set[Problem] = set()
        self.main, self.slow = self._resources.main, self._resources.slow
        self._resources.user = self

    def reload(self) -> None:
        """Follow the settings and the policy as their files have them now."""
        self.config.reload()
        self._has_looked_at_sources = False
        strays.gather(self.store, self._warn_once, everywhere=False)
        try:
            policy = self.store.read(POLICY, limits.POLICY_BYTES)
        except StorageError as error:
            raise RefusedError(f"{error} Everything is refused until that is fixed.", "policy") from None
        if policy != self._policy:
            from keepfs.store.policy import access_of

            self.access, self._policy = access_of(self.agent, policy or b"").replace(user=self.user), policy
        if self.access.has_personal != bool(self.store.personal_root):
            self.access = self.access.replace(has_personal=bool(self.store.personal_root))

    def for_user(self, user: str) -> Runtime:
        """A runtime that reaches only this user. It shares this one's connections and models, and so costs little."""
        from copy import copy

        namespace = names.user_namespace(user)
        if self.user not in (None, namespace):
            raise self.access.beyond_user("reach other users")
        narrow = copy(self)
        narrow.user, narrow.whole = namespace, self.whole or self
        narrow.access = narrow.access.replace(user=namespace)
        narrow._locks = None  # noqa: SLF001 (another thread may be writing through this one)
        return narrow

    def for_agent(self, agent: str) -> Runtime:
        """A runtime that works in the background for an agent, under that agent's policy once it is reloaded."""
        other = self.for_deriving(agent)
        other.channel, other._policy = "agent", None  # noqa: SLF001
        return other

    def for_deriving(self, agent: str | None = None) -> Runtime:
        """A runtime that no policy limits, since what the project's files say does not depend on who reads first."""
        from copy import copy

        free = copy(self)
        free.agent = agent or self.agent
        free.user, free.whole, free.access = None, self.whole or self, Access(agent=free.agent)
        free.follows_sources, free._has_tied_bare_files = False, True  # noqa: SLF001
        free._locks = self._locks if self.store.holds_lock else None  # noqa: SLF001
        return free

    @cached_property
    def own_users(self) -> tuple[str, ...]:
        """The users whose memories a call gets without naming one: the default user, and whoever is logged in."""
        own = [names.user_namespace(names.DEFAULT_USER)]
        with suppress(InvalidInputError):
            own.append(names.user_namespace(machine.login_name()))
        return tuple(own)

    def open(self) -> None:
        """Refuse a store of a newer format, and bring an older one's private files to their place."""
        self.config.reload()
        strays.gather(self.store, self._warn_once, everywhere=True)
        self._follows_purges = True
        self.follows_sources = self.has_code
        if os.path.isdir(self.store.path(PURGES)):
            self._finish_purges()

    def _finish_purges(self) -> bool:
        """Finish purges that were interrupted, or that came with git. Returns whether that was done now."""
        whole = self.whole or self
        if not whole._follows_purges or self.store.holds_lock:  # noqa: SLF001
            return False
        self._has_arrivals = False
        if in_a_hurry.get():
            self.has_put_off_a_purge = True
            return False
        from keepfs.memory.arrivals import catch_up

        try:
            return catch_up(whole)
        except KeepfsError as error:
            whole._follows_purges = False  # noqa: SLF001 (the next process tries again)
            self.warn(f"A purge cannot be finished yet. {error}")
            return False

    def _warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.warn(message)

    @property
    def scope(self) -> Scope:
        """All that this agent may read."""
        return Scope(access=self.access)

    def scoped(self, filters: Filters, *, everywhere: bool = False, with_shared: bool = False) -> Scope:
        """What this agent may read, narrowed by the filters. A `file` filter also matches the file's earlier names."""
        scope = to_scope(self.access, filters, self.own_users, everywhere=everywhere, with_shared=with_shared)
        if self.leaves_out_commits:
            scope = scope.replace(without_commits=True)
        if not scope.files:
            return scope
        from keepfs.code.paths import project_path
        from keepfs.memory.whereabouts import as_meant, for_paths

        named = [project_path(file, self.store.code_root, self.here) for file in scope.files]
        earlier = self.read(
            lambda judge: [old for file in named if judge.verdicts for old in judge.verdicts.drift.earlier_names(file)],
            depth=None,
        )
        meant = [as_meant(self, given, file) for given, file in zip(scope.files, named, strict=True)]
        parts = self.read(lambda judge: for_paths(self, judge.catalog, meant), depth="folders", report=False)
        return scope.replace(files=(*named, *earlier), parts=parts)

    @property
    def here(self) -> str | None:
        """The folder that the caller's paths are read from. A service's current folder says nothing about that."""
        with suppress(OSError):  # it may be gone
            return os.getcwd() if self.serves_a_person else None
        return None

    def now(self) -> datetime:
        moment = self._clock()
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)

    @property
    def project(self) -> str:
        root = self.store.code_root if self.store.absence else self.store.root
        return str(self.config.get("project") or os.path.basename(root))

    @property
    def person(self) -> str:
        """The name of the person at this machine. It goes into the team's files, so it is never an e-mail address."""
        return str(self.config.get("person") or self._name_in_git)

    @property
    def namespace_of_preferences(self) -> str | None:
        """Where a preference goes that names no place, if not to `shared`: an agent's is only its own person's."""
        return names.LOCAL if self.store.personal_root and not (self.is_person or self.user) else None

    @cached_property
    def _name_in_git(self) -> str:
        from keepfs.store.person import name_in_git

        return name_in_git(self.store.code_root)

    @cached_property
    def personal(self) -> PersonalStore:
        from keepfs.store.person import PersonalStore

        return PersonalStore(self.store.personal_root or routes.personal_root())

    @property
    def models(self) -> ConfiguredModels:
        return self._resources.models(self.whole or self)

    def compares_by_meaning(self, *, in_a_hurry: bool = False) -> bool:
        """Whether corrections are judged with the embedder. The judge is fitted to the default one, which must be here.

        A command that runs once, outside the resident process, would spend most of its time on loading that.
        """
        runs_once = self.serves_a_person and self.patience is USUAL and not self._resources.is_kept
        if (in_a_hurry and runs_once) or self.config.get("recall.mode") == "lexical":
            return False
        from keepfs.memory.models import has_default_embedder

        return has_default_embedder(self.config)

    @property
    def is_resident(self) -> bool:
        """Whether this process outlives the call, and keeps its models."""
        return self._resources.is_kept

    @property
    def is_writing(self) -> bool:
        return self._locks is not None

    def note_briefing(self, scope: Scope) -> None:
        self._resources.briefed = scope

    def leave_no_backlog(self) -> None:
        """Have another process embed what a recall had no time for, unless this one will between calls."""
        if self._resources.has_backlog_to_hand_over():
            from keepfs.memory.backlog import hand_over

            hand_over(self)

    @cached_property
    def _trail(self) -> AuditTrail:
        from keepfs.store.audit import AuditTrail

        return AuditTrail(self.store)

    def read(
        self,
        job: Callable[[Judge], T],
        *,
        depth: Depth | None = "files",
        used: Callable[[T], Sequence[str]] | None = None,
        lane: Lane | None = None,
        report: bool = True,
        thorough: bool = False,
    ) -> T:
        """Run `job` on the store as it is now.

        `depth` says how closely to look for changed files first, and None not to look. `used` gives the paths that the
        answer rests on: if one has changed, the job runs again. `thorough` lifts the time limit on finding moved code.
        """
        lane = lane or self.main

        def look_at_code() -> Verdicts | None:
            if not self.has_code:
                return None
            from keepfs.status.drift import Drift
            from keepfs.status.verdicts import Verdicts

            root = self.store.code_root
            return Verdicts(
                root,
                Drift(root, lane.index.code(), thorough=thorough, is_hurried=self.is_hurried),
                lane.index.evidence(),
                pace="thorough" if thorough else "hurried" if self.is_hurried else "usual",
                searches=self.searches_for_evidence,
                has_secret=has_secret,
            )

        def judged(catalog: Catalog) -> T:
            self._has_arrivals = catalog.has_arrivals() if depth else self._has_arrivals
            if report and depth not in (None, "folders"):
                self._report(self.problems(catalog, lane))
            return job(Judge(catalog, self.config.get, self.now(), look_at_code, self.scope))

        with lane.lock:
            is_writing = lane is self.main and self._locks is not None
            if not (is_writing or self.accepts_no_store) and self.store.is_empty_stand_in():
                raise NotFoundError(str(self.store.absence))
            result = self._following(lane, judged, depth) if depth else lane.index.read(judged, None)
            if is_writing and used and self.lock_personal(map(self.store.name_of, used(result))):
                result = lane.index.read(judged, "files")  # another project may have written until now
            # A look at the folders misses an edit in place, so the files behind this answer are checked as well.
            for _ in range(10):
                paths = used(result) if used else ()
                if not paths or not lane.index.changed(map(self.store.name_of, paths)):
                    break
                result = lane.index.read(judged, None)
        if depth and lane is self.main and not self._has_tied_bare_files:
            self._tie_bare_files()
        if depth and self._has_arrivals and self._finish_purges():
            with lane.lock:
                return lane.index.read(judged, "folders")
        return result

    def _following(self, lane: Lane, job: Callable[[Catalog], T], depth: Depth) -> T:
        """Read the index. The first read of each call derives anew whatever the project's files have changed."""
        is_due, self._has_looked_at_sources = self.follows_sources and not self._has_looked_at_sources, True
        if done := lane.index.read(
            lambda c: [] if is_due and self._resources.lookout.is_behind(c) else [job(c)], depth
        ):
            return done[0]
        try:
            following.catch_up(self.for_deriving())
        except KeepfsError as error:
            self._warn_once(f"What the project's files say may be out of date here. {error}")
        return lane.index.read(job, "folders")

    def _tie_bare_files(self) -> None:
        """Give the bare files that an earlier keepfs retired the events that let them be moved. It is tried once."""
        if not (self._follows_purges and self.has_code) or self.user or self.store.holds_lock or in_a_hurry.get():
            return
        self._has_tied_bare_files = True
        untied = self.read(lambda judge: judge.catalog.untied(judge.catalog.hidden_bare_files()), depth=None)
        if ids := {memory_id for memory_id, namespace, _ in untied if self.access.may_write(namespace)}:
            from keepfs.memory import bare_files

            with suppress(KeepfsError), self.writing():  # a store that cannot be written is still read
                self.add(bare_files.ties(self, ids))

    def refresh(self) -> None:
        """Look at every file for edits by hand. A write itself looks only at the folders, which is quicker."""
        self.read(lambda _: None)

    @property
    def searches_for_evidence(self) -> bool:
        """Whether evidence is looked for outside anchors. A home folder is not a project."""
        return self.config.get("gate.find_anchors") != "none" and self.store.code_root != os.path.expanduser("~")

    @property
    def is_person(self) -> bool:
        """Whether a person is asking, which is so when no agent was named."""
        return self.channel == "user"

    @property
    def agent_variable(self) -> str | None:
        """The environment variable which shows that the caller is an agent, whatever name it gave."""
        return machine.agent_variable()

    @property
    def may_approve(self) -> bool:
        """Whether the caller may release a held text. No name that it gives can make this true."""
        return self.is_person and not self.agent_variable

    def problems(self, catalog: Catalog, lane: Lane | None = None) -> list[Problem]:
        """The files that cannot be used, as far as this agent may know of them."""
        found = sorted([*catalog.unusable_files(), *(lane or self.main).index.unreachable().items()])
        return [Problem(path=self.store.shown(name), message=why) for name, why in found if self.may_see(name)]

    def check_change(self, record: Record) -> None:
        """Refuse unless this agent may supersede the memory, add an event to it, or purge it."""
        self.access.check_write(record.namespace)
        if record.namespace == names.BROADCASTS and record.author != self.agent and not self.is_person:
            raise RefusedError(f"Refused: {record.id} is a broadcast, which only its sender may change.", "policy")

    def check_unmarked(self, entry: Entry) -> None:
        """Refuse an agent that would retire or replace a constraint which is there to stop it."""
        if entry.asks_first and not self.may_approve:
            raise RefusedError(f"Refused: a person marked {entry.id} as asking first, so only a person may change it.")

    def check_place(self, namespace: str, *, has_anchors: bool = False) -> None:
        """Refuse a memory whose place does not exist here, or cannot hold it."""
        place, store = names.place_of(namespace), self.store
        if store.absence and place != "personal" and not (place == "local" and store.is_in_git):
            choices = "local or personal" if store.is_in_git else "personal"
            if self.is_person:
                raise NotFoundError(f"{store.absence} Until then, only a {choices} memory can be kept here.")
            raise NotFoundError(  # an agent that is told to run `init` does, in a tree that its user wanted left alone
                f"There is no store here, so only a {choices} memory can be kept. Whether to make one with "
                "`keepfs init`, or to name one with --root, is for the user to decide."
            )
        if place == "personal" and has_anchors:
            raise InvalidInputError("A personal memory is for every project, so it has no anchors. Make it local.")

    def check_has_store(self, scope: Scope) -> None:
        """Refuse to vouch for a whole project where it has no store, as an empty backup or a passed check would."""
        if self.store.absence and not scope.namespaces:
            raise NotFoundError(self.store.absence)

    def check_mode(self, mode: str) -> None:
        """Refuse a mode of recall that is not offered here. Only a server has any."""

    def check_has_code(self) -> None:
        if not self.has_code:
            raise InvalidInputError("The server has no code to anchor to. Leave the anchors out, or use a checkout.")

    def check_spelling(self, judge: Judge, namespace: str, checked: dict[str, str] | None = None) -> None:
        """Refuse `stores/Crm` beside `stores/crm`: on macOS and Windows they are one folder, so each would read both.

        `checked` remembers the spellings of a batch whose folders do not exist yet.
        """
        checked = {} if checked is None else checked
        space = names.space_of(namespace)
        if names.with_mark(space) != space:  # `folder_of` keeps users apart
            if names.is_within(space, names.USERS):
                return
            space = "/".join(space.split("/")[:2])
        folder = f"{MEMORY}/{space}"
        if space == names.SHARED or checked.get(folder.lower()) == folder:
            return
        if folder not in (judge.catalog.folders_like(folder) or [checked.get(folder.lower(), folder)]):
            raise InvalidInputError(
                f"{space} differs only in letter case from a name that is in use. Spell it the same, or choose another."
            )
        checked[folder.lower()] = folder

    def folder_of(self, namespace: str) -> str:
        """The folder under `memory/` and `events/` for a namespace's new files. Call it while `writing`.

        `Ann` and `ann` are two users, and would be one folder on macOS and Windows. So a user's folder ends in a
        checksum of the id, unless it is there already or no other id could be taken for it.
        """
        before, user, _ = names.around_user(namespace)
        if not user:
            return namespace
        plain, alike = self._spellings(before + user)
        if plain[0] in alike:
            return namespace
        is_taken = not set(alike) <= set(plain) or os.path.lexists(self.store.path(plain[0]))
        return names.with_mark(namespace) if is_taken or users.may_be_folded(user) else namespace

    def folders_of(self, namespace: str) -> list[str]:
        """Each folder under `memory/` and `events/` that may hold a namespace's files."""
        before, user, _ = names.around_user(namespace)
        if not user:
            return [namespace]
        # Where case is ignored, the plain name may lead to another user's folder. The index has the true spelling.
        plain, alike = self._spellings(before + user)
        own = [] if set(plain).isdisjoint(alike) else [namespace]
        return [*own, *({names.with_mark(namespace)} - {namespace})]

    def _spellings(self, space: str) -> tuple[list[str], list[str]]:
        """A space's two folders, and the folders that exist and differ from those at most in letter case."""
        own = [f"{top}/{space}" for top in (MEMORY, EVENTS)]
        return own, self.read(lambda judge: [f for name in own for f in judge.catalog.folders_like(name)], depth=None)

    def may_see(self, name: str) -> bool:
        """Whether a file or folder of the store is one that this agent may know of."""
        top, _, rest = name.partition("/")[2].removeprefix(f"{names.DERIVED}/").partition("/")
        if not (name.startswith((MEMORY, EVENTS)) and rest):
            return True
        namespace = f"{top.lower()}/{rest}" if top.lower() in names.TOPS else f"{names.SHARED}/{top}/{rest}"
        return self.access.may_read(names.without_mark(namespace))

    def _report(self, problems: list[Problem]) -> None:
        new = [problem for problem in problems if problem not in self._warned]
        self._warned = set(problems)
        for problem in new[:_MOST_WARNINGS]:
            self.warn(f"Skipped {problem}")
        if len(new) > _MOST_WARNINGS:
            self.warn(f"Skipped {len(new) - _MOST_WARNINGS} more files. `keepfs doctor` names them all.")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the store's lock, so that no other writer runs between a check and the write that depends on it."""
        if not self._is_name_screened:  # the agent's name goes into every event and audit line
            from keepfs.gate.screen import screen

            screen({"author": self.agent}, "allow")
            self._is_name_screened = True
        with self.main.lock, self.store.lock(), ExitStack() as locks:
            if self._locks is None:
                self._locks = locks
                locks.callback(setattr, self, "_locks", None)
            yield
        if self._has_arrivals:
            self._finish_purges()

    def lock_personal(self, files: Iterable[str]) -> bool:
        """If any of these is personal, hold that store's lock until `writing` ends. True if it was not held before.

        It is taken only when needed, and always second, so that projects wait for each other only over these files.
        """
        if not (self.store.personal_root and any(map(routes.is_personal, files))) or self.personal.is_locked:
            return False
        assert self._locks is not None
        self._locks.enter_context(self.personal.lock())
        return True

    def add(self, contents: Mapping[str, tuple[bytes, Record | Event]]) -> None:
        from keepfs.memory import bare_files

        if hidden := bare_files.hidden_by(content for _, content in contents.values()):
            contents = {**bare_files.ties(self, hidden), **contents}
        if contents:
            self.lock_personal(contents)
            self.main.index.write(contents)

    def audit(self, namespace: str, lines: Sequence[Mapping[str, Any]], *, only_copy: bool = False) -> None:
        """Add lines to the audit trail, while `writing`. A failure only warns, unless it is the `only_copy`."""
        try:
            signed = [{"agent": self.agent, **line} for line in lines]
            if names.is_personal(namespace):
                self.lock_personal([f"{MEMORY}/{namespace}"])
                has_text = any("text" in line for line in lines)
                self.personal.trail.append(signed, self.now(), private=has_text, sync=only_copy)
            else:
                self._trail.append(signed, self.now(), private=names.is_local(namespace), sync=only_copy)
        except StorageError as error:
            if only_copy:
                raise
            self.warn(f"The audit trail lacks this change. {error}")

    def close(self) -> None:
        self._resources.release(self)


class Part:
    """`Memory`, or a group of its methods such as `memory.notes`."""

    _serves_one_user = False
    """Whether its methods reach nothing but through `Access`. Any other part is closed to a `for_user` handle."""

    def __init__(self, runtime: Runtime) -> None:
        self.__runtime = runtime

    @property
    def _unchecked(self) -> Runtime:
        runtime = self.__runtime
        if runtime.user and not self._serves_one_user:
            raise runtime.access.beyond_user(f"use the store's {type(self).__name__.lower()}")
        return runtime

    @property
    def _runtime(self) -> Runtime:
        """The runtime, with its settings and policy reloaded. That is also where a newer format is refused."""
        self._unchecked.reload()
        return self._unchecked


def has_secret(line: str) -> bool:
    from keepfs.gate.secrets import find_secrets

    return bool(find_secrets(line))
