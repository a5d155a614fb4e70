"""Gives keys and nodes their new names, wherever a stored checkpoint has the old ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import attrs

from stepgraph._names import BRANCH, JOIN, PRIVATE, WRITTEN
from stepgraph._storage.encoded_state import EncodedState
from stepgraph._storage.formats.records import CheckpointRecord, Route, StoredWrite, TaskRecord
from stepgraph._storage.values.codec import ValueCodec
from stepgraph._types.commands import Command, Send
from stepgraph._types.migrations import Migration
from stepgraph.constants import START, TASKS

V = TypeVar("V")


class Renaming:
    """One migration's names. A key keeps its old name in a state that has values under both, so neither is lost."""

    def __init__(self, migration: Migration, codec: ValueCodec, state: EncodedState) -> None:
        self._nodes, self._codec, keys = migration.nodes, codec, migration.keys
        taken = state.values.keys() - keys.keys()
        self._keys = {old: new for old, new in keys.items() if not (old in state.values and new in taken)}
        self._classes = {old: f"{new.__module__}.{new.__qualname__}" for old, new in migration.classes.items()}

    def node(self, name: str) -> str:
        """A node's new name."""
        return self._nodes.get(name, name)

    def channel(self, name: str) -> str | None:
        """A channel's new name, or None if it is dropped."""
        if name.startswith(BRANCH):
            return BRANCH + self.node(name.removeprefix(BRANCH))
        if name.startswith(JOIN):
            sources, _, target = name.removeprefix(JOIN).rpartition(":")
            return f"{JOIN}{'+'.join(sorted(map(self.node, sources.split('+'))))}:{self.node(target)}"
        return self._keys.get(name, name)

    def _channels(self, names: Sequence[str]) -> list[str]:
        return [new for new in map(self.channel, names) if new is not None]

    def _by_channel(self, given: Mapping[str, V]) -> dict[str, V]:
        names = sorted(given, key=lambda name: self.channel(name) != name)  # a renamed one wins
        return {new: given[name] for name in names if (new := self.channel(name)) is not None}

    def _routes(self, routes: list[Route]) -> list[Route]:
        return [[router, [*map(self.node, nodes)], [*map(self.node, sent)]] for router, nodes, sent in routes]

    def checkpoint(self, record: CheckpointRecord) -> CheckpointRecord:
        """The record, whose tasks keep their ids."""
        former = {**{name: name for name in self._nodes}, **record.aliases}
        names = sorted(former, key=self._nodes.__contains__)
        return attrs.evolve(
            record,
            ran=[
                [one.which, self.node(one.name), self._channels(one.wrote), self._routes(one.routes)]
                for one in record.tasks()
            ],
            changed=self._by_channel(record.changed),
            updated=self._channels(record.updated),
            next=[*map(self.node, record.next)],
            aliases={self.node(name): former[name] for name in names},
        )

    def state(self, state: EncodedState) -> EncodedState:
        """The state at a checkpoint."""
        nodes = sorted(state.seen, key=self._nodes.__contains__)
        return attrs.evolve(
            state,
            values=self._by_channel({name: self._data(name, data) for name, data in state.values.items()}),
            versions=self._by_channel(state.versions),
            seen={self.node(node): self._by_channel(state.seen[node]) for node in nodes},
            kinds=self._by_channel({name: self._classes.get(kind, kind) for name, kind in state.kinds.items()}),
        )

    def task(self, task: TaskRecord) -> TaskRecord:
        """The record of a node's task."""
        writes = task.writes and self.writes(task.writes)
        return attrs.evolve(task, name=self.node(task.name), writes=writes, routes=self._routes(task.routes))

    def writes(self, writes: list[StoredWrite]) -> list[StoredWrite]:
        """Those of a task or of a ``Command``."""
        return [[new, self._data(name, data)] for name, data in writes if (new := self.channel(name)) is not None]

    def _data(self, channel: str, data: bytes) -> bytes:
        """A snapshot or a write. Only the engine's own channels hold names."""
        inside = {START: self._input, TASKS: self._targets, PRIVATE: self._private, WRITTEN: self._input}
        rename = self._sources if channel.startswith(JOIN) else inside.get(channel)
        if rename is None or not isinstance(data, bytes) or not (self._keys or self._nodes):
            return data
        return self._codec.encode(rename(self._codec.decode(data, repr(channel))), repr(channel))

    def _input(self, given: Any) -> Any:
        if isinstance(given, Command):
            return replace(given, update=self._input(given.update), goto=self._targets(given.goto))
        if type(given) is dict:
            return {new: item for key, item in given.items() if (new := self._keys.get(key, key)) is not None}
        if type(given) is list and all(type(one) is tuple and len(one) == 2 and type(one[0]) is str for one in given):
            return [pair for key, item in given for pair in self._input({key: item}).items()]
        return given

    def _targets(self, given: Any) -> Any:
        if isinstance(given, Send):
            return Send(self.node(given.node), self._input(given.arg), timeout=given.timeout)
        if isinstance(given, (list, tuple)):
            return [self._targets(one) for one in given]
        return self.node(given) if isinstance(given, str) else given

    def _private(self, by_node: Any) -> Any:
        return {self.node(node): value for node, value in by_node.items()} if type(by_node) is dict else by_node

    def _sources(self, held: Any) -> Any:
        """A join holds the names of its sources, in containers of its own choosing."""
        if type(held) in (list, tuple, set, frozenset):
            return type(held)(map(self._sources, held))
        if type(held) is dict:
            return {self._sources(key): self._sources(item) for key, item in held.items()}
        return self.node(held) if type(held) is str else held
