"""Recognises chat messages among stored values, by their shape.

These are LangChain's messages, ``(role, text)`` pairs, and dicts or objects laid out as in the APIs of OpenAI,
Anthropic and Gemini.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from stepgraph._inspect.values import Values

_ROLES = {
    "human": "user", "user": "user", "ai": "assistant", "assistant": "assistant", "model": "assistant",
    "system": "system", "developer": "system", "tool": "tool", "function": "tool",
}  # fmt: skip
_CALLS = ("tool_use", "tool_call", "function_call", "server_tool_use")
_RESULTS = ("tool_result", "function_call_output")


class Part(NamedTuple):
    """Something that a message says or does."""

    kind: Literal["text", "reasoning", "call", "result", "error", "other"]
    value: int
    """The text, a call's arguments, or what a tool returned."""
    tool: str = ""
    call: str = ""
    """The id that ties a result or an error to its call."""


class Message(NamedTuple):
    """``role`` is "user", "assistant", "system", "tool", or whatever else the message has."""

    role: str
    name: str
    parts: list[Part]


def message_at(values: Values, number: int) -> Message | None:
    """The message that a value is, if it is one."""
    if values.label(number) == "tuple" and len(pair := values.items(number)) == 2:
        role = _ROLES.get(values.text(pair[0]))
        return Message(role, "", [Part("text", pair[1])]) if role and values.kind(pair[1]) == "text" else None
    if not (fields := values.fields(number)):
        return None
    kind, name = values.text(fields.get("type")), values.text(fields.get("name"))
    if "call_id" in fields and kind in (*_CALLS, *_RESULTS):  # OpenAI's Responses API has these beside messages
        return Message("assistant" if kind in _CALLS else "tool", "", [_block(values, number)])
    of_class = values.label(number).removesuffix("Chunk").removesuffix("Message").lower()
    role = values.text(fields.get("role")) or _ROLES.get(kind) or _ROLES.get(of_class)
    content = _first(fields, "content", "parts")
    if not role or (content is None and "tool_calls" not in fields):
        return None
    role = _ROLES.get(role, role)
    if role == "tool" and content is not None:
        failed = values.text(fields.get("status")) == "error"
        call = values.text(fields.get("tool_call_id"))
        return Message(role, "", [Part("error" if failed else "result", content, name, call)])
    calls = [*values.items(fields.get("tool_calls")), *values.items(fields.get("invalid_tool_calls"))]
    made = [_call(values, call) for call in calls]
    repeated = {part.call for part in made}  # LangChain keeps a provider's own blocks for its calls too
    parts = [part for part in _content(values, content) if part.kind != "call" or part.call not in repeated] + made
    return Message("tool" if parts and all(p.kind in ("result", "error") for p in parts) else role, name, parts)


def _first(fields: dict[str, int], *names: str) -> int | None:
    return next((fields[name] for name in names if name in fields), None)


def _content(values: Values, content: int | None) -> Iterator[Part]:
    if content is not None and values.entries[content] != "" and values.label(content) != "None":
        yield from (
            _block(values, block) for block in (values.parts(content) if values.kind(content) == "list" else [content])
        )


def _block(values: Values, block: int) -> Part:
    if values.kind(block) == "text":
        return Part("text", block)
    fields = values.fields(block)
    kind = values.text(fields.get("type"))
    if kind in _CALLS or "function_call" in fields:
        return _call(values, fields.get("function_call", block))
    if kind in _RESULTS or "function_response" in fields:
        fields = values.fields(fields.get("function_response", block))
        failed = "is_error" in fields and values.label(fields["is_error"]) == "True"
        result, tool = _first(fields, "content", "output", "response"), values.text(fields.get("name"))
        call = values.text(_first(fields, "tool_use_id", "call_id", "id")) or tool
        return Part("error" if failed else "result", block if result is None else result, tool, call)
    if (thought := _first(fields, "thinking", "reasoning")) is not None:
        return Part("reasoning", thought)
    return Part("text", fields["text"]) if "text" in fields else Part("other", block)


def _call(values: Values, call: int) -> Part:
    outer = values.fields(call)
    fields = values.fields(outer.get("function")) or outer
    arguments, tool = _first(fields, "args", "arguments", "input"), values.text(fields.get("name"))
    identity = values.text(_first(outer, "call_id", "id")) or tool
    return Part("call", call if arguments is None else arguments, tool, identity)
