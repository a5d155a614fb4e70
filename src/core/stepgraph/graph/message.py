"""A state key that holds LangChain messages. Using these names needs LangChain; importing them does not."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Final, Literal, overload

from stepgraph._complaints import suggest
from stepgraph._program.drafts import complain
from stepgraph._run.tasks.context import current
from stepgraph._types.ids import item_id
from stepgraph.prebuilt._forwarding import plugin_module

if TYPE_CHECKING:
    from typing_extensions import TypedDict

    from stepgraph_plugins.langchain import messages as _plugin
    from stepgraph_plugins.langchain import streams as _streams
else:
    try:  # before Python 3.12, pydantic accepts only this one, and tools validate the state with it
        from typing_extensions import TypedDict
    except ImportError:
        from typing import TypedDict

    _plugin, _streams = plugin_module("messages"), plugin_module("streams")

__all__ = ["REMOVE_ALL_MESSAGES", "MessagesState", "add_messages", "push_message"]

REMOVE_ALL_MESSAGES: Final = "__remove_all__"
"""A ``RemoveMessage`` with this id removes every message before it."""

_Format = Literal["langchain-openai"] | None


@overload
def add_messages(*, format: _Format = None) -> Callable[[Any, Any], list[_plugin.AnyMessage]]: ...
@overload
def add_messages(left: Any, right: Any, *, format: _Format = None) -> list[_plugin.AnyMessage]: ...
def add_messages(left: Any = None, right: Any = None, *, format: _Format = None) -> Any:
    """Append ``right`` to ``left``, as a new list. A message with a known id takes its namesake's place.

    Each side is a list of messages or one message, in any form that LangChain can convert. A
    ``RemoveMessage`` removes the message with its id. ``add_messages(format="langchain-openai")`` is
    a reducer that also rewrites contents the way OpenAI's API takes them.
    """
    if format not in (None, "langchain-openai"):
        raise ValueError(f"format must be 'langchain-openai' or None, not {format!r}.")
    if left is None and right is None:
        return _OPENAI_REDUCER if format else add_messages
    if left is None or right is None:
        raise ValueError("add_messages got None in place of messages. To add nothing, give [] or leave the key out.")
    merged = _plugin.merge(left, right, item_id)
    return _plugin.in_openai_format(merged) if format else merged


# One object, so that two schemas that both ask for it agree about the key.
_OPENAI_REDUCER = partial(add_messages, format="langchain-openai")


class MessagesState(TypedDict):
    """A state with one key, for a conversation. Subclass it to add more."""

    messages: Annotated[list[_plugin.AnyMessage], add_messages]


def push_message(message: Any, *, state_key: str | None = "messages") -> _plugin.AnyMessage:
    """Send a message to the ``messages`` stream now, and write it to ``state_key`` with the node's result."""
    attempt = current("push_message()")
    message = _plugin.identified(message)
    if state_key is not None:
        keys = () if attempt.task.is_call else attempt.run.program.state_view.names
        if state_key in keys:
            attempt.writes.append((state_key, message))
        else:
            complain(
                f"{attempt.label!r} pushed a message to {state_key!r}, which is not a state key that it can write. "
                f"Give state_key=None to stream it only. {suggest(state_key, keys)}",
                attempt.strict,
            )
    _streams.announce(message, attempt.config)
    return message  # type: ignore[no-any-return]
