"""Reads a function's parameters, also where an annotation names something that only a type checker sees."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, get_type_hints

_OPTIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _OPTIONS["annotation_format"] = Format.FORWARDREF


class Undefined:
    """The base of the classes that stand for names which are not defined."""

    def __class_getitem__(cls, _: object) -> type[Undefined]:
        return cls


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters, with each annotation evaluated by itself. A built-in may have none to show."""
    try:
        parameters = inspect.signature(function, **_OPTIONS).parameters
    except (TypeError, ValueError):
        return {}
    inner = inspect.unwrap(getattr(function, "func", function))
    names = getattr(inner if inspect.isroutine(inner) else type(inner).__call__, "__globals__", {})
    return {name: one.replace(annotation=_evaluated(one.annotation, names)) for name, one in parameters.items()}


def _evaluated(annotation: Any, names: dict[str, Any]) -> Any:
    holder, undefined = SimpleNamespace(__annotations__={"it": annotation}), dict[str, Any]()
    while True:
        try:
            return get_type_hints(holder, names, undefined, include_extras=True)["it"]
        except NameError as error:
            if not error.name or error.name in undefined:
                return annotation
            undefined[error.name] = type(error.name, (Undefined,), {})
        except (AttributeError, SyntaxError, TypeError):  # an annotation may be any text
            return annotation
