"""A simulated process: a clock that jumps to whatever is due next, and a saver that can crash at any write."""

import asyncio
import selectors
from importlib import import_module
from time import monotonic

from stepgraph.checkpoint.base import BaseCheckpointSaver

_KEEP_TIME = ("_effects.aio", "_effects.wakeup", "_run.scope", "_run.tasks.calling")
_KEEP_TIME += tuple(f"_run.execution.{name}" for name in ("retries", "stepping", "timeouts"))


class Crash(BaseException):
    """The process died."""


class _Selector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        if timeout is None:
            raise RuntimeError("Deadlock: every task waits, and no timer is set.")
        self.now += timeout + (timeout and 1e-4)
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.clock = _Selector()
        super().__init__(self.clock)
        self._clock_resolution = 1e-5  # the real one is lost in a float this large

    def time(self):
        return self.clock.now

    call_soon_threadsafe = asyncio.SelectorEventLoop.call_soon


def run_async(main):
    """Run a coroutine function in simulated time, which the engine's timeouts then keep too."""
    modules = [import_module(f"stepgraph.{name}") for name in _KEEP_TIME]
    with asyncio.Runner(loop_factory=_Loop) as runner:
        loop = runner.get_loop()
        loop.set_exception_handler(lambda *_: None)  # dead attempts leave errors that nobody reads
        try:
            for module in modules:
                module.monotonic = loop.time
            return loop.run_until_complete(main())
        finally:
            for module in modules:
                module.monotonic = monotonic


class Process(BaseCheckpointSaver):
    """One process's saver over a disk. It dies before or after write number ``crash_at``, and stays dead."""

    def __init__(self, disk, world, crash_at=None, applied=False):
        self.disk, self.world, self.crash_at, self.applied = disk, world, crash_at, applied
        self.writes, self.dead = 0, False

    def _alive(self):
        if self.dead:
            raise Crash
        return self.disk

    def head(self, *arguments):
        return self._alive().head(*arguments)

    def read(self, *arguments):
        return self._alive().read(*arguments)

    def logs(self, *arguments):
        return self._alive().logs(*arguments)

    def delete(self, *arguments):
        return self._alive().delete(*arguments)

    def write(self, *arguments):
        self.store(*arguments)

    def store(self, *arguments):
        disk, self.writes = self._alive(), self.writes + 1
        self.dead = self.writes == self.crash_at
        if self.applied or not self.dead:
            disk.write(*arguments)
        self._alive()

    async def _later(self, method, *arguments):
        await asyncio.sleep(self.world.chance.choice([0, 0, 0.01, 0.3]))
        return method(*arguments)

    async def ahead(self, *arguments):
        return await self._later(self.head, *arguments)

    async def aread(self, *arguments):
        return await self._later(self.read, *arguments)

    async def alogs(self, *arguments):
        return await self._later(self.logs, *arguments)

    async def awrite(self, *arguments):
        return await self._later(self.write, *arguments)


class JoiningProcess(Process):
    """Its writes may span namespaces."""

    def write(self, *arguments, others=None):
        self.store(*arguments, others)

    async def awrite(self, *arguments, others=None):
        return await self._later(self.store, *arguments, others)
