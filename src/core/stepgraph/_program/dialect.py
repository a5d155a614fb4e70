"""How a kind of graph reads its input and shapes its output."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from typing import Any, Literal, Self

from stepgraph._complaints import suggest
from stepgraph._kernel.state import GraphState, Write
from stepgraph._program.drafts import Draft, complain
from stepgraph._types.commands import Command

Keys = str | Sequence[str]


def listed(keys: Keys) -> list[str]:
    """One name or several, as a list."""
    return [keys] if isinstance(keys, str) else list(keys)


def check_channels(who: str, names: Sequence[str], channels: Collection[str]) -> None:
    """Raise for the first name that is no channel."""
    for name in names:
        if name not in channels:
            raise ValueError(f"{who} names the channel {name!r}, which does not exist. {suggest(name, channels)}")


class Dialect:
    """The ways of a hand-made ``Pregel`` graph. A ``StateGraph`` has a subclass."""

    report: Callable[[GraphState], Any] | None = None
    has_plain_writers = False
    """Whether turning a node's result into writes runs no code of users'."""

    def __init__(self, channels: Mapping[str, Any], inputs: Keys, outputs: Keys) -> None:
        self.channels, self.inputs, self.outputs = channels, inputs, outputs

    def accept(self, value: Any, *, nested: bool, strict: bool) -> list[Write]:
        """The writes that a run's input stands for."""
        if isinstance(self.inputs, str):
            return [(self.inputs, value)]
        if not isinstance(value, Mapping):
            raise TypeError(f"The input must be a dict with keys from {list(self.inputs)}, not {value!r:.80}.")
        for key in value:
            if key not in self.inputs:
                complain(f"The input key {key!r} is ignored. {suggest(key, self.inputs)}", strict)
        return [(key, item) for key, item in value.items() if key in self.inputs]

    def obey(self, draft: Draft, command: Command[Any]) -> None:
        """Add the writes that a ``Command`` given as input stands for."""
        update = dict(command.update or {})
        check_channels("The command", list(update), self.channels)
        draft.writes.extend(update.items())
        self.go_to(draft, command.goto if isinstance(command.goto, (list, tuple)) else [command.goto])

    def go_to(self, draft: Draft, targets: Sequence[Any]) -> None:
        """Add the writes that wake these nodes and Sends."""
        for target in targets:
            draft.send_to(target)

    def reporting(self, report: Callable[[GraphState], Any]) -> Self:
        """The same ways, except that a run that has finished returns this report of its state."""
        twin = copy(self)
        twin.report = report
        return twin

    def typed(self, values: Any, schema: Literal["output", "state"]) -> Any:
        """Values in the form that ``version="v2"`` gives them."""
        return values

    def schemas(self) -> list[Any]:
        """The type hints whose classes stored values may be rebuilt as."""
        return [getattr(spec, "typ", None) for spec in self.channels.values()]

    def as_input(self, described: dict[str, Any]) -> dict[str, Any]:
        """The JSON schema of the input's type, requiring only what a run does."""
        return described

    def hint(self, side: Literal["input", "output"]) -> Any:
        """The type of the graph's input or output."""
        keys, kind = (self.inputs, "UpdateType") if side == "input" else (self.outputs, "ValueType")
        types = {name: getattr(self.channels[name], kind, Any) for name in listed(keys)}
        return types[keys] if isinstance(keys, str) else types
