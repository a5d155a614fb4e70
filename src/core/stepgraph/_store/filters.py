"""The ``filter`` of a search, compiled to a test of one value."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

Test = Callable[[Any], bool]


def _ordered(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], bool]:
    """Compares numbers, even ones written as text, then anything else that has an order, such as dates."""

    def holds(value: Any, bound: Any) -> bool:
        if isinstance(value, str) or isinstance(bound, str):
            try:
                return bool(compare(float(value), float(bound)))
            except (TypeError, ValueError, OverflowError):
                pass
        try:
            return bool(compare(value, bound))
        except TypeError:  # the field is missing, or holds something else in this item
            return False

    return holds


_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "$eq": operator.eq,
    "$ne": operator.ne,
    "$gt": _ordered(operator.gt),
    "$gte": _ordered(operator.ge),
    "$lt": _ordered(operator.lt),
    "$lte": _ordered(operator.le),
}


def _field(value: Mapping[str, Any], name: Any) -> Any:
    """The field of that name. Failing that, the dots in the name lead into nested dicts."""
    if name in value or not isinstance(name, str):
        return value.get(name)
    found: Any = value
    for step in name.split("."):
        found = found.get(step) if isinstance(found, Mapping) else None
    return found


def compile_filter(filter: Mapping[str, Any] | None) -> Callable[[Any], bool]:
    """A function that says whether an item's value passes a search's ``filter``. Unknown operators raise at once."""
    return _has_fields(filter or {})


def _has_fields(wanted: Mapping[str, Any]) -> Test:
    """Passes a dict whose fields fit those wanted. It may have others, and a missing one counts as None."""
    tests = {name: _fits(part) for name, part in wanted.items()}
    return lambda value: isinstance(value, Mapping) and all(test(_field(value, name)) for name, test in tests.items())


def _fits(wanted: Any) -> Test:
    if isinstance(wanted, (list, tuple)):
        tests = [_fits(part) for part in wanted]
        return lambda value: (
            isinstance(value, (list, tuple))
            and len(value) == len(tests)
            and all(test(part) for test, part in zip(tests, value, strict=True))
        )
    if not isinstance(wanted, Mapping):
        return lambda value: bool(value == wanted)
    if not any(str(name).startswith("$") for name in wanted):
        return _has_fields(wanted)
    for name in wanted:
        if name not in _OPERATORS:
            raise ValueError(f"{name!r} is not a filter operator. The operators are {', '.join(_OPERATORS)}.")
    return lambda value: all(_OPERATORS[name](value, operand) for name, operand in wanted.items())
