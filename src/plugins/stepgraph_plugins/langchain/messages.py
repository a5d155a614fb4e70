"""What ``stepgraph.graph.message`` does with LangChain's messages."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from operator import is_
from typing import Any
from uuid import uuid4

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    BaseMessageChunk,
    RemoveMessage,
    convert_to_messages,
    convert_to_openai_messages,
    message_chunk_to_message,
)

from stepgraph.graph.message import REMOVE_ALL_MESSAGES

__all__ = ["AnyMessage", "identified", "in_openai_format", "merge"]


NewId = Callable[[object], str]
"""Makes an id, given what the message is like."""


def identified(message: Any, new_id: NewId = lambda likeness: str(uuid4())) -> Any:
    """A message with an id. One that lacks it gets it in place, so that every holder sees the same id."""
    if not isinstance(message, BaseMessage):
        [message] = convert_to_messages([message])
    if message.id is None:
        message.id = new_id(_likeness(message))
    return message


def _likeness(message: Any) -> list[Any]:
    """What tells messages apart. It has nothing that LangChain fills in, which another version might do otherwise."""
    fields = vars(message)
    made = message.tool_calls if isinstance(message, AIMessage) else ()
    calls = [[call.get(key) for key in ("id", "name", "args")] for call in made]
    return [message.type, message.name, message.content, fields.get("tool_call_id"), calls]


@lru_cache(maxsize=256)
def _is_whole(kind: type) -> bool:
    return issubclass(kind, BaseMessage) and not issubclass(kind, BaseMessageChunk)


def _as_messages(value: Any, new_id: NewId) -> list[Any]:
    """Whole messages with ids, from one or from a list. A tuple is one message: ``(role, content)``."""
    items = value if isinstance(value, list) else [value]
    whole = set(filter(_is_whole, set(map(type, items))))  # isinstance is slow on pydantic classes
    return [
        item if type(item) in whole and item.id is not None else message_chunk_to_message(identified(item, new_id))
        for item in items
    ]


def _appended(left: list[Any], right: Any, new_id: NewId) -> list[Any] | None:
    """The result in the usual case, where all that is new goes at the end. An old message is only asked for its id."""
    if not left and isinstance(right, list) and len(right) > 1:  # a subgraph takes over a conversation
        return right[:] if _can_append(right, []) else None
    if not _are_ready(left):
        return None
    if isinstance(right, list) and len(right) >= len(left) and all(map(is_, left, right)):  # or gives it back
        right = right[len(left) :]
    new = _as_messages(right, new_id)
    return left + new if _can_append(new, left) else None


def _can_append(new: list[Any], old: list[Any]) -> bool:
    """Whether the new messages are ready, and every message has an id that no new one shares."""
    if not _are_ready(new):
        return False
    ids = {None, *[message.id for message in new]}  # on pydantic's classes, attrgetter is slower
    return len(ids) > len(new) and ids.isdisjoint([message.id for message in old])


def _are_ready(messages: list[Any]) -> bool:
    return all(map(_is_ready, set(map(type, messages))))


@lru_cache(maxsize=256)
def _is_ready(kind: type) -> bool:
    return _is_whole(kind) and not issubclass(kind, RemoveMessage)


def merge(left: Any, right: Any, new_id: NewId) -> list[Any]:
    """The rule of ``add_messages``."""
    if type(left) is list and (merged := _appended(left, right, new_id)) is not None:
        return merged
    merged = _as_messages(left, new_id)
    places = {message.id: place for place, message in enumerate(merged)}
    removed: set[str | None] = set()
    cleared: set[str] = set()
    for message in _as_messages(right, new_id):
        if not isinstance(message, RemoveMessage):
            removed.discard(message.id)
            place = places.setdefault(message.id, len(merged))
            merged[place : place + 1] = [message]
        elif message.id == REMOVE_ALL_MESSAGES:
            cleared.update(places)
            merged, places = [], {}
        elif message.id in places or message.id in cleared:
            removed.add(message.id)
        else:
            raise ValueError(f"RemoveMessage names the id {message.id!r}, which no message in the list has.")
    return [message for message in merged if message.id not in removed] if removed else merged


def in_openai_format(messages: list[Any]) -> list[Any]:
    """The messages with OpenAI's content blocks. They keep their ids, so they can still be edited."""
    result = []
    for message in messages:
        # Tool results inside a message become messages of their own, and only the first can have the id.
        for place, part in enumerate(convert_to_messages(convert_to_openai_messages([message]))):
            part.id = f"{message.id}-{place}" if place else message.id
            result.append(part)
    return result
