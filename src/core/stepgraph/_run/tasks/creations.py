"""Tells each attempt of the asyncio tasks that its code creates, through the event loop's task factory.

Nothing else shows the order in which coroutines were started. The factory is in place only while a
run that stores its work is under way on that loop, and hands every task on to the one that it replaced.
"""

from __future__ import annotations

import asyncio
from typing import Any

from stepgraph._run.tasks.attempt import CURRENT


class _Factory:
    def __init__(self, loop: asyncio.AbstractEventLoop, replaced: Any) -> None:
        self.loop, self.replaced, self.users = loop, replaced, 0

    def __enter__(self) -> None:
        self.loop.set_task_factory(self)
        self.users += 1

    def __exit__(self, *exception: object) -> None:
        self.users -= 1
        if not self.users and self.loop.get_task_factory() is self:
            self.loop.set_task_factory(self.replaced)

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


def watching_creations() -> _Factory:
    """For the length of a ``with`` block, have the running loop report its new tasks."""
    loop = asyncio.get_running_loop()
    factory = loop.get_task_factory()
    return factory if isinstance(factory, _Factory) else _Factory(loop, factory)
