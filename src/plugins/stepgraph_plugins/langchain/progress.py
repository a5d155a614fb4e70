"""Counts LangChain's callbacks as progress, so that a node whose model is streaming is not idle."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

_HANDLER: ContextVar[BaseCallbackHandler | None] = ContextVar("stepgraph_progress", default=None)
# LangChain adds the variable's handler to whatever runs in that context, whichever config it was given.
register_configure_hook(_HANDLER, inheritable=True)


class _Progress(BaseCallbackHandler):
    run_inline = True

    def __init__(self, progress: Callable[[], None]) -> None:
        def note(*args: Any, **kwargs: Any) -> None:
            progress()

        vars(self).update({event: note for event in dir(BaseCallbackHandler) if event.startswith("on_")})


def count_callbacks(progress: Callable[[], None]) -> None:
    """Call ``progress`` at every callback in the current context."""
    _HANDLER.set(_Progress(progress))
