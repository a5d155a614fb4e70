"""The functions with which users ask for plugins by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from stepgraph._registry.registry import Registry, default_registry
from stepgraph._signatures import signature
from stepgraph._store.opening import require_bare
from stepgraph.errors import PluginError


class Named(NamedTuple):
    """A channel or reducer that is looked up when the graph compiles, in the graph's registry."""

    kind: str
    name: str
    options: Mapping[str, Any]

    def __hash__(self) -> int:  # a union of Annotated types hashes its metadata
        return hash((self.kind, self.name))

    def __repr__(self) -> str:
        options = "".join(f", {key}={value!r}" for key, value in self.options.items())
        return f"{self.kind[:-1]}({self.name!r}{options})"

    def build(self, registry: Registry, *args: Any) -> Any:
        """The channel, made with ``args`` and the options, or the reducer bound to the options."""
        found = registry.get(self.kind, self.name)
        try:
            if self.kind == "reducers":
                return found.bind(**self.options)
            if len(args) == 1 and "typ" in signature(found).parameters:  # it need not come first
                return found(typ=args[0], **self.options)
            return found(*args, **self.options)
        except TypeError as error:
            raise PluginError(f"{self!r} does not fit that plugin: {error}") from error


def channel(name: str, /, **options: Any) -> Named:
    """Name a channel plugin, for a state key's ``Annotated`` or for ``add_edge(join=...)``."""
    return Named("channels", name, options)


def reducer(name: str, /, **options: Any) -> Named:
    """Name a reducer plugin, for a state key's ``Annotated``."""
    return Named("reducers", name, options)


def checkpointer(url: str, /, *, registry: Registry | None = None, **options: Any) -> Any:
    """Open the checkpointer that the URL's scheme names: ``memory``, ``sqlite:///runs.db``, ..."""
    factory, url = _by_scheme("checkpointers", url, registry)
    return factory.from_url(url, **options)


def open_store(url: str, /, *, registry: Registry | None = None, **options: Any) -> Any:
    """Open the store that the URL's scheme names: ``memory``, ``sqlite:///app.db``, ..."""
    return _open(*_by_scheme("stores", url, registry), options)


def open_cache(url: str, /, *, registry: Registry | None = None, **options: Any) -> Any:
    """Open the cache that the URL's scheme names: ``memory``, ``sqlite:///app.db``, ..."""
    return _open(*_by_scheme("caches", url, registry), options)


def _by_scheme(kind: str, url: str, registry: Registry | None) -> tuple[Any, str]:
    """The plugin that a URL names, and the URL in full."""
    if not isinstance(url, str):
        raise TypeError(f"A {kind[:-1]} is opened by a URL, such as 'sqlite:///runs.db', not a {type(url).__name__}.")
    scheme, separator, _ = url.partition(":")
    if not scheme.replace("_", "").replace("-", "").replace("+", "").isalnum():
        # The text is not repeated: a connection string may hold a password.
        raise PluginError(f"A {kind[:-1]} URL starts with a plugin's name, as in 'sqlite:///runs.db' or 'memory'.")
    return (registry or default_registry()).get(kind, scheme), url if separator else f"{url}://"


def _open(factory: Any, url: str, options: Mapping[str, Any]) -> Any:
    if hasattr(factory, "from_url"):
        return factory.from_url(url, **options)
    require_bare(url)  # a hook may offer a plain function
    return factory(**options)


def executor(name: str, /, *, registry: Registry | None = None, **options: Any) -> Any:
    """Make the named executor, for ``compile(executor=...)`` or ``add_node(executor=...)``."""
    return (registry or default_registry()).get("executors", name)(**options)


def observer(name: str, /, *, registry: Registry | None = None, **options: Any) -> Any:
    """Make the named observer, for ``compile(observers=[...])``."""
    return (registry or default_registry()).get("observers", name)(**options)


def forward(module: str, kind: str, names: Mapping[str, str] | Sequence[str]) -> Callable[[str], Any]:
    """A module ``__getattr__`` that resolves its public names through the registry."""

    def __getattr__(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return default_registry().get(kind, names[name] if isinstance(names, Mapping) else name)

    return __getattr__
