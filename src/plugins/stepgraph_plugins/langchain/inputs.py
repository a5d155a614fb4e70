"""Finds messages and tool calls in a state, which may be a dict, an object or a list."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

from langchain_core.messages import ToolCall
from pydantic import BaseModel

_WITH_STATE = "tool_call_with_context"
_REMAINING = "remaining_steps"


def value_in(state: Any, key: str, default: Any = None) -> Any:
    """One key of a state."""
    return state.get(key, default) if isinstance(state, Mapping) else getattr(state, key, default)


def with_value(state: Any, key: str, value: Any) -> Any:
    """A copy of a state with one key changed."""
    if isinstance(state, Mapping):
        return {**state, key: value}
    if isinstance(state, BaseModel):
        return state.model_copy(update={key: value})
    state = copy(state)
    object.__setattr__(state, key, value)  # a dataclass may be frozen
    return state


def conversation(state: Any, key: str) -> Sequence[Any]:
    """A state's messages, of which there must be some."""
    messages = state if isinstance(state, list) else value_in(state, key)
    if not messages:
        raise ValueError(f"The state has no messages under {key!r}. If they have another key, give messages_key.")
    return messages


def are_calls(value: Any) -> bool:
    """Whether this is a list of bare tool calls."""
    return (
        isinstance(value, list) and bool(value) and isinstance(value[-1], dict) and value[-1].get("type") == "tool_call"
    )


def is_sent_call(value: Any) -> bool:
    """Whether this is one tool call with the state that it was made in."""
    return isinstance(value, Mapping) and value.get("__type") == _WITH_STATE


def sent_calls(calls: Sequence[ToolCall], state: Any) -> list[dict[str, Any]]:
    """For each call, the argument of a ``Send`` to a ``ToolNode``, which reads the state for itself.

    Sends are stored, so one that held the state would make a thread grow with the square of its
    conversation, and would store untracked keys. Only ``remaining_steps`` will have changed by then.
    """
    remaining = value_in(state, _REMAINING)
    return [{"__type": _WITH_STATE, "tool_call": call, _REMAINING: remaining} for call in calls]


def completed(sent: Any, read_state: Callable[[], Any]) -> Any:
    """A ``Send``'s argument with the state put back, if ``sent_calls`` left it out."""
    if not is_sent_call(sent) or "state" in sent:
        return sent
    state = read_state()
    if (remaining := sent.get(_REMAINING)) is not None:
        state = with_value(state, _REMAINING, remaining)
    return {"__type": _WITH_STATE, "tool_call": sent["tool_call"], "state": state}
