"""What the errors and warnings of several layers have in common."""

import warnings
from collections.abc import Collection, Iterable


class StepgraphWarning(UserWarning):
    """Something was ignored. For a run's keys, writes and routes, ``compile(strict=True)`` raises instead."""

    __module__ = "stepgraph.errors"  # where users find it; layers below that one warn too


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists a few."""
    from difflib import get_close_matches

    choices = sorted(known)
    if near := get_close_matches(str(name)[:200], choices, n=1):
        return f"Did you mean {near[0]!r}?"
    if not choices:
        return "There are none."
    more = ", ..." if len(choices) > 12 else ""
    return f"Choose from: {', '.join(map(repr, choices[:12]))}{more}."


def refuse_langgraphs(value: object, where: str, kinds: Collection[str] = ("Command", "Send")) -> None:
    """Raise if a value is of one of these classes of LangGraph's, which look like ours and mean nothing here."""
    for kind in type(value).__mro__:
        if kind.__name__ in kinds and kind.__module__.startswith("langgraph."):
            own = type(value) if type(value).__module__.startswith("langgraph.") else kind
            module = own.__module__.removeprefix("langgraph.")
            raise TypeError(
                f"{where} is LangGraph's {own.__name__}, not stepgraph's. Change `from langgraph.{module} import "
                f"{own.__name__}` to `from stepgraph.{module} import {own.__name__}`. If a library made it, call "
                "stepgraph.compat.install() before that is imported."
            )


def add_note(error: BaseException, note: str) -> None:
    """Add a note once. Unlike the method, this works on an exception that is a frozen dataclass."""
    if note not in getattr(error, "__notes__", ()):
        vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), note]


def warn(message: str) -> None:
    """Warn from inside the engine, where no line of the user's is at fault."""
    warnings.warn(message, StepgraphWarning, stacklevel=2)
