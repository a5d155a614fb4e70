"""Checks what tools return, and makes one node result out of it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import RemoveMessage, ToolCall, ToolMessage, convert_to_messages

from stepgraph.graph.message import REMOVE_ALL_MESSAGES
from stepgraph.types import Command, Send

Result = ToolMessage | Command[Any] | list[ToolMessage | Command[Any]]


def checked(result: Any, call: ToolCall, key: str | None) -> Result:
    """A tool's result, if it answers the call. ``key`` is where messages go; None if the state is their list."""
    if isinstance(result, ToolMessage):
        # LangChain takes a list of texts for content blocks, which model providers then refuse.
        if isinstance(result.content, list) and any(isinstance(block, str) for block in result.content):
            return result.model_copy(update={"content": json.dumps(result.content, ensure_ascii=False, default=str)})
        return result
    parts = result if isinstance(result, list) else [result]
    if not all(isinstance(part, (ToolMessage, Command)) for part in parts):
        if any(type(part).__module__ == "langgraph.types" for part in parts):
            raise TypeError(
                f"The tool {call['name']!r} gave LangGraph's Command, not stepgraph's. Change `from langgraph.types "
                "import Command` to `from stepgraph.types import Command`. If a library made it, call "
                "stepgraph.compat.install() before that is imported."
            )
        raise TypeError(f"The tool {call['name']!r} gave a {type(result).__name__}, not a ToolMessage or a Command.")
    written = [message for part in parts for message in _messages(part, call, key)]
    answers = sum(_answers(message, call) for message in written)
    if isinstance(result, list):
        fits = answers == 1
    else:
        clears = len(written) == 1 and isinstance(written[0], RemoveMessage) and written[0].id == REMOVE_ALL_MESSAGES
        fits = answers > 0 or clears or result.graph is not None or result.update is None
    if not fits:
        raise ValueError(
            f"The tool {call['name']!r} gave {answers} answers to the call {call['id']!r}, and a model needs one. "
            "Put ToolMessage(text, tool_call_id=runtime.tool_call_id) among the messages of its Command's update."
        )
    parts = [_signed(part, call, key) if isinstance(part, Command) else part for part in parts]
    return parts if isinstance(result, list) else parts[0]


def _answers(message: Any, call: ToolCall) -> bool:
    return isinstance(message, ToolMessage) and message.tool_call_id == call["id"]


def _messages(part: ToolMessage | Command[Any], call: ToolCall, key: str | None) -> Sequence[Any]:
    if isinstance(part, ToolMessage):
        return [part]
    update = part.update
    if isinstance(update, list if key else Mapping):
        needed = f"a dict with the key {key!r}" if key else "a list of messages"
        raise ValueError(f"The Command from the tool {call['name']!r} must update {needed}, like the node's input.")
    if key:
        update = update.get(key) if isinstance(update, Mapping) else getattr(update, key, None)
    return [] if update is None else convert_to_messages(update if isinstance(update, list) else [update])


def _signed(command: Command[Any], call: ToolCall, key: str | None) -> Command[Any]:
    """The command with the tool's name on its answer. The tool's own objects are left alone."""

    def sign(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(sign, value))
        return value.model_copy(update={"name": call["name"]}) if _answers(value, call) else value

    if key is None:
        return replace(command, update=sign(command.update))
    if isinstance(command.update, Mapping) and key in command.update:
        return replace(command, update={**command.update, key: sign(command.update[key])})
    return command


def _fans_out(part: Any) -> bool:
    return (
        isinstance(part, Command)
        and part.graph == Command.PARENT
        and isinstance(part.goto, list)
        and all(isinstance(target, Send) for target in part.goto)
        and isinstance(part.update, Mapping | None)
    )


def combined(results: Sequence[Result], key: str | None) -> Any:
    """One update if every result is a message, and otherwise a list of updates and Commands in call order."""
    parts = [part for result in results for part in (result if isinstance(result, list) else [result])]

    def update(messages: list[Any]) -> Any:
        return {key: messages} if key else messages

    if not any(isinstance(part, Command) for part in parts):
        return update(parts)
    orders = [part if isinstance(part, Command) else update([part]) for part in parts if not _fans_out(part)]
    # The first Command for the parent ends this graph, so parallel hand-offs must leave as one.
    handoffs: list[Any] = list(filter(_fans_out, parts))
    if handoffs:
        writes = [write for command in handoffs for write in (command.update or {}).items()]
        sends = [send for command in handoffs for send in command.goto]
        orders.append(Command(graph=Command.PARENT, update=writes or None, goto=sends))
    return orders
