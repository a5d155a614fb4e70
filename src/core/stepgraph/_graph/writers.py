"""Turns what a ``StateGraph``'s nodes and routers return into writes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

from stepgraph._complaints import refuse_langgraphs, suggest
from stepgraph._graph.schemas import as_update
from stepgraph._kernel.state import Write
from stepgraph._names import BRANCH, INTERRUPT, PRIVATE, ROOT
from stepgraph._program.actions import Action
from stepgraph._program.drafts import Draft, complain
from stepgraph._program.handoffs import as_one
from stepgraph._program.readers import Reader
from stepgraph._types.commands import Command, Overwrite, Send
from stepgraph.constants import END, START
from stepgraph.errors import InvalidUpdateError, ParentCommand


def go_to(draft: Draft, targets: Sequence[Any], router: str | None) -> None:
    """Wake nodes and queue Sends, for a router or, with no ``router``, for the node's own goto."""
    nodes, sent = [], []
    for target in targets:
        if isinstance(target, Send):
            if draft.send_to(target):
                sent.append(target.node)
            continue
        if not isinstance(target, str) or target == START:
            refuse_langgraphs(target, f"A target chosen after {draft.label!r}")
            who = f"The router {router!r} on {draft.label!r} returned" if router else f"{draft.label!r} has goto"
            error = ValueError if router else InvalidUpdateError
            raise error(f"{who} {target!r:.80}. Give a node's name, END, a Send, or a list of them.")
        if type(target) is not str:
            target = str.__str__(target)  # the value of a string enum
        if target in draft.nodes:
            draft.writes.append((BRANCH + target, None))
        elif target != END:
            who = f"The router {router!r} on {draft.label!r} chose" if router else f"{draft.label!r} has goto"
            known = [END, *(name for name in draft.nodes if name != START)]
            complain(f"{who} {target!r}, which is not a node. {suggest(target, known)}", draft.strict)
        nodes.append(target)
    draft.routes.append([router, nodes, sent])


class StateWriter:
    """Writes a node's result: an update, a ``Command``, a ``Send``, a list of those, or None."""

    def __init__(self, keys: Collection[str], ignored: Collection[str]) -> None:
        self.keys = frozenset(keys)
        self._whole = self.keys == {ROOT}
        self._plain = frozenset(() if self._whole else keys)
        self.ignored = {*ignored, INTERRUPT}
        """Keys that are dropped in silence."""

    def write(self, draft: Draft, result: Any) -> None:
        """Add the writes for a result."""
        if type(result) is dict and self._plain.issuperset(result) and self._plain:
            draft.writes.extend(result.items())
        elif isinstance(result, Command):
            self.obey(draft, result)
        elif isinstance(result, Send):
            go_to(draft, [result], None)
        elif isinstance(result, (list, tuple)) and self._holds_orders(result):
            if all(isinstance(item, Send) for item in result):
                go_to(draft, result, None)
            elif handoffs := [item for item in result if isinstance(item, Command) and item.graph == Command.PARENT]:
                raise ParentCommand(as_one(handoffs))
            else:
                for item in result:
                    self.write(draft, item)
        else:
            self._update(draft, result)

    def _holds_orders(self, items: Sequence[Any]) -> bool:
        return any(isinstance(item, (Command, Send)) for item in items) or not (items or self._whole)

    def obey(self, draft: Draft, command: Command[Any]) -> None:
        """Write a command's update and its goto, or pass it to the graph around this one."""
        if command.graph == Command.PARENT:
            raise ParentCommand(command)
        if command.graph is not None:
            raise InvalidUpdateError(
                f"Command(graph={command.graph!r}) from {draft.label!r}: use Command.PARENT or None."
            )
        update = command.update
        if (
            isinstance(update, (list, tuple))
            and _are_pairs(update)
            and (not self._whole or (update and update[0][0] == ROOT))
        ):
            self._write(draft, update)
        else:
            self._update(draft, update)
        if isinstance(command.goto, (set, frozenset)):
            go_to(draft, sorted(command.goto, key=repr), None)
        elif command.goto:
            go_to(draft, command.goto if isinstance(command.goto, (list, tuple)) else [command.goto], None)

    def _update(self, draft: Draft, update: Any) -> None:
        if update is None:
            return
        if type(update) is not dict:
            for item in update if isinstance(update, (list, tuple)) else (update,):
                refuse_langgraphs(item, f"The result of {draft.label!r}")
        if self._whole and not inspect.iscoroutine(update):
            draft.writes.append((ROOT, update))
            return
        fields = update if isinstance(update, Mapping) else as_update(update)
        if fields is None:
            raise InvalidUpdateError(_wrong_type(draft.label, update))
        self._write(draft, fields.items())

    def _write(self, draft: Draft, pairs: Collection[Write]) -> None:
        for key, value in pairs:
            if key in self.keys:
                draft.writes.append((key, value))
            elif key == PRIVATE:
                draft.writes.append((PRIVATE, {draft.name: value}))
            elif key not in self.ignored and key not in draft.inner_keys:
                complain(
                    f"{draft.label!r} wrote {key!r}, which is not a state key. {suggest(key, self.keys)}", draft.strict
                )


def _are_pairs(items: Sequence[Any]) -> bool:
    return all(isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str) for item in items)


def _wrong_type(node: str, result: Any) -> str:
    remedy = "Return a dict of state keys, a Command, a Send, or None."
    if inspect.iscoroutine(result):
        result.close()
        remedy = "Await it in an `async def` node, and run the graph with ainvoke()."
    elif inspect.isgenerator(result) or inspect.isasyncgen(result):
        remedy = "Return a dict of state keys, and stream with get_stream_writer() instead of yield."
    elif isinstance(result, str):
        remedy += " To choose the next node, return Command(goto=...)."
    return f"Expected a dict from node {node!r}, but got {type(result).__name__} {result!r:.60}. {remedy}"


class EdgeWriter:
    """The writes that a node's plain edges and joins make, whatever it returns."""

    def __init__(self, writes: Sequence[Write]) -> None:
        self.writes = writes

    def write(self, draft: Draft, result: Any) -> None:
        """Add them."""
        draft.writes += self.writes


class DefaultsWriter:
    """Starts reducer fields from their declared defaults, where a thread's first input omits them."""

    def __init__(self, defaults: Mapping[str, Callable[[], Any]]) -> None:
        self._defaults = defaults

    def write(self, draft: Draft, result: Any) -> None:
        """Add the writes of those defaults."""
        state, given = draft.state, {name for name, _ in draft.writes}
        for name, make in self._defaults.items():
            if name not in given and name not in state.versions:
                default, current = make(), state.read((name,))
                empty = type(default) in (list, dict, set, tuple, str, int, float) and not default
                if not (empty and name in current and type(current[name]) is type(default) and not current[name]):
                    draft.writes.append((name, Overwrite(default)))


class Branch:
    """A conditional edge. ``ends`` maps what the router returns to nodes. Unless ``mapped``, it is only for show."""

    def __init__(
        self, name: str, action: Action, reader: Reader, ends: Mapping[Hashable, str] | None, *, mapped: bool
    ) -> None:
        self.name, self.action, self.reader, self.ends = name, action, reader, ends
        self._path_map = ends if mapped else None

    def follow(self, draft: Draft, choice: Any) -> None:
        """Add the writes for what the router returned."""
        targets = choice if isinstance(choice, (list, tuple)) else (choice,)
        if ends := self._path_map:
            targets = [target if isinstance(target, Send) else self._mapped(draft, ends, target) for target in targets]
        go_to(draft, targets, self.name)

    def _mapped(self, draft: Draft, ends: Mapping[Hashable, str], choice: Any) -> str:
        if type(choice) is not str:
            refuse_langgraphs(choice, f"A target chosen after {draft.label!r}")
        if isinstance(choice, Hashable) and choice in ends:
            return ends[choice]
        raise _UnmappedRouteError(
            f"The router {self.name!r} on {draft.label!r} returned {choice!r:.80}, which is not in its path map. "
            f"It may return: {', '.join(map(repr, ends))}."
        )


class _UnmappedRouteError(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would show it in quotes
