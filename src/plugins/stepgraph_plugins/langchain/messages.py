"""What ``stepgraph.graph.message`` does with LangChain's messages."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from itertools import repeat
from operator import is_, itemgetter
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

from stepgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages

__all__ = ["AnyMessage", "as_messages", "identified", "in_openai_format", "merge"]

_id_in = itemgetter("id")


def identified(message: Any) -> Any:
    """A message with an id. One that lacks it gets it in place, so that every holder sees the same id."""
    if not isinstance(message, BaseMessage):
        [message] = convert_to_messages([message])
    if message.id is None:
        message.id = str(uuid4())
    return message


@lru_cache(maxsize=256)
def _is_whole(kind: type) -> bool:
    return issubclass(kind, BaseMessage) and not issubclass(kind, BaseMessageChunk)


def as_messages(value: Any) -> list[Any]:
    """Whole messages with ids, from one or from a list. A tuple is one message: ``(role, content)``."""
    items = value if isinstance(value, list) else [value]
    whole = set(filter(_is_whole, set(map(type, items))))  # isinstance is slow on pydantic classes
    return [
        item if type(item) in whole and item.id is not None else message_chunk_to_message(identified(item))
        for item in items
    ]


class Appender:
    """``add_messages`` for one channel of one run. It keeps the fields of the old messages at hand.

    Their ids are still read each time, since a node may have changed one, but at a third of the cost.
    """

    def __init__(self) -> None:
        self._known: tuple[list[Any], list[Any]] = [], []
        """Ready messages, and the ``__dict__`` of each. Replaced whole, as parallel routers call this too."""

    def __call__(self, left: Any, right: Any) -> list[Any]:
        fields = self._fields_of(left) if type(left) is list and right is not None else None
        merged = _appended(left, right, map(_id_in, fields)) if fields else None
        return add_messages(left, right) if merged is None else merged

    def _fields_of(self, messages: list[Any]) -> list[Any] | None:
        known, fields = self._known
        if len(known) > len(messages) or not all(map(is_, known, messages)):
            known, fields = [], []
        if new := messages[len(known) :]:
            if not all(map(_has_plain_id, set(map(type, new)))):
                return None
            self._known = known + new, (fields := [*fields, *map(vars, new)])
        return fields


@lru_cache(maxsize=256)
def _has_plain_id(kind: Any) -> bool:
    """Whether its instances are ready, and keep their id in one ``__dict__``, which a validator would replace."""
    return _is_ready(kind) and not kind.model_config.get("validate_assignment") and not hasattr(kind, "id")


def _appended(left: list[Any], right: Any, old_ids: Iterable[Any]) -> list[Any] | None:
    """The result in the usual case, where ``left`` is ready and all that is new goes at the end."""
    if not left and isinstance(right, list) and len(right) > 1:  # a subgraph takes over a conversation
        return right[:] if _can_append(right, ()) else None
    if isinstance(right, list) and len(right) >= len(left) and all(map(is_, left, right)):  # or gives it back
        right = right[len(left) :]
    new = as_messages(right)
    return left + new if _can_append(new, old_ids) else None


def _can_append(new: list[Any], old_ids: Iterable[Any]) -> bool:
    """Whether the new messages are ready, and every message has an id that no new one shares."""
    if not _are_ready(new):
        return False
    ids = {None, *_ids_of(new)}
    return len(ids) > len(new) and ids.isdisjoint(old_ids)


def _ids_of(messages: list[Any]) -> Iterable[Any]:
    return map(getattr, messages, repeat("id"))  # on pydantic's classes, attrgetter is slower


def _are_ready(messages: list[Any]) -> bool:
    return all(map(_is_ready, set(map(type, messages))))


@lru_cache(maxsize=256)
def _is_ready(kind: type) -> bool:
    return _is_whole(kind) and not issubclass(kind, RemoveMessage)


def merge(left: Any, right: Any) -> list[Any]:
    """The rule of ``add_messages``."""
    if type(left) is list and _are_ready(left) and (merged := _appended(left, right, _ids_of(left))) is not None:
        return merged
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
