"""Shows a failure: a traceback if the user's own code raised it, otherwise one short message."""

from __future__ import annotations

import os
import sys
import traceback
from types import FrameType

from stepgraph._cli.terminal import say
from stepgraph._registry.entries import scan

FAILED, USAGE, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141

_OURS = ("stepgraph", "stepgraph_plugins")
_MACHINERY = ("importlib", "runpy", "_frozen_importlib", "_frozen_importlib_external")
_DEPENDENCIES = ("attr", "importlib_metadata", "msgpack", "pluggy", "pydantic", "rich", "typing_extensions")


class UsageError(Exception):
    """The command cannot do what was asked. The message gives the cause and the remedy."""


def report(error: BaseException) -> int:
    """Write about an error on stderr, and return the exit code."""
    frames = list(traceback.walk_tb(error.__traceback__))[1:]
    users = [(frame, line) for frame, line in frames if _is_users(frame)]
    plugins = _plugin_packages() if users else set()
    from_plugin = bool(users) and _package(frames[-1][0]) in plugins and _is_meant_for_users(error, plugins)
    if _is_meant_for_users(error, plugins):
        users = [(frame, line) for frame, line in users if _package(frame) not in plugins]
    if isinstance(error, BrokenPipeError) and all(_package(frame) in plugins for frame, _ in users):
        # Python flushes stdout once more at exit, which would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    if sys.flags.dev_mode:
        say("".join(traceback.format_exception(error)).rstrip())
    elif isinstance(error, SyntaxError) or (users and not from_plugin and _package(frames[-1][0]) not in _OURS):
        say(_users_traceback(error))
    else:
        where = [f"Raised at {frame.f_code.co_filename}, line {line}." for frame, line in users[-1:]]
        say("\n".join([f"stepgraph: {_summary(error)}", *where, *getattr(error, "__notes__", ())]))
    return USAGE if isinstance(error, UsageError) else FAILED


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_users(frame: FrameType) -> bool:
    package = _package(frame)
    return package not in (*_OURS, *_DEPENDENCIES) and package not in sys.stdlib_module_names


def _plugin_packages() -> set[str]:
    return {entry.source.value.partition(":")[0].partition(".")[0].strip() for entry in scan().entries}


def _is_meant_for_users(error: BaseException, plugins: set[str]) -> bool:
    """Whether its class is stepgraph's or a plugin's. Any other is a fault, and the traceback shows where."""
    return type(error).__module__.partition(".")[0] in (*_OURS, *plugins)


def _summary(error: BaseException) -> str:
    explains_itself = type(error).__module__.startswith("stepgraph.") or type(error) in (ValueError, TypeError)
    return str(error) if explains_itself and str(error) else f"{type(error).__name__}: {error}"


def _users_traceback(error: BaseException) -> str:
    shown = traceback.TracebackException.from_exception(error)
    _trim(shown, error)
    return "".join(shown.format()).rstrip()


def _trim(shown: traceback.TracebackException, error: BaseException) -> None:
    """Drop the frames that led to the user's code, and stepgraph's own in between, in chained errors too."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    first = next((index for index, frame in enumerate(frames) if _is_users(frame)), len(frames))
    shown.stack[:] = [
        summary
        for summary, frame in zip(shown.stack[first:], frames[first:], strict=False)
        if _package(frame) not in (*_OURS, *_MACHINERY)
    ]
    members = zip(getattr(shown, "exceptions", None) or (), getattr(error, "exceptions", ()), strict=False)
    for inner, cause in [(shown.__cause__, error.__cause__), (shown.__context__, error.__context__), *members]:
        if inner is not None and cause is not None:
            _trim(inner, cause)
