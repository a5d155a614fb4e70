"""What nodes and callers say to the engine."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from stepgraph._types.ids import digest
from stepgraph._types.policies import Timeout, TimeoutPolicy

N = TypeVar("N", bound=Hashable)
V = TypeVar("V")
LAST_TIME = 253_402_128_000
"""In seconds since 1970. A datetime can hold it in any zone."""


@dataclass(init=False, repr=False, slots=True, unsafe_hash=True)
class Send:
    """Run ``node`` in the next step with ``arg`` as its input, instead of the state."""

    node: str
    arg: Any
    timeout: TimeoutPolicy | None
    """In place of the node's own."""

    def __init__(self, /, node: str, arg: Any, *, timeout: Timeout = None) -> None:
        self.node = node
        self.arg = arg
        self.timeout = None if timeout is None else TimeoutPolicy.coerce(timeout)

    def __repr__(self) -> str:
        timeout = f", timeout={self.timeout!r}" if self.timeout else ""
        return f"Send(node={self.node!r}, arg={self.arg!r}{timeout})"


@dataclass(frozen=True, kw_only=True, repr=False)
class Command(Generic[N]):
    """Update the state, choose nodes to run next, or answer an interrupt.

    ``goto`` adds to a node's edges. ``graph=Command.PARENT`` addresses the enclosing graph.
    """

    graph: str | None = None
    """None for the node's own graph, or ``Command.PARENT``."""
    update: Any | None = None
    """Changes to the state, as a node would return them."""
    resume: dict[str, Any] | Any | None = None
    """The answer to the open question, or a dict of answers by the ids of their questions."""
    goto: Send | Sequence[Send | N] | N = ()
    """The nodes or Sends to run next."""

    PARENT: ClassVar[Literal["__parent__"]] = "__parent__"

    def __repr__(self) -> str:
        given = ((field.name, getattr(self, field.name), field.default) for field in fields(self))
        return f"Command({', '.join(f'{name}={value!r}' for name, value, unset in given if value is not unset)})"


@dataclass(slots=True)
class Overwrite:
    """Replace the value of a reducer field. The step's other writes to it are discarded."""

    value: Any
    type: Literal["__overwrite__"] = "__overwrite__"


@dataclass(init=False)
class Interrupt(Generic[V]):
    """A question that paused a run. Answer it with ``Command(resume={id: answer})``."""

    value: V
    """What was given to ``interrupt``."""
    id: str
    response_schema: dict[str, Any] | None
    """The JSON schema of an answer, if the question has one."""

    def __init__(self, value: V, id: str = "placeholder-id", *, response_schema: dict[str, Any] | None = None) -> None:
        self.value, self.id, self.response_schema = value, id, response_schema

    @property
    def expires_at(self) -> datetime | None:
        """When ``recover`` will answer it with its default, if it was asked with ``expires``."""
        deadline = deadline_of(self)
        return deadline and datetime.fromtimestamp(deadline.when, UTC)

    @classmethod
    def from_ns(cls, value: V, ns: str, *, response_schema: dict[str, Any] | None = None) -> Interrupt[V]:
        """An interrupt whose id depends only on ``ns``."""
        return cls(value, digest(ns), response_schema=response_schema)


class Deadline(NamedTuple):
    """When a question expires, in seconds since 1970, and what its answer is then."""

    when: float
    default: Any = None


def set_deadline(question: Interrupt[Any], deadline: Deadline) -> None:
    """The deadline goes with the question through every graph around it."""
    vars(question)["_deadline"] = deadline


def deadline_of(question: Interrupt[Any]) -> Deadline | None:
    """What ``set_deadline`` has given it."""
    return vars(question).get("_deadline")


def stand_behind(question: Interrupt[Any]) -> None:
    """Have a bare answer pass this question over. The mark goes with it through every graph around it."""
    vars(question)["_behind"] = True


def stands_behind(question: Interrupt[Any]) -> bool:
    """Whether ``stand_behind`` has marked it."""
    return "_behind" in vars(question)
