"""What ``stepgraph.graph.message`` does with LangChain's messages."""

from __future__ import annotations

from typing import Any
from uuid import uuid4

from langchain_core.messages import (
    AnyMessage,
    BaseMessage,
    BaseMessageChunk,
    RemoveMessage,
    convert_to_messages,
    convert_to_openai_messages,
    message_chunk_to_message,
)

from stepgraph.graph.message import REMOVE_ALL_MESSAGES

__all__ = ["AnyMessage", "as_messages", "identified", "in_openai_format", "merge"]


def identified(message: Any) -> Any:
    """A message with an id. One that lacks it gets it in place, so that every holder sees the same id."""
    if not isinstance(message, BaseMessage):
        [message] = convert_to_messages([message])
    if message.id is None:
        message.id = str(uuid4())
    return message


def as_messages(value: Any) -> list[Any]:
    """Whole messages with ids, from one or from a list. A tuple is one message: ``(role, content)``."""
    items = value if isinstance(value, list) else [value]
    # A whole conversation passes through here at each write, and isinstance is slow on pydantic classes.
    whole = {
        kind
        for kind in set(map(type, items))
        if issubclass(kind, BaseMessage) and not issubclass(kind, BaseMessageChunk)
    }
    return [
        item if type(item) in whole and item.id is not None else message_chunk_to_message(identified(item))
        for item in items
    ]


def merge(left: Any, right: Any) -> list[Any]:
    """The rule of ``add_messages``."""
    merged = as_messages(left)
    places = {message.id: place for place, message in enumerate(merged)}
    removed: set[str | None] = set()
    cleared: set[str] = set()
    for message in as_messages(right):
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
