"""LangGraph's serializer, made to fail where it would put raw data in the place of an object."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

from stepgraph.types import Interrupt
from stepgraph_langgraph.importing._errors import CannotImport
from stepgraph_langgraph.importing._ids import question_id

_SERDE = "langgraph.checkpoint.serde"


class _Module:
    """What LangGraph's reader gets for a module that the data names."""

    def __init__(self, find: Callable[[str, str], Any], name: str) -> None:
        self.__find = partial(find, name)

    def __getattr__(self, name: str) -> Any:
        return self.__find(name)


class StrictSerializer:
    """``script`` is the module that stands for ``__main__``, where a program that ran as a script had its classes.

    ``renamed`` has classes by the dotted names that they once had. The names in ``langgraph.types`` give stepgraph's
    classes, through the bridge. ``modules`` are a private copy of LangGraph's, which is altered.
    """

    def __init__(self, modules: Mapping[str, Any], script: ModuleType, renamed: Mapping[str, type]) -> None:
        jsonplus = modules[f"{_SERDE}.jsonplus"]
        self._inner, self._script, self._renamed = jsonplus.JsonPlusSerializer(), script, renamed
        self._problems: list[str] = []
        jsonplus.importlib = SimpleNamespace(import_module=partial(_Module, self._find))
        jsonplus._reconstruction_fallback = self._not_rebuilt
        jsonplus.logger = logging.Logger(jsonplus.__name__, logging.CRITICAL)  # what it warns of is reported here
        modules[f"{_SERDE}.event_hooks"].register_serde_event_listener(self._on_event)

    def dumps_typed(self, value: Any) -> tuple[str, bytes]:
        """A saver requires this method, but nothing is ever written."""
        raise NotImplementedError

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        """The stored value, or ``CannotImport``."""
        if data[0] == "pickle" or "+" in data[0]:
            how = "with pickle" if data[0] == "pickle" else f"encrypted ({data[0]})"
            raise CannotImport(f"it is stored {how}. Copy it to a saver with LangGraph's default serializer first.")
        self._problems.clear()
        value = self._inner.loads_typed(data)
        if self._problems:
            raise CannotImport(self._problems[0])
        return value

    def _find(self, module: str, name: str) -> Any:
        if (dotted := f"{module}.{name}") in self._renamed:
            return self._renamed[dotted]
        try:
            return getattr(self._script if module == "__main__" else import_module(module), name)
        except Exception as error:
            self._problems.append(
                f"it holds a {dotted}, which cannot be imported ({type(error).__name__}: {error}). "
                f"If the class has moved, give the graph Migration(classes={{{dotted!r}: ...}})."
            )
            raise

    def _on_event(self, event: Mapping[str, str]) -> None:
        if event["kind"].endswith("blocked"):
            name = f"{event['module']}.{event['name']}"
            self._problems.append(f"it holds a {name}, which LangGraph will not read. Is LANGGRAPH_STRICT_MSGPACK set?")

    def _not_rebuilt(self, stored: Any, error: Exception) -> Any:
        module, name, fields = (stored or ["", "value", {}])[:3]
        if (module, name) == ("langgraph.types", "Interrupt") and "ns" in fields:  # as before LangGraph 0.6
            return Interrupt(fields["value"], question_id("|".join(fields["ns"] or ()), 0))
        self._problems.append(f"it holds a {module}.{name}, which cannot be rebuilt ({type(error).__name__}: {error}).")
        return None
