"""Notices that a key has another channel than the one that stored it, whose snapshot would be misread."""

from __future__ import annotations

from stepgraph._kernel.state import GraphState
from stepgraph._program.program import Program
from stepgraph._registry.entries import provider_of
from stepgraph._storage.formats.records import UNKNOWN_KIND
from stepgraph.errors import GraphChangedError


def misfit(program: Program, state: GraphState, name: str, stored_by: str, data: bytes) -> str | None:
    """Why a channel that has just been restored from these bytes must not be used, if there is a reason.

    ``stored_by`` is the class that wrote them, or "" if they are a plain value.
    """
    channel = state.channels[name]
    if stored_by not in ("", UNKNOWN_KIND) and not any(_is(base, stored_by) for base in type(channel).__mro__):
        return f"it is a snapshot of the channel {stored_by} (from {provider_of(stored_by)})"
    if name not in program.kinds:
        return None
    try:
        value = state.read((name,))
        same = bool(stored_by) or (name in value and program.codec.encode(value[name], name) == data)
    except Exception as error:
        return repr(error)
    return None if same else "it is a plain value, which the channel would take for a snapshot of its own"


def _is(kind: type, stored: str) -> bool:
    """A class may move within its package, and a script is ``__main__`` only when it is run."""
    packages = {kind.__module__.partition(".")[0], stored.partition(".")[0]}
    return stored.endswith(f".{kind.__qualname__}") and (len(packages) == 1 or "__main__" in packages)


def described(channel: object) -> str:
    """A channel's class, with the distribution that it comes from."""
    return f"{type(channel).__name__} (from {provider_of(type(channel).__module__)})"


def unreadable(channel: object, what: str, problem: str) -> GraphChangedError:
    """The error for a snapshot that a channel cannot take."""
    return GraphChangedError(
        f"The channel {described(channel)} cannot take the stored value of {what}: {problem}. Go back to the channel "
        "that stored it, convert it with Migration(values=...), or drop it with Migration(keys={...: None})."
    )
