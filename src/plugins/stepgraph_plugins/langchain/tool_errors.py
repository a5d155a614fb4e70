"""Which failures of a tool go back to the model, and in what words."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import ToolException
from pydantic import ValidationError

from stepgraph.errors import GraphBubbleUp, StorageError
from stepgraph_plugins.langchain.parameters import Undefined, parameters_of

Handling = bool | str | Callable[..., str] | type[Exception] | tuple[type[Exception], ...]


class ToolInvocationError(ToolException):
    """The model called a tool with arguments that do not fit it."""

    def __init__(
        self,
        tool_name: str,
        source: ValidationError,
        tool_kwargs: dict[str, Any],
        filtered_errors: Sequence[Any] | None = None,
    ) -> None:
        self.tool_name, self.source, self.tool_kwargs = tool_name, source, tool_kwargs
        self.filtered_errors = filtered_errors
        errors = source.errors() if filtered_errors is None else filtered_errors
        faults = "".join(f"\n- {'.'.join(map(str, error['loc'])) or 'arguments'}: {error['msg']}" for error in errors)
        self.message = f"Error: the arguments {tool_kwargs} do not fit the tool {tool_name!r}.{faults}"
        super().__init__(self.message)


def report_bad_arguments(error: ToolInvocationError) -> str:
    """The default handling: the model hears of its own mistakes, and other failures stop the run."""
    return error.message


def failed(call: ToolCall, text: str) -> ToolMessage:
    """The answer to a call that did not succeed."""
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")


def _are_exceptions(kinds: Sequence[Any]) -> bool:
    return all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds)


def _caught_by(handler: Callable[..., str]) -> tuple[type[Exception], ...]:
    """The exceptions that a handler's first parameter is annotated with."""
    hint: Any = next((parameter.annotation for parameter in parameters_of(handler).values()), Any)
    hint = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    if hint in (Any, inspect.Parameter.empty, BaseException):
        return (Exception,)
    kinds = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    if missing := [kind.__name__ for kind in kinds if isinstance(kind, type) and issubclass(kind, Undefined)]:
        raise ValueError(
            f"The handle_tool_errors function is to catch {missing[0]}, which its module does not define. "
            "Import that name at the top of the module, and not only under TYPE_CHECKING."
        )
    if not _are_exceptions(kinds):
        raise ValueError(f"A handle_tool_errors function takes an exception class, or a union of them, not {hint!r}.")
    return kinds


def _describe(error: Exception) -> str:
    return error.message if isinstance(error, ToolInvocationError) else f"Error: {error!r}"


class ErrorPolicy:
    """One value of ``handle_tool_errors``."""

    def __init__(self, handling: Any) -> None:
        self._describe: Callable[[Any], str] = _describe
        self._caught: tuple[type[Exception], ...] = (Exception,) if handling else ()
        kinds = handling if isinstance(handling, tuple) else (handling,)
        if _are_exceptions(kinds):
            self._caught = kinds
        elif isinstance(handling, str):
            self._describe = lambda _: handling
        elif callable(handling) and not isinstance(handling, type):
            self._describe, self._caught = handling, _caught_by(handling)
        elif handling not in (True, False, None):
            raise ValueError(
                "handle_tool_errors takes True, False, a text, a function, an exception class or a tuple of them, "
                f"not {handling!r:.80}."
            )

    def answer(self, call: ToolCall, error: Exception) -> ToolMessage:
        """The message for the model, or else the error raised again."""
        # A pause, a hand-off and a subgraph's failing checkpointer are the engine's business.
        if isinstance(error, (GraphBubbleUp, StorageError)) or not isinstance(error, self._caught):
            raise error
        return failed(call, self._describe(error))
