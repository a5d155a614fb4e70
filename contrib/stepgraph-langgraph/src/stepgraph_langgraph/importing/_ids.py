"""How LangGraph names tasks and questions. Its storage has only these digests, so they are worked out again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, permutations, product
from typing import NamedTuple
from uuid import UUID, uuid5

from xxhash import xxh3_128_hexdigest

_PULL, _PUSH = "__pregel_pull", "__pregel_push"
BRANCH, JOIN = "branch:to:", "join:"
_MOST_SPELLINGS = 5040
OUTSIDE = str(UUID(int=0))
"""The task id of what a ``Command`` given as input has written."""


class Unordered(str):
    """The name of a join that nothing has written to, so that the storage does not show the order of its sources."""


def join_parts(name: str) -> tuple[list[str], str]:
    """The sources of the join with that channel, and the node that it leads to."""
    sources, _, node = name.removeprefix(JOIN).rpartition(":")
    return sources.split("+"), node


def _spellings(trigger: str) -> list[str]:
    if not isinstance(trigger, Unordered):
        return [trigger]
    sources, node = join_parts(trigger)
    return [f"{JOIN}{'+'.join(order)}:{node}" for order in islice(permutations(sources), _MOST_SPELLINGS)]


def channel_here(name: str) -> str:
    """stepgraph's name for a channel. It sorts the sources of a join, where LangGraph keeps them as they were given."""
    if not name.startswith(JOIN):
        return name
    sources, node = join_parts(name)
    return f"{JOIN}{'+'.join(sorted(set(sources)))}:{node}"


class Spot(NamedTuple):
    """Where a task or a call stands in its step."""

    name: str
    id: str
    ns: str
    """That of the first subgraph that it calls, and what its questions' ids derive from."""
    path: str


class StepIds:
    """The ids in the step that starts from one checkpoint."""

    def __init__(self, checkpoint_id: str, ns: str, step: int) -> None:
        self._checkpoint, self._ns, self._step = UUID(checkpoint_id), ns, step

    def _spot(self, outer_ns: str, name: str, how: str, path: str) -> Spot:
        where = f"{outer_ns}|{name}" if outer_ns else name
        hashed = xxh3_128_hexdigest(self._checkpoint.bytes + f"{where}{self._step}{name}{how}".encode())
        identity = f"{hashed[:8]}-{hashed[8:12]}-{hashed[12:16]}-{hashed[16:20]}-{hashed[20:]}"
        return Spot(name, identity, f"{where}:{identity}", path)

    def node(self, name: str, triggers: Sequence[str]) -> Iterator[Spot]:
        """A node that one of its triggers has woken, for each order that its joins' sources may have been given in."""
        for spelled in islice(product(*map(_spellings, triggers)), _MOST_SPELLINGS):
            yield self._spot(self._ns, name, _PULL + "".join(sorted(spelled)), f"~{_PULL}, {name}")

    def send(self, name: str, place: int) -> Spot:
        """The Send at that place in the queue."""
        return self._spot(self._ns, name, f"{_PUSH}{place}", f"~{_PUSH}, {place:010}, {0:010}")

    def call(self, caller: Spot, name: str, number: int) -> Spot:
        """A call of a ``@task`` function."""
        path = f"~{_PUSH}, {caller.path}, {number:010}, {1:010}"
        return self._spot(caller.ns, name, f"{_PUSH}{caller.path}{number}", path)

    def handlers(self, failed: Spot) -> list[Spot]:
        """The error handler of a task, if it is the node's own and if it is the default one."""
        names = (f"__error_handler__{failed.name}", "__default_error_handler__")
        how, path = f"{_PUSH}node_error_handler{failed.id}", f"{failed.path}, node_error_handler, {0:010}"
        return [self._spot(failed.ns, name, how, path) for name in names]

    @property
    def next_input(self) -> str:
        """Where the next run's input to a ``DeltaChannel`` is stored, just before that run's first checkpoint."""
        return str(uuid5(self._checkpoint, "__input__"))


def question_id(ns: str, number: int) -> str:
    """The id of the question that a task asks once it has had that many answers."""
    return xxh3_128_hexdigest((f"{ns}|{number}" if number else ns).encode())


def without_ids(ns: str) -> str:
    """The namespace of a subgraph with ``checkpointer=True``, given that of the task that calls it."""
    return "|".join(part.partition(":")[0] for part in ns.split("|") if not part.isdigit())
