"""Makes a graph a LangChain ``Runnable``, though the core cannot inherit from that class without importing it.

The members that a graph lacks are those of ``as_runnable()``, and the class is registered as a virtual subclass.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from stepgraph._program.adapters import adapter
from stepgraph._registry.registry import Registry, default_registry
from stepgraph.errors import PluginError

_ADAPTER = "langchain_core"
_KNOWN = frozenset(
    """
    abatch abatch_as_completed as_tool assign astream_events astream_log atransform batch batch_as_completed bind
    config_schema config_specs get_config_jsonschema get_name get_prompts input_schema map output_schema pick pipe
    stream_events transform with_alisteners with_fallbacks with_listeners with_retry with_types
    """.split()  # noqa: SIM905
)
"""The members of a Runnable for which LangChain is imported. Asking for any other name must stay cheap."""


def _runnable_class() -> type | None:
    """None until the program has imported it."""
    return getattr(sys.modules.get("langchain_core.runnables.base"), "Runnable", None)


class RunnableMembers:
    """A base of ``Pregel``."""

    registry: Registry

    def as_runnable(self) -> Any:
        """The graph inside a true subclass of LangChain's ``Runnable``. Needs the ``langchain`` extra."""
        return self.registry.get("adapters", _ADAPTER)().runnable(self)

    def __or__(self, other: Any) -> Any:
        return self.as_runnable() | other

    def __ror__(self, other: Any) -> Any:
        return other | self.as_runnable()

    if TYPE_CHECKING:
        abatch: Any
        abatch_as_completed: Any
        as_tool: Any
        assign: Any
        astream_events: Any
        batch: Any
        batch_as_completed: Any
        bind: Any
        get_name: Any
        map: Any
        pick: Any
        pipe: Any
        with_fallbacks: Any
        with_listeners: Any
        with_retry: Any
        with_types: Any
    else:

        def __getattr__(self, name: str) -> Any:
            missing = f"{type(self).__name__!r} object has no attribute {name!r}"
            if name not in _KNOWN and (name.startswith("_") or not hasattr(_runnable_class(), name)):
                raise AttributeError(missing, name=name, obj=self)
            try:
                runnable = self.as_runnable()
            except PluginError as error:
                raise AttributeError(f"{missing}, since LangChain cannot be used. {error}") from error
            return getattr(runnable, name)

        @property
        def __class__(self) -> type:
            # isinstance() reads this before it asks Runnable, which may have been imported since the graph was made.
            if _runnable_class():
                adapter(default_registry(), _ADAPTER)  # loading it registers the class
            return type(self)

        @__class__.setter
        def __class__(self, kind: type) -> None:
            vars(object)["__class__"].__set__(self, kind)
