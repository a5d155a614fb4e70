"""Filters and namespaces as SQL. What the user gives is always a parameter, never part of the text.

A filter means here what ``stepgraph.store.base.compile_filter`` says that it means.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from stepgraph.store.base import MatchCondition
from stepgraph_postgres._store.tables import as_json, check_names, for_jsonb

_ORDERS = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
_NUMERAL = r"^\s*[+-]?([0-9]{1,200}([.][0-9]{0,200})?|[.][0-9]{1,200})([eE][+-]?[0-9]{1,3})?\s*$"


def all_of(conditions: Iterable[str]) -> str:
    return f"({' AND '.join(conditions) or 'true'})"


class Query:
    """Collects the parameters of one statement about ``stepgraph_store_items``."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}

    def bind(self, value: Any, kind: str) -> str:
        """The placeholder of a new parameter of that SQL type."""
        name = f"p{len(self.values)}"
        self.values[name] = value
        return f"%({name})s::{kind}"

    def below(self, prefix: Sequence[str]) -> str:
        """Items at or below a namespace, as a range that the index serves."""
        check_names(prefix)
        if not prefix:
            return "true"
        after = [*prefix[:-1], f"{prefix[-1]}\1"]
        return f"namespace >= {self.bind(list(prefix), 'text[]')} AND namespace < {self.bind(after, 'text[]')}"

    def meets(self, rule: MatchCondition) -> str:
        """Items whose namespace meets a listing's condition."""
        check_names(rule.path)
        is_prefix, length = rule.match_type == "prefix", len(rule.path)
        shift = "0" if is_prefix else f"cardinality(namespace) - {length}"
        named = ((at, label) for at, label in enumerate(rule.path, 1) if label != "*")
        return all_of(
            [
                self.below(list(takewhile("*".__ne__, rule.path)) if is_prefix else ()),
                f"cardinality(namespace) >= {length}",
                *(f"namespace[{shift} + {at}] = {self.bind(label, 'text')}" for at, label in named),
            ]
        )

    def passes(self, wanted: Mapping[str, Any] | None) -> str:
        """Items whose value passes a filter."""
        return self._has_fields("fields", json.loads(for_jsonb(as_json(wanted)))) if wanted else "true"

    def _has_fields(self, part: str, wanted: Mapping[str, Any]) -> str:
        tests = (self._fits(self._field(part, name), inner) for name, inner in wanted.items())
        return all_of([f"jsonb_typeof({part}) = 'object'", *tests])

    def _field(self, part: str, name: str) -> str:
        direct = f"({part} -> {self.bind(name, 'text')})"
        if "." not in name:
            return direct
        return f"coalesce({direct}, {' -> '.join([part, *(self.bind(step, 'text') for step in name.split('.'))])})"

    def _fits(self, part: str, wanted: Any) -> str:
        if isinstance(wanted, list):
            length = f"CASE WHEN jsonb_typeof({part}) = 'array' THEN jsonb_array_length({part}) END = {len(wanted)}"
            return all_of([length, *(self._fits(f"({part} -> {at})", inner) for at, inner in enumerate(wanted))])
        if not isinstance(wanted, dict):
            return self._compare(part, "$eq", wanted)
        if not any(name.startswith("$") for name in wanted):
            return self._has_fields(part, wanted)
        return all_of(self._compare(part, name, operand) for name, operand in wanted.items())

    def _compare(self, part: str, operator: str, operand: Any) -> str:
        if operator in _ORDERS:
            return self._ordered(part, _ORDERS[operator], operand)
        equals = [bool(operand), int(operand)] if operand in (0, 1) else [operand]  # in Python, True == 1
        choices = ", ".join(self.bind(as_json(one), "jsonb") for one in equals)
        return f"coalesce({part}, 'null') {'NOT ' * (operator == '$ne')}IN ({choices})"

    def _ordered(self, part: str, sign: str, bound: Any) -> str:
        """Numbers, even ones written as text, and then other text. NULL, which is false here, for anything else."""
        if isinstance(bound, list):
            raise ValueError(f"In PostgreSQL, a filter's bound is a number or text, not the list {bound!r:.60}.")
        text, ways = f"({part} #>> '{{}}')", []
        if isinstance(bound, int | float) or (isinstance(bound, str) and re.match(_NUMERAL, bound, re.ASCII)):
            number = (
                f"CASE jsonb_typeof({part}) WHEN 'number' THEN {text}::numeric"
                f" WHEN 'boolean' THEN {text}::boolean::int"
                f" WHEN 'string' THEN CASE WHEN {text} ~ {self.bind(_NUMERAL, 'text')} THEN {text}::numeric END END"
            )
            written = str(int(bound) if isinstance(bound, bool) else bound)
            ways.append(f"{number} {sign} {self.bind(written, 'numeric')}")
        if isinstance(bound, str):
            compared = f'{text} COLLATE "C" {sign} {self.bind(bound, "text")}'
            ways.append(f"CASE WHEN jsonb_typeof({part}) = 'string' THEN {compared} END")
        return f"coalesce({', '.join([*ways, 'false'])})"
