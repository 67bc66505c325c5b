"""mem0's filters: whose memories one is about, and which of those pass it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from keepfs.errors import InvalidInputError
from keepfs.model import limits, users
from keepfs.model.fields import line
from keepfs.model.mem0 import ENTITIES
from keepfs.model.times import parse_time

ANY = "*"

Test = Callable[[Any], bool]

_TIMES = {"created_at": "created_at", "timestamp": "created_at", "updated_at": "updated_at"}
_ORDERS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_OPERATORS = ("eq", "ne", "in", "nin", "contains", "icontains", *_ORDERS)
_MOST_PARTS = 1000


class Filter(NamedTuple):
    passes: Test
    """Takes a memory as mem0 shows it."""
    named: frozenset[tuple[str, str]] = frozenset()
    """Each entity that it asks for, with its id or ANY."""
    needs_user: bool = False
    """Whether only a memory with a user can pass."""
    is_narrow: bool = False
    """Whether only the memories of entities whose ids it spells out can pass."""


def parsed(given: object) -> Filter:
    _check_size(given)
    return _parsed(given)


def entity_id(name: str, value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, (str, int)) or not str(value).strip():
        raise InvalidInputError(f"{name} must be a text that is not empty. A missing id never means everyone.")
    return users.checked(str(value)) if name == "user_id" else line(name, str(value))


def to_time(name: str, value: Any, *, end_of_day: bool = False) -> datetime:
    """A Unix time, a date, or a time in RFC 3339. With no zone, it is in UTC."""
    if isinstance(value, (int, float)):
        try:
            return datetime.fromtimestamp(value, UTC)
        except (OverflowError, ValueError, OSError):
            raise InvalidInputError(f"{name} is out of range. Give seconds since 1970, not milliseconds.") from None
    return parse_time(name, value, end_of_day=end_of_day)


def _check_size(given: object) -> None:
    level, parts = [given], 0
    for _ in range(2 * limits.NESTING):
        nested = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, (dict, list)))
        level = [child for children in nested for child in children]
        parts += len(level)
    if level or parts > _MOST_PARTS:
        raise InvalidInputError(f"filters may have {_MOST_PARTS:,} parts, {2 * limits.NESTING} deep. Simplify them.")


def _parsed(given: object) -> Filter:
    if not isinstance(given, dict):
        raise InvalidInputError('A filter must be an object, such as {"user_id": "ann"}.')
    return _all_of([_part(str(name), value) for name, value in given.items()])


def _part(name: str, value: Any) -> Filter:
    if name in ("AND", "OR", "NOT"):
        parts = [_parsed(each) for each in (value if isinstance(value, list) else [value])]
        if name == "NOT":
            return Filter(lambda memory: not any(part.passes(memory) for part in parts))
        return _all_of(parts) if name == "AND" else _any_of(parts)
    if name in ENTITIES:
        return _of_entity(name, value)
    if name in _TIMES:
        return _of_time(name, value)
    if name == "metadata" and isinstance(value, dict):
        return _all_of([_of_metadata(key, wanted) for key, wanted in value.items()])
    if name.startswith("metadata."):
        return _of_metadata(name.removeprefix("metadata."), value)
    if name == "keywords":
        return _of_field("memory", _test(name, value if isinstance(value, dict) else {"icontains": value}))
    if name == "memory_ids":
        return _of_field("id", _test(name, value))
    raise InvalidInputError(
        f"keepfs does not support the filter {name[:40]!r}. It has {', '.join((*ENTITIES, *_TIMES))}, keywords, "
        'memory_ids, and your own fields as in {"metadata": {"topic": "food"}}.'
    )


def _all_of(parts: list[Filter]) -> Filter:
    return _joined(parts, passes=all, holds=any)


def _any_of(parts: list[Filter]) -> Filter:
    return _joined(parts, passes=any, holds=all)


def _joined(parts: list[Filter], *, passes: Callable[[Iterable[bool]], bool], holds: Callable[..., bool]) -> Filter:
    return Filter(
        lambda memory: passes(part.passes(memory) for part in parts),
        named=frozenset(each for part in parts for each in part.named),
        needs_user=bool(parts) and holds(part.needs_user for part in parts),
        is_narrow=bool(parts) and holds(part.is_narrow for part in parts),
    )


def _of_field(field: str, test: Test) -> Filter:
    return Filter(lambda memory: test(memory[field]))


def _of_metadata(key: str, wanted: object) -> Filter:
    test = _test("metadata", wanted)
    return Filter(lambda memory: test(memory["metadata"].get(key)))


def _of_entity(name: str, wanted: Any) -> Filter:
    if wanted == ANY:
        return _of_field(name, _test(name, ANY))._replace(named=frozenset([(name, ANY)]), needs_user=name == "user_id")
    if wanted is None and name != "user_id":
        return _of_field(name, lambda value: value is None)
    terms: dict[str, Any] = {
        how: [entity_id(name, each) for each in value] if isinstance(value, list) else entity_id(name, value)
        for how, value in _terms(name, wanted).items()
    }
    test = _of_field(name, _test(name, terms))
    ids = terms.get("in", [terms["eq"]] if "eq" in terms else None)
    if ids is None:
        return test
    if ANY in ids:
        raise InvalidInputError(f'The wildcard stands alone, as in {{"{name}": "*"}}.')
    return test._replace(named=frozenset((name, id) for id in ids), needs_user=name == "user_id", is_narrow=True)


def _of_time(name: str, wanted: object) -> Filter:
    terms = _terms(name, wanted)
    if "eq" in terms:  # a date means all of that day
        terms = {"gte": terms["eq"], "lte": terms["eq"]} | {how: terms[how] for how in terms.keys() - {"eq"}}
    if others := terms.keys() - _ORDERS.keys():
        raise InvalidInputError(f"keepfs does not support {min(others)} on {name}. Use {', '.join(_ORDERS)}.")
    bounds = [(_ORDERS[how], to_time(name, value, end_of_day=how in ("gt", "lte"))) for how, value in terms.items()]
    return _of_field(_TIMES[name], lambda value: all(holds(value, bound) for holds, bound in bounds))


def _terms(name: str, wanted: object) -> Mapping[str, Any]:
    terms = wanted if isinstance(wanted, dict) else {"in" if isinstance(wanted, list) else "eq": wanted}
    if (unknown := terms.keys() - set(_OPERATORS)) or not terms:
        shown = min(map(str, unknown), default="")[:40]
        raise InvalidInputError(f"keepfs does not support the operator {shown!r} on {name}: {', '.join(_OPERATORS)}.")
    return terms


def _test(name: str, wanted: object) -> Test:
    if wanted == ANY:
        return lambda value: value is not None
    terms = _terms(name, wanted)
    if any(not isinstance(terms.get(how, []), list) for how in ("in", "nin")):
        raise InvalidInputError(f"The operators in and nin take a list, on {name} too.")
    return lambda value: all(_holds(how, value, operand) for how, operand in terms.items())


def _holds(how: str, value: Any, operand: Any) -> bool:
    """A list holds what it contains. Values of different types are never equal, nor in order."""
    if how in ("ne", "nin"):
        return not _holds("eq" if how == "ne" else "in", value, operand)
    if how == "in":
        return value == operand or any(_holds("eq", value, each) for each in operand)
    if isinstance(value, list) and not isinstance(operand, list):
        return any(_holds(how, each, operand) for each in value)
    if how == "eq":
        return value == operand and isinstance(value, bool) == isinstance(operand, bool)
    are_texts = isinstance(value, str) and isinstance(operand, str)
    if how in _ORDERS:
        return (are_texts or {type(value), type(operand)} <= {int, float}) and _ORDERS[how](value, operand)
    return are_texts and (operand in value if how == "contains" else operand.casefold() in value.casefold())
