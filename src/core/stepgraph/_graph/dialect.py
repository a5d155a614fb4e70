"""How a ``StateGraph`` reads its input and shapes its output: by its schemas."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from stepgraph._complaints import suggest
from stepgraph._graph.schemas import Schema, as_update
from stepgraph._graph.writers import StateWriter, go_to
from stepgraph._kernel.state import Write
from stepgraph._program.dialect import Dialect
from stepgraph._program.drafts import Draft, complain
from stepgraph._types.commands import Command
from stepgraph.constants import START
from stepgraph.errors import InvalidUpdateError


class StateDialect(Dialect):
    """``main`` are the input, output and state schemas, and ``schemas`` all that the graph has."""

    has_plain_writers = True

    def __init__(
        self, channels: Mapping[str, Any], writer: StateWriter, main: Iterable[Schema], schemas: Iterable[Schema]
    ) -> None:
        self.input, self.output, self.state = main
        outputs = self.output.keys if self.output.whole else [key for key in self.output.fields if key in writer.keys]
        super().__init__(channels, START, outputs)
        self._writer, self._hints = writer, [schema.hint for schema in schemas]
        self._input_keys = frozenset(self.input.fields) & writer.keys

    def accept(self, value: Any, *, nested: bool, strict: bool) -> list[Write]:
        """Only the keys of the input schema go further, so nothing else is ever stored."""
        if self.input.whole:
            return [(START, value)]
        if isinstance(value, Mapping):
            value = self.input.by_field_name(value)
        if type(value) is dict and self._input_keys.issuperset(value):
            return [(START, value)]
        given = value if isinstance(value, Mapping) else as_update(value)
        if given is None:
            raise InvalidUpdateError(
                f"Expected a dict as the input, but got {type(value).__name__} {value!r:.60}. "
                f"Its keys are: {', '.join(sorted(self._input_keys))}."
            )
        for key in () if nested else given:
            if key not in self.channels and key not in self._writer.ignored:
                complain(f"The input has {key!r}, which is not a state key. {suggest(key, self._input_keys)}", strict)
        return [(START, {key: item for key, item in given.items() if key in self._input_keys})]

    def obey(self, draft: Draft, command: Command[Any]) -> None:
        self._writer.obey(draft, command)

    def go_to(self, draft: Draft, targets: Sequence[Any]) -> None:
        go_to(draft, targets, None)

    def typed(self, values: Any, schema: Literal["output", "state"]) -> Any:
        chosen = self.output if schema == "output" else self.state
        if chosen.mapper and isinstance(values, dict):
            with suppress(TypeError, ValueError):  # early in a run, a required field may have no value yet
                return chosen.mapper({key: value for key, value in values.items() if key in chosen.fields})
        return values

    def schemas(self) -> list[Any]:
        return self._hints

    def as_input(self, described: dict[str, Any]) -> dict[str, Any]:
        return self.input.as_input(described, self.channels)

    def hint(self, side: Literal["input", "output"]) -> Any:
        return (self.input if side == "input" else self.output).hint
