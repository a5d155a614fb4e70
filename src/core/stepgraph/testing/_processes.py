"""A plugin that is open in another process, where the kit can call it and kill it."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Self

from stepgraph.testing._laws import Violation


def _serve(opener: Callable[[], Any], pipe: Connection) -> None:
    plugin = None
    with suppress(EOFError):
        while True:
            work, args = pipe.recv()
            try:
                plugin = opener() if plugin is None else plugin
                pipe.send((None, work(plugin, *args)))
            except Violation as error:
                pipe.send((str(error), None))
            except Exception as error:  # as text, since not every exception can be sent
                pipe.send((f"It raised {type(error).__name__}: {error}", None))


def _method(plugin: Any, name: str, *args: Any) -> Any:
    return getattr(plugin, name)(*args)


class OtherProcess:
    """A new interpreter, which calls ``opener`` when first given work. It is killed with the plugin still open."""

    def __init__(self, opener: Callable[[], Any]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(opener, theirs), daemon=True)
        try:
            self._process.start()
        except Exception as error:
            raise Violation(
                f"What reopen_elsewhere() returned cannot be sent to another process: {error}. "
                "Return a functools.partial of a class or function that can be imported."
            ) from error
        theirs.close()

    def start(self, work: Callable[..., Any], *args: Any) -> None:
        """Begin ``work(plugin, *args)`` there. ``work`` is a function at the top of a module."""
        self._pipe.send((work, args))

    def result(self) -> Any:
        """Wait for what was started."""
        try:
            error, result = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise Violation("The other process died. Check that it can import what reopen_elsewhere() names.") from None
        if error:
            raise Violation(f"In the other process: {error}")
        return result

    def wait_for_death(self) -> None:
        """Wait for work that ends the process."""
        with suppress(EOFError, ConnectionError):
            raise Violation(f"In the other process: {self._pipe.recv()[0] or 'It left some of its input unread.'}")
        self._process.join()

    def __call__(self, method: str, *args: Any) -> Any:
        self.start(_method, method, *args)
        return self.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()
