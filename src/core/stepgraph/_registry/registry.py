"""Turns a plugin's name into the plugin."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from functools import cache, cached_property
from types import ModuleType
from typing import Any, NamedTuple

import importlib_metadata
import pluggy

from stepgraph._complaints import suggest
from stepgraph._registry.entries import OWN, Entry, Scan, built_in, kinds_installed, normal, scan
from stepgraph._registry.hooks import KINDS, Providers
from stepgraph._types.plugins import Codec, Reducer
from stepgraph.errors import PluginError

_LOCAL = "local"
_CONTRIB = {
    **dict.fromkeys(("Window", "Expiring", "Changed", "PriorityQueue", "Quorum", "Arrived"), "channels"),
    "aiopostgres": "postgres",
    "postgres": "postgres",
    "postgresql": "postgres",
    "redis": "redis",
    "rediss": "redis",
    "encrypted": "encryption",
    "dask": "dask",
    "otel": "otel",
    "import": "langgraph",
}


class PluginStatus(NamedTuple):
    """One name that is on offer. ``error`` is None if it loads."""

    kind: str
    name: str
    distribution: str
    error: str | None


class Registry:
    """The plugins that a graph can use. Hand one to ``compile(registry=...)``.

    ``plugins`` are modules or objects with hooks, used as if installed. ``overrides`` is
    ``{kind: {name: object}}`` and wins over everything, built-ins included. ``blocked`` holds
    plugin or distribution names. ``installed=False`` leaves out every other distribution.
    """

    def __init__(
        self,
        plugins: Iterable[object] = (),
        *,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
        blocked: Iterable[str] = (),
        installed: bool = True,
    ) -> None:
        self._overrides = {_checked(kind): dict(names) for kind, names in (overrides or {}).items()}
        self._blocked = {blocked} if isinstance(blocked, str) else set(blocked)
        disabled = os.environ.get("STEPGRAPH_DISABLE_PLUGINS", "").replace(",", " ").split()
        self._disabled = {normal(name) for name in (*self._blocked, *disabled)}
        self._installed = installed
        self._local = [
            Entry(kind, name, _LOCAL, plugin) for plugin in plugins for kind in KINDS for name in _offers(plugin, kind)
        ]
        self._loaded: dict[tuple[str, str], Any] = {}

    @cached_property
    def _scan(self) -> Scan:
        return scan() if self._installed else Scan([], {})

    @cached_property
    def _kinds_installed(self) -> Collection[str | None]:
        return kinds_installed() if self._installed else ()

    def _entries(self) -> list[Entry]:
        return [*built_in(), *self._local, *self._scan.entries]

    def _is_blocked(self, entry: Entry) -> bool:
        return entry.name in self._blocked or entry.distribution in self._disabled

    def names(self, kind: str) -> list[str]:
        """The names on offer for one kind, such as ``"channels"``. Imports nothing."""
        entries = self._entries() if kind in self._kinds_installed else [*built_in(), *self._local]
        offered = {entry.name for entry in entries if entry.kind == kind and not self._is_blocked(entry)}
        return sorted(offered.union(self._overrides.get(_checked(kind), ())))

    def get(self, kind: str, name: str) -> Any:
        """Load one plugin, or raise ``PluginError``. ``"distribution:name"`` settles a clash."""
        if (kind, name) not in self._loaded:
            overrides = self._overrides.get(_checked(kind), {})
            self._loaded[kind, name] = overrides[name] if name in overrides else _load(self._choose(kind, name))
        return self._loaded[kind, name]

    def check(self) -> list[PluginStatus]:
        """Try to load every plugin, and say how each fared."""
        report = [
            PluginStatus(kind, name, "override", None) for kind, names in self._overrides.items() for name in names
        ]
        for entry in self._entries():
            error = "blocked" if self._is_blocked(entry) else None
            if error is None:
                try:
                    _load(entry)
                except PluginError as failure:
                    error = str(failure)
            report.append(PluginStatus(entry.kind, entry.name, entry.distribution, error))
        report.sort(key=lambda status: (KINDS.index(status.kind), status.name, status.distribution))
        return report + [PluginStatus("", "", name, error) for name, error in self._scan.unreadable.items()]

    def _choose(self, kind: str, wanted: str) -> Entry:
        owner, _, name = wanted.rpartition(":")

        def matching(entries: Iterable[Entry]) -> list[Entry]:
            named = (entry for entry in entries if entry.kind == kind and entry.name == name)
            return [entry for entry in named if not owner or entry.distribution == normal(owner)]

        # Built-ins keep their names whatever else is installed, and need no scan.
        matches = matching(built_in()) or matching(self._local) or matching(self._scan.entries)
        allowed = [entry for entry in matches if not self._is_blocked(entry)]
        what = f"{kind[:-1]} {wanted!r}"
        if len(allowed) == 1:
            return allowed[0]
        if allowed:
            choices = " or ".join(sorted(f"'{entry.distribution}:{name}'" for entry in allowed))
            raise PluginError(f"More than one distribution offers the {what}. Ask for {choices}.")
        if matches:
            raise PluginError(
                f"The {what} from {matches[0].distribution} is blocked, "
                "by STEPGRAPH_DISABLE_PLUGINS or by this Registry."
            )
        if name in _CONTRIB and not owner:
            hint = f"Install stepgraph-{_CONTRIB[name]}: `pip install ./contrib/stepgraph-{_CONTRIB[name]}` in a clone."
        else:
            hint = suggest(name, self.names(kind))
        skipped = "".join(f" Skipped {name}: {error}." for name, error in self._scan.unreadable.items())
        raise PluginError(f"No {what} is installed. {hint}{skipped}")


def handed_in(registry: Registry, kind: str) -> list[str]:
    """The names of one kind that the registry was given, as plugins or overrides."""
    return [*(entry.name for entry in registry._local if entry.kind == kind), *registry._overrides.get(kind, ())]


def is_blocked(registry: Registry, name: str) -> bool:
    """Whether the registry was told to leave out plugins of that name."""
    return name in registry._blocked


def _checked(kind: str) -> str:
    if kind not in KINDS:
        raise ValueError(f"{kind!r} is not a kind of plugin. {suggest(kind, KINDS)}")
    return kind


class _Manager(pluggy.PluginManager):
    """pluggy looks closely at each name of a plugin. Most of a module's are plainly no functions."""

    def parse_hookimpl_opts(self, plugin: Any, name: str) -> Any:
        if type(plugin) is ModuleType and (isinstance(found := vars(plugin).get(name), type) or not callable(found)):
            return None
        return super().parse_hookimpl_opts(plugin, name)


def _offers(plugin: object, kind: str, *, built_in: bool = False) -> Mapping[str, Any]:
    """Call one plugin's hook. A manager of its own keeps it apart from every other plugin."""
    manager = _Manager(OWN)
    if not built_in:  # checking its hooks against their specifications takes longer than all the rest
        manager.add_hookspecs(Providers)
    manager.register(plugin)
    return dict(*getattr(manager.hook, f"stepgraph_{kind}")())


def _load(entry: Entry) -> Any:
    what = f"The {entry.kind[:-1]} {entry.name!r} from {entry.distribution}"
    try:
        plugin = entry.source.load() if isinstance(entry.source, importlib_metadata.EntryPoint) else entry.source
        offered = _offers(plugin, entry.kind, built_in=entry.distribution == OWN)
    except (Exception, SystemExit) as error:
        raise PluginError(f"{what} failed to load: {type(error).__name__}: {error}") from error
    if entry.name not in offered:
        raise PluginError(
            f"{what} is an entry point, but no @hookimpl function stepgraph_{entry.kind}() in its module returns it."
        )
    found = offered[entry.name]
    expected = {"reducers": Reducer, "codecs": Codec}.get(entry.kind)
    if not (isinstance(found, expected) if expected else callable(found)):
        needed = f"a stepgraph.{expected.__name__}" if expected else "a class or a function"
        raise PluginError(f"{what} is of type {type(found).__name__}, but must be {needed}.")
    return found


@cache
def default_registry() -> Registry:
    """The registry of whatever is installed."""
    return Registry()
