"""The arguments of a tool that the graph fills in and the model never sees."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from types import UnionType
from typing import Annotated, Any, Generic, Union, get_args, get_origin

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg
from langchain_core.tools.base import _DirectlyInjectedToolArg, get_all_basemodel_annotations
from pydantic_core import core_schema
from typing_extensions import TypeVar

from stepgraph.runtime import ExecutionInfo, ServerInfo
from stepgraph.store.base import BaseStore
from stepgraph_plugins.langchain.inputs import value_in
from stepgraph_plugins.langchain.parameters import parameters_of
from stepgraph_plugins.langchain.streams import ToolStream, handler_in

Context = TypeVar("Context", default=None)
State = TypeVar("State", default=dict[str, Any])
_ABSENT = object()


class InjectedState(InjectedToolArg):
    """``Annotated[T, InjectedState]`` gives a tool the state, and ``InjectedState("key")`` one key of it."""

    def __init__(self, field: str | None = None) -> None:
        self.field = field


class InjectedStore(InjectedToolArg):
    """``Annotated[BaseStore, InjectedStore()]`` gives a tool the graph's store."""


@dataclass
class ToolRuntime(_DirectlyInjectedToolArg, Generic[Context, State]):
    """A tool's parameter of this type gets the call's surroundings."""

    state: State
    context: Context
    config: RunnableConfig
    stream_writer: Callable[[Any], None]
    tool_call_id: str | None
    store: BaseStore | None
    tools: list[BaseTool] = field(default_factory=list)
    execution_info: ExecutionInfo | None = None
    server_info: ServerInfo | None = None

    def emit_output_delta(self, delta: Any) -> None:
        """Send partial output to the ``tools`` stream, if anybody reads it."""
        if stream := handler_in(self.config, ToolStream):
            stream.send_delta(self.tool_call_id, delta)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        # LangChain validates and dumps every argument, which here would walk the whole state for nothing.
        return core_schema.any_schema(serialization=core_schema.plain_serializer_function_ser_schema(lambda _: None))


def _namesake(kind: type, name: str) -> bool:
    """Whether a class is, or extends, LangGraph's marker of that name, which is what ``langchain.tools`` exports."""
    return any(base.__name__ == name and base.__module__.startswith("langgraph.") for base in kind.__mro__)


def _markers(hint: Any) -> Iterator[Any]:
    """The injection markers in a hint, as instances of ours, and the class of a runtime."""
    origin = get_origin(hint)
    kind = (origin or hint) if isinstance(origin or hint, type) else type(hint)
    if origin in (Annotated, Union, UnionType):
        for part in get_args(hint):
            yield from _markers(part)
    elif issubclass(kind, ToolRuntime):
        yield ToolRuntime
    elif _namesake(kind, "ToolRuntime"):
        yield kind
    elif issubclass(kind, InjectedState) or _namesake(kind, "InjectedState"):
        yield InjectedState(getattr(hint, "field", None))
    elif issubclass(kind, InjectedStore) or _namesake(kind, "InjectedStore"):
        yield InjectedStore()
    elif issubclass(kind, InjectedToolArg):
        yield InjectedToolArg()


def _runtime_as(kind: Any, runtime: ToolRuntime[Any, Any]) -> Any:
    """The runtime as an instance of the class that a tool asks for, since LangChain validates every argument."""
    if kind is ToolRuntime:
        return runtime
    made = kind(**{one.name: getattr(runtime, one.name) for one in fields(kind) if hasattr(runtime, one.name)})
    made.emit_output_delta = runtime.emit_output_delta
    return made


class Injection:
    """Which of one tool's arguments are injected, and with what."""

    def __init__(self, tool: BaseTool, messages_key: str) -> None:
        self.tool, self._messages_key = tool, messages_key
        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
        parameters = parameters_of(function)
        hints = {} if isinstance(tool.args_schema, dict) else get_all_basemodel_annotations(tool.get_input_schema())
        found = [*hints.items(), *((name, parameter.annotation) for name, parameter in parameters.items())]
        self.markers = {name: marker for name, hint in found for marker in _markers(hint)}
        untyped = "runtime" in parameters and parameters["runtime"].annotation in (inspect.Parameter.empty, Any)
        if untyped or type(self.markers.get("runtime")) is InjectedToolArg:  # the second is how MCP tools ask
            self.markers["runtime"] = ToolRuntime
        self._optional = {name for name, parameter in parameters.items() if parameter.default is not parameter.empty}

    def from_model(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that the model may choose. It cannot forge an injected one by naming it."""
        return {name: value for name, value in args.items() if name not in self.markers}

    def values(self, state: Any, runtime: ToolRuntime[Any, Any]) -> dict[str, Any]:
        """The injected arguments of one call."""
        values: dict[str, Any] = {}
        for name, marker in self.markers.items():
            if isinstance(marker, type):
                values[name] = _runtime_as(marker, runtime)
            elif isinstance(marker, InjectedStore):
                if runtime.store is None:
                    raise ValueError(f"The tool {self.tool.name!r} asks for a store. Use compile(store=...).")
                values[name] = runtime.store
            elif isinstance(marker, InjectedState) and (value := self._from_state(name, marker, state)) is not _ABSENT:
                values[name] = value
        return values

    def _from_state(self, name: str, marker: InjectedState, state: Any) -> Any:
        keyed = {self._messages_key: state} if isinstance(state, list) else state
        if marker.field is None:
            return keyed
        value = value_in(keyed, marker.field, _ABSENT)
        if value is _ABSENT and name not in self._optional:
            raise KeyError(
                f"The tool {self.tool.name!r} asks for the state key {marker.field!r}, which has no value. "
                f"Write that key first, or give the parameter {name!r} a default."
            )
        return value
