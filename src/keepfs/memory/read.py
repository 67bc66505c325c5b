"""Read memories: one by its id, a list by filters, the hits for a query, or a briefing."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from keepfs.errors import ConflictError, InvalidInputError, NotFoundError, StorageError
from keepfs.memory import whereabouts
from keepfs.memory.precedence import Precedence
from keepfs.memory.runtime import Runtime
from keepfs.model import limits, names, users
from keepfs.model.fields import line, one_of
from keepfs.model.filters import Filters, Scope
from keepfs.model.patience import ENDLESS, USUAL
from keepfs.model.record import Record
from keepfs.model.results import Briefing, Entry, Hit, View
from keepfs.model.times import to_micros
from keepfs.recall.weights import Weights
from keepfs.status.judge import Judge
from keepfs.store.config import MODES
from keepfs.store.conflicts import SETTLE_TWINS, is_conflict_copy
from keepfs.store.store import MEMORY

if TYPE_CHECKING:
    from keepfs.memory.models import ConfiguredModels
    from keepfs.model.reports import Page
    from keepfs.recall.briefing import BriefingRequest
    from keepfs.recall.search import Request

_SHORTEST_PREFIX = 4
_MOST_PACKED = 500
_LONGEST_ECHOED_QUERY = 60


def resolve(judge: Judge, scope: Scope, wanted: str) -> Entry:
    """The memory with this id, this start of an id, or this path."""
    wanted = line("id", wanted).strip("[]")
    catalog = judge.catalog
    docs = catalog.in_scope(scope, catalog.with_id(wanted))
    if not docs and "/" in (path := wanted.replace("\\", "/")):
        docs = catalog.in_scope(scope, catalog.with_file(catalog.store.name_of(path)))
    if not docs and len(wanted) >= _SHORTEST_PREFIX:
        docs = catalog.in_scope(scope, catalog.with_id_starting(wanted.lower()))
    entries = sorted(judge.entries(docs).values(), key=lambda entry: (is_conflict_copy(entry.path), entry.path))
    if not entries:
        fix = "`keepfs list --all` shows the ids" if judge.advises else "Check its id, and whose it is"
        error = NotFoundError(f"There is no memory {wanted[:80]!r}. {fix}.")
        error.wanted = wanted
        raise error
    if len({entry.id for entry in entries}) > 1:
        raise InvalidInputError(
            f"{wanted!r} starts several ids: {', '.join(e.id for e in entries[:5])}. Give more of it."
        )
    return entries[0]


def resolve_one_file(judge: Judge, scope: Scope, wanted: str) -> Entry:
    """As `resolve`, but refuses an id that two different texts have. A change goes by id, and would hit both.

    The copy that sync keeps of a memory that was edited two ways is that same memory, and is meant to be hit too.
    """
    entry = resolve(judge, scope, wanted)
    twins = judge.catalog.records(judge.catalog.in_scope(scope, judge.catalog.with_id(entry.id))).values()
    texts = {twin.path: twin.text for twin in twins if not is_conflict_copy(twin.path)}
    if len(set(texts.values())) > 1:
        paths = sorted(texts)
        raise ConflictError(f"{' and '.join(paths)} have the same id. {SETTLE_TWINS} Then retry.")
    return entry


def readable(judge: Judge, scope: Scope, records: Iterable[Record]) -> list[Entry]:
    """The entries of those records that are in scope, in their order."""
    docs = judge.catalog.of_records(records)
    in_scope = judge.catalog.in_scope(scope, docs)
    return list(judge.entries(doc for doc in docs if doc in in_scope).values())


def show(runtime: Runtime, wanted: str) -> Entry:
    return runtime.read(lambda judge: resolve(judge, runtime.scope, wanted), used=lambda entry: [entry.path])


def chain(runtime: Runtime, wanted: str) -> list[Entry]:
    def family(judge: Judge) -> list[Entry]:
        return readable(judge, runtime.scope, judge.lineage.chain(resolve(judge, runtime.scope, wanted)))

    return runtime.read(family, used=lambda entries: [entry.path for entry in entries])


def listing(runtime: Runtime, scope: Scope, view: View, limit: int | None, offset: int) -> list[Entry]:
    """The memories in a scope and a view, newest first."""

    def select(judge: Judge) -> list[Entry]:
        docs = judge.select(scope, "newest", view)
        return list(judge.entries(islice(docs, offset, None if limit is None else offset + limit)).values())

    return runtime.read(select, used=lambda entries: [entry.path for entry in entries])


def page(runtime: Runtime, scope: Scope, view: View, limit: int, cursor: str | None) -> Page:
    """A part of `listing`. The cursor is a place in the order and not a count, so no write makes it skip or repeat."""
    from keepfs.model.cursors import from_cursor, to_cursor
    from keepfs.model.reports import Page

    after = None if cursor is None else from_cursor(cursor, int, int, str)
    found = listing(runtime, scope.replace(after=after), view, limit + 1, 0)
    if len(found) <= limit:
        return Page(memories=tuple(found), next=None)
    last, beyond = found[limit - 1 :]
    place = to_micros(last.created), last.position or 0, last.id
    # Two edits of one memory share a place, so they go on one page.
    return Page(memories=tuple(found if beyond.id == last.id else found[:limit]), next=to_cursor(*place))


def checked_query(query: object) -> str:
    if not isinstance(query, str):
        raise InvalidInputError(f"The query must be text, not {type(query).__name__}.")
    limits.check_size("The query", query, limits.QUERY_BYTES, "Shorten it to what matters.")
    return query.encode(errors="replace").decode().strip()


def checked_mode(runtime: Runtime, mode: str | None) -> str:
    mode = one_of("mode", runtime.config.get("recall.mode") if mode is None else mode, MODES)
    runtime.check_mode(mode)
    return mode


def _models(runtime: Runtime, names_mode: bool) -> ConfiguredModels:
    """The models for one recall. A caller who names a mode waits for all that it needs, unless in a hurry."""
    models = runtime.models
    models.patience = ENDLESS if names_mode and runtime.patience is USUAL else runtime.patience
    return models


def recall(
    runtime: Runtime, asked: Request, budget: int | None, weights: Weights, here: str | None, *, names_mode: bool
) -> list[Hit]:
    from keepfs.recall.pairing import paired_hits
    from keepfs.recall.search import Search

    models = partial(_models, runtime, names_mode)

    def search(judge: Judge) -> list[Hit]:
        request = asked.replace(scope=whereabouts.at_work(runtime, judge.catalog, asked.scope, here, asked.text))
        in_order = Precedence(judge, request.scope).in_order if request.view == "live" and not request.as_of else list

        def hits_of(search: Search) -> list[Hit]:
            return paired_hits(in_order(search.hits()), judge.at(asked.as_of) if asked.as_of else judge, request.scope)

        if budget is None:
            return hits_of(Search(request, judge, weights, models))
        from keepfs.recall.budget import SMALLEST_QUOTE_TOKENS, pack

        # Some hits will not fit, so more are fetched than the budget could hold.
        enough = min(budget // SMALLEST_QUOTE_TOKENS, 3 * request.k, _MOST_PACKED) + limits.DEFAULT_HITS
        wide = Search(request.replace(k=enough), judge, weights, models)
        return pack(hits_of(wide), budget, wide.excerpter, most=request.k)

    lane = runtime.main if asked.mode == "lexical" else runtime.slow
    hits = runtime.read(search, used=lambda hits: [hit.path for hit in hits], lane=lane)
    runtime.leave_no_backlog()
    return hits


def context(
    runtime: Runtime, query: str, scope: Scope, filters: Filters, *, task_type: str, budget: int | None,
    section: str | None, offset: int, mode: str, names_mode: bool, weights: Weights,
    folder: str | os.PathLike[str] | None, commands: bool | None,
) -> Briefing:  # fmt: skip
    from keepfs.recall.briefing import SECTIONS, Briefer, BriefingRequest
    from keepfs.recall.search import Search
    from keepfs.recall.tasks import TASKS
    from keepfs.store.core import briefing_text

    task_type = one_of("task_type", task_type, tuple(TASKS))
    if offset and not section:
        raise InvalidInputError("An offset pages through one section. Name the section too.").about(
            "offset", called="An offset"
        )
    commands = not (scope.user or runtime.user) if commands is None else commands
    try:
        core = briefing_text(runtime.store)
    except StorageError as error:
        runtime.warn(f"Skipped {error}")
        core = "(core.md cannot be read, and was left out: `keepfs doctor` says why.)" if commands else ""
    here = whereabouts.folder_from_root(runtime, "." if folder is None else folder)
    user = users.user_in(runtime.user or "")
    request = BriefingRequest(
        project=runtime.project,
        core=core,
        query=query,
        task_type=task_type,
        budget=budget,
        section=one_of("section", section, SECTIONS) if section else None,
        offset=offset,
        scope=scope,
        commands=commands,
        flags=_flags(
            query, task_type, {**filters, "folder": (folder and here) or None, **({"user": user} if user else {})}
        ),
    )
    is_whole = not section and not any(filters.values())
    request = _about_the_work(runtime, request, here, has_handover=is_whole and runtime.audience.takes_handover)
    if request.handovers and runtime.store.is_empty_stand_in():
        from keepfs.recall.briefing import only_handover

        return only_handover(request)

    def brief(judge: Judge) -> tuple[Briefing, list[str]]:
        judge.advises = request.commands
        urgent = [] if section else urgent_messages(runtime, judge)

        def search(asked: Request) -> Search:
            return Search(asked.replace(mode=mode), judge, weights, partial(_models, runtime, names_mode))

        near = request.replace(scope=whereabouts.at_work(runtime, judge.catalog, scope, here, query))
        runtime.note_briefing(near.scope)
        briefer = Briefer(near, judge, urgent, search, Precedence(judge, near.scope).winner_over)
        return briefer.brief(), briefer.paths

    lane = runtime.slow if query and mode != "lexical" else runtime.main
    briefing = runtime.read(brief, used=lambda result: result[1], lane=lane)[0]
    runtime.leave_no_backlog()
    return briefing


def _about_the_work(runtime: Runtime, request: BriefingRequest, here: str, *, has_handover: bool) -> BriefingRequest:
    """Add the hand-overs, and what they, the branch and the folder suggest that the task is."""
    from keepfs.memory import handovers
    from keepfs.recall.handover import chosen

    audience = runtime.audience
    branch, found = handovers.to_tell(runtime) if has_handover or audience.is_unasked else (None, ())
    told = tuple(handovers.screened(runtime, each) for each in chosen(found)) if has_handover else ()
    request = request.replace(audience=audience, handovers=told, tip=branch.tip if branch else "")
    folders, words = [here], []
    if branch and audience.is_unasked:
        work = [each for each in found if each.session == audience.session][:1] or told[:1]
        folders += (posixpath.dirname(file) for each in work for file in each.files[:5])
        # A branch such as `main` says nothing of the task, and one that does has several words.
        topic = [branch.name] if " " not in branch.name and any(map(branch.name.__contains__, "-_/")) else []
        words = [*topic, here, *(task for each in work for task in each.tasks[-1:])]
    near = tuple(f"{folder}/" for folder in dict.fromkeys(folders) if folder)
    return request.replace(near=near, guess=" ".join(filter(None, words)))


def urgent_messages(runtime: Runtime, judge: Judge) -> list[Entry]:
    """This agent's unread urgent messages."""
    if not judge.catalog.folders_under(f"{MEMORY}/{names.MESSAGES}"):  # most stores have none, and skip the import
        return []
    from keepfs.memory.messages import urgent

    return urgent(runtime, judge)


def _flags(query: str, task_type: str, filters: Mapping[str, object]) -> str:
    """The options and query that repeat a request on the command line, each after a space."""
    from shlex import quote

    options = [f"--task-type {task_type}"] if task_type != "general" else []
    for name, given in filters.items():
        if isinstance(given, bool):
            options += [f"--{name.replace('_', '-')}"] if given else []
            continue
        if isinstance(given, Mapping):
            listed = {field: each if isinstance(each, (list, tuple)) else [each] for field, each in given.items()}
            name, given = "field", [f"{field}={value}" for field, each in listed.items() for value in each]
        values = given if isinstance(given, (list, tuple)) else [given]
        options += [f"--{name}={quote(str(value))}" for value in values if value is not None]
    if query:
        # The command goes into a prompt, so a query that is long or could break out of it is not echoed.
        is_tame = len(query) <= _LONGEST_ECHOED_QUERY and query.isprintable() and "`" not in query and query[0] != "-"
        options.append(quote(query) if is_tame else "SAME_QUERY")
    return "".join(f" {option}" for option in options)
