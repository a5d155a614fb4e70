"""Runs that a test can hold in the middle of a node, and processes that it can have die."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from durability.support import T
from run.support import PATIENCE
from stepgraph.checkpoint.base import BaseCheckpointSaver

OWNED = {"name": "support", "if_busy": "reject"}
_LEASE = 0.02


class Held:
    """A node that logs its word once the test lets it go."""

    def __init__(self, word="held"):
        self.word, self.calls = word, 0
        self.entered, self.go = threading.Event(), threading.Event()

    def __call__(self, state):
        self.calls += 1
        self.entered.set()
        assert self.go.wait(PATIENCE)
        return {"log": [self.word]}

    @contextmanager
    def during(self, call, *arguments, **options):
        """Gives the future of a call that has got as far as this node."""
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(call, *arguments, **options)
            try:
                assert self.entered.wait(PATIENCE), future.result(0)
                yield future
            finally:
                self.go.set()


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


class Killed(BaseException):
    pass


class Process(BaseCheckpointSaver):
    """Another process's five-method saver on the same store. Once it has died, nothing of it gets through."""

    def __init__(self, store, dies=lambda ns, records: False):
        self.store, self.dies, self.dead = store, dies, False

    def _alive(self):
        if self.dead:
            raise ConnectionAbortedError
        return self.store

    def kill(self):
        self.dead = True
        raise Killed

    def head(self, thread):
        return self._alive().head(thread)

    def read(self, *arguments):
        return self._alive().read(*arguments)

    def write(self, thread, ns, records, expect, head):
        self._alive().write(thread, ns, records, expect, head)
        self.dead = self.dead or self.dies(ns, records)

    def logs(self, thread=None):
        return self._alive().logs(thread)

    def delete(self, thread):
        self._alive().delete(thread)


def status(saver, name="t"):
    return next(one.status for one in saver.threads() if one.thread_id == name)


def die_in(process, builder, value, config=T, *, call=None, **options):
    """Run until the process dies, and wait for its lease to lapse."""
    graph = builder.compile(process, **{**OWNED, "lease": _LEASE, **options})
    with suppress(Killed, ConnectionAbortedError):
        graph.invoke(value, config, **(call or {})) if value != "recover" else graph.recover()
    if not process.dead:
        pytest.fail("The process has outlived its run.")
    time.sleep(2 * _LEASE)
