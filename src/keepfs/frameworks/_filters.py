"""LangGraph's conditions on values and on namespaces."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from keepfs.errors import InvalidInputError

_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def has_fields(value: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    return all(_meets(value.get(name), condition) for name, condition in wanted.items())


def _meets(value: Any, condition: Any) -> bool:
    if isinstance(condition, dict):
        if any(str(name).startswith("$") for name in condition):
            return all(_compares(value, name, operand) for name, operand in condition.items())
        return isinstance(value, dict) and has_fields(value, condition)
    if isinstance(condition, (list, tuple)):
        return isinstance(value, list) and len(value) == len(condition) and all(map(_meets, value, condition))
    return bool(value == condition)


def _compares(value: Any, name: str, operand: Any) -> bool:
    if name in _EQUALITIES:
        return bool(_EQUALITIES[name](value, operand))
    if name not in _ORDERINGS:
        raise InvalidInputError(f"Unsupported operator: {name}. Use one of: {', '.join(_EQUALITIES | _ORDERINGS)}.")
    try:
        return bool(_ORDERINGS[name](float(value), float(operand)))
    except (TypeError, ValueError, OverflowError):
        # One item that lacks the field must not fail the search for all the others.
        return isinstance(value, str) and isinstance(operand, str) and bool(_ORDERINGS[name](value, operand))


def has_labels(namespace: Sequence[str], end: str, pattern: Sequence[str]) -> bool:
    """Whether the namespace has this `prefix` or `suffix`, in which `*` is any label."""
    if end not in ("prefix", "suffix"):
        raise InvalidInputError(f"Unsupported match type: {end}. Use prefix or suffix.")
    if len(pattern) > len(namespace):
        return False
    labels = namespace if end == "prefix" else namespace[len(namespace) - len(pattern) :]
    return all(wanted in ("*", label) for wanted, label in zip(pattern, labels, strict=False))
