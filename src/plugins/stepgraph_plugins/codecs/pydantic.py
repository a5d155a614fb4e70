"""Stores pydantic's ``ValidationError``, which is written in Rust and keeps its errors out of sight."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from pydantic_core import PydanticCustomError, PydanticKnownError, ValidationError

from stepgraph import Codec, hookimpl
from stepgraph.errors import SerializationError


def _encode(error: ValidationError) -> dict[str, Any]:
    """Each input and context is wrapped in an exception, where what cannot be stored becomes its repr."""
    errors = [
        [one["type"], list(one["loc"]), one["msg"], Exception(one["input"], one.get("ctx"))] for one in error.errors()
    ]
    return {"title": error.title, "errors": errors, "hide_input": "input_value=" not in str(error)}


def _listed(part: Any) -> list[Any]:
    if type(part) is not list:  # a range could be of any length
        raise SerializationError("the parts of a ValidationError have the wrong types")
    return part


def _line(kind: Any, place: list[Any], message: Any, details: Exception) -> Any:
    given, context = details.args
    context = context if isinstance(context, dict) else None
    line = {"loc": tuple(_listed(place)), "input": given}
    with suppress(KeyError, TypeError):  # not one of pydantic's own kinds
        if PydanticKnownError(kind, context).message() == message:
            return {**line, "type": kind, **({"ctx": context} if context else {})}
    return {**line, "type": PydanticCustomError(kind, message, context)}


def _decode(stored: dict[str, Any]) -> ValidationError:
    lines = [_line(*_listed(one)) for one in _listed(stored["errors"])]
    return ValidationError.from_exception_data(stored["title"], lines, hide_input=stored["hide_input"])


@hookimpl
def stepgraph_codecs() -> dict[str, Codec]:
    return {"pydantic_core.ValidationError": Codec(_encode, _decode)}
