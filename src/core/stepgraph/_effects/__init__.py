"""Work that is written once and driven either synchronously or on an event loop.

Runs, tasks and storage operations are generators. Whenever one must block it yields an effect,
``(function, async twin or None, arguments)``. A driver calls one of the two and sends back the
result, or throws in the exception. Only ``sync`` and ``aio`` know which world they are in.
"""

from collections.abc import Callable, Generator
from typing import Any, Final, TypeVar

T = TypeVar("T")
Effect = tuple[Callable[..., Any] | None, Callable[..., Any] | None, tuple[Any, ...]]
Steps = Generator[Effect, Any, T]

FLUSH: Final[Effect] = (None, None, ())
"""Asks the driver to hand the items made so far to whoever is iterating."""


class Stopped(BaseException):
    """Unwinds work that nobody waits for any longer. ``except Exception`` does not catch it."""
