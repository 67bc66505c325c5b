"""Recall and briefings: check what was asked, choose the lane, and run the search."""

from __future__ import annotations

from keepfs.errors import InvalidInputError, StorageError
from keepfs.memory.runtime import Runtime
from keepfs.model import limits, names
from keepfs.model.fields import one_of
from keepfs.model.filters import Filters, Scope
from keepfs.model.results import Briefing, Entry, Hit
from keepfs.recall.search import Request, Search
from keepfs.recall.weights import Weights
from keepfs.status.judge import Judge
from keepfs.store.settings import MODES
from keepfs.store.store import MEMORY

DEFAULT_K = 10
_MOST_PACKED = 500
_LONGEST_ECHOED_QUERY = 60


def checked_query(query: object) -> str:
    if not isinstance(query, str):
        raise InvalidInputError(f"The query must be text, not {type(query).__name__}.")
    limits.check_size("The query", query, limits.QUERY_BYTES, "Shorten it to what matters.")
    return query.encode(errors="replace").decode().strip()


def checked_mode(runtime: Runtime, mode: str | None) -> str:
    return one_of("mode", runtime.config.get("recall.mode") if mode is None else mode, MODES)


def recall(runtime: Runtime, request: Request, budget: int | None, weights: Weights) -> list[Hit]:
    def search(judge: Judge) -> list[Hit]:
        if budget is None:
            return Search(request, judge, weights, lambda: runtime.models).hits()
        from keepfs.recall.budget import SMALLEST_QUOTE_TOKENS, pack

        enough = min(budget // SMALLEST_QUOTE_TOKENS, 3 * request.k, _MOST_PACKED) + DEFAULT_K
        wide = Search(request.replace(k=enough), judge, weights, lambda: runtime.models)
        return pack(wide.hits(), budget, wide.excerpter, most=request.k)

    lane = runtime.main if request.mode == "lexical" else runtime.slow
    return runtime.read(search, used=lambda hits: [hit.path for hit in hits], lane=lane)


def context(
    runtime: Runtime, query: str, scope: Scope, filters: Filters, *, task_type: str, budget: int | None,
    section: str | None, offset: int, mode: str, weights: Weights,
) -> Briefing:  # fmt: skip
    from keepfs.recall.briefing import SECTIONS, Briefer, Order
    from keepfs.recall.tasks import TASKS
    from keepfs.store.core import briefing_text

    task_type = one_of("task type", task_type, tuple(TASKS))
    if offset and not section:
        raise InvalidInputError("An offset pages through one section. Name the section too.")
    try:
        core = briefing_text(runtime.store)
    except StorageError as error:
        runtime.warn(f"Skipped {error}")
        core = "(core.md cannot be read, and was left out: `keepfs doctor` says why.)"
    order = Order(
        project=runtime.project,
        core=core,
        query=query,
        task_type=task_type,
        budget=budget,
        section=section and one_of("section", section, SECTIONS),
        offset=offset,
        scope=scope,
        flags=_flags(query, task_type, filters),
    )

    def brief(judge: Judge) -> tuple[Briefing, list[str]]:
        urgent = [] if section else urgent_messages(runtime, judge)
        briefer = Briefer(
            order, judge, urgent, lambda r: Search(r.replace(mode=mode), judge, weights, lambda: runtime.models)
        )
        return briefer.brief(), briefer.paths

    lane = runtime.slow if query and mode != "lexical" else runtime.main
    return runtime.read(brief, used=lambda result: result[1], lane=lane)[0]


def urgent_messages(runtime: Runtime, judge: Judge) -> list[Entry]:
    """Most stores have no messages, and so skip the import."""
    if not judge.catalog.folders_under(f"{MEMORY}/{names.MESSAGES}"):
        return []
    from keepfs.memory.messages import urgent

    return urgent(runtime, judge)


def _flags(query: str, task_type: str, filters: Filters) -> str:
    from shlex import quote

    options = [f"--task-type {task_type}"] if task_type != "general" else []
    for name, given in filters.items():
        values = given if isinstance(given, (list, tuple)) else [given]
        options += [f"--{name}={quote(str(value))}" for value in values if value is not None]
    if query:
        # The command goes into a prompt, so a query that is long or could break out of it is not echoed.
        is_tame = len(query) <= _LONGEST_ECHOED_QUERY and query.isprintable() and "`" not in query and query[0] != "-"
        options.append(quote(query) if is_tame else "SAME_QUERY")
    return "".join(f" {option}" for option in options)
