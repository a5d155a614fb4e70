"""LangGraph's serializer, made to fail where it would put raw data in the place of an object."""

from __future__ import annotations

import logging
import sys
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from stepgraph.types import Interrupt
from stepgraph_langgraph.importing._errors import CannotImport
from stepgraph_langgraph.importing._ids import question_id

_SERDE = "langgraph.checkpoint.serde"


class StrictSerializer:
    """``script`` is the module that stands for ``__main__``, where a program that ran as a script had its classes.

    The names in ``langgraph.types`` that stored data refers to give stepgraph's classes, through the bridge.
    """

    def __init__(self, modules: Mapping[str, Any], script: ModuleType) -> None:
        jsonplus = modules[f"{_SERDE}.jsonplus"]
        self._inner, self._script = jsonplus.JsonPlusSerializer(), script
        self._problems: list[str] = []
        jsonplus._reconstruction_fallback = self._not_rebuilt
        jsonplus.logger = logging.Logger(jsonplus.__name__, logging.CRITICAL)  # what it warns of is reported here
        modules[f"{_SERDE}.event_hooks"].register_serde_event_listener(self._class_named)

    def dumps_typed(self, value: Any) -> tuple[str, bytes]:
        """A saver requires this method, but nothing is ever written."""
        raise NotImplementedError

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        """The stored value, or ``CannotImport``."""
        if data[0] == "pickle" or "+" in data[0]:
            how = "with pickle" if data[0] == "pickle" else f"encrypted ({data[0]})"
            raise CannotImport(f"it is stored {how}. Copy it to a saver with LangGraph's default serializer first.")
        self._problems.clear()
        main, sys.modules["__main__"] = sys.modules["__main__"], self._script
        try:
            value = self._inner.loads_typed(data)
        finally:
            sys.modules["__main__"] = main
        if self._problems:
            raise CannotImport(self._problems[0])
        return value

    def _class_named(self, event: Mapping[str, str]) -> None:
        name = f"{event['module']}.{event['name']}"
        if event["kind"].endswith("blocked"):
            self._problems.append(
                f"it holds a {name}, which LangGraph refuses to read. Is LANGGRAPH_STRICT_MSGPACK set?"
            )
            return
        try:
            getattr(import_module(event["module"]), event["name"])
        except Exception as error:
            self._problems.append(
                f"it holds a {name}, which cannot be imported ({type(error).__name__}: {error}). "
                "Make the class importable under that name."
            )

    def _not_rebuilt(self, stored: Any, error: Exception) -> Any:
        module, name, fields = (stored or ["", "value", {}])[:3]
        if (module, name) == ("langgraph.types", "Interrupt") and "ns" in fields:  # as before LangGraph 0.6
            return Interrupt(fields["value"], question_id("|".join(fields["ns"] or ()), 0))
        self._problems.append(f"it holds a {module}.{name}, which cannot be rebuilt ({type(error).__name__}: {error}).")
        return None
