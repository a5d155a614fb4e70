"""Tells each attempt of the asyncio tasks that its code creates, through the event loop's task factory.

Nothing else shows the order in which coroutines were started. The factory is in place only while a
run that stores its work is under way on that loop, and hands every task on to the one that it replaced.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stepgraph._run.tasks.attempt import CURRENT


class _Factory:
    def __init__(self, replaced: Any) -> None:
        self.replaced, self.users = replaced, 0

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        if (attempt := CURRENT.get()) and not attempt.closed:
            with attempt.strands.creating(coroutine):
                return self._create(loop, coroutine, options)
        return self._create(loop, coroutine, options)

    def _create(self, loop: asyncio.AbstractEventLoop, coroutine: Any, options: dict[str, Any]) -> Any:
        if self.replaced:
            return self.replaced(loop, coroutine, **options)
        return asyncio.Task(coroutine, loop=loop, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.replaced, name)  # anyio looks at a factory's code to tell whether it is eager


@contextmanager
def watching_creations() -> Iterator[None]:
    """Have the running loop report its new tasks."""
    loop = asyncio.get_running_loop()
    factory: Any = loop.get_task_factory()
    if not isinstance(factory, _Factory):
        loop.set_task_factory(factory := _Factory(factory))
    replaced = factory.replaced
    factory.users += 1
    try:
        yield
    finally:
        factory.users -= 1
        if not factory.users and loop.get_task_factory() is factory:
            loop.set_task_factory(replaced)
