"""Who may still work, and who may still write.

Runs, tasks and attempts are scopes, each inside the one that started it. Two things happen to a scope,
each at most once, and both hold for everything inside it too:

cancel  Nobody wants more of its work. It unwinds at its next await, stream chunk, heartbeat, call or step.
close   It has lost the right to write. Whatever its threads go on to do, none of it is stored.

An attempt that fails, pauses or times out is abandoned, which is both. One that succeeds is only closed,
so work that it left running goes on unrecorded. A task that is only cancelled is still waited for, and
keeps what it finishes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import monotonic


class Heartbeat:
    """When an attempt with a timeout began, and when it last showed progress."""

    def __init__(
        self, automatic: bool, idle_timeout: float | None, on_start: Callable[[], object] | None = None
    ) -> None:
        """With ``on_start`` the attempt waits for a remote worker, and that is called once it has one."""
        self.idle_timeout = idle_timeout
        self.automatic = automatic
        """Whether any progress counts, and not only ``runtime.heartbeat()``."""
        self.last = monotonic()
        self.began = None if on_start else self.last
        self._on_start = on_start

    def start(self) -> None:
        """A remote worker has taken the attempt up."""
        self.began = self.last = monotonic()
        if self._on_start:
            self._on_start()

    def beat(self) -> None:
        """Note progress."""
        self.last = monotonic()


class Scope:
    """Any thread may call any of its methods."""

    outer: Scope | None = None
    cancelled = False
    closed = False
    heartbeat: Heartbeat | None = None
    _abort: Callable[[], object] | None = None

    def inner(self) -> Sequence[Scope]:
        """The scopes that must be woken when this one is cancelled. The others notice by themselves."""
        return ()

    @property
    def stopped(self) -> bool:
        """Whether it, or a scope around it, is cancelled."""
        scope: Scope | None = self
        while scope is not None and not scope.cancelled:
            scope = scope.outer
        return scope is not None

    @property
    def may_write(self) -> bool:
        """Whether neither it nor any scope around it is closed."""
        scope: Scope | None = self
        while scope is not None and not scope.closed:
            scope = scope.outer
        return scope is None

    def on_cancel(self, abort: Callable[[], object] | None) -> None:
        """Have ``abort`` end the scope's current wait when it is cancelled, or at once if it has been."""
        self._abort = abort
        if abort and self.cancelled:
            abort()

    def cancel(self) -> None:
        """Ask its work to stop."""
        todo: list[Scope] = [self]
        while todo:
            scope = todo.pop()
            scope.cancelled = True
            if abort := scope._abort:
                abort()
            todo += scope.inner()

    def close(self) -> None:
        """Take away its right to write."""
        self.closed = True

    def abandon(self) -> None:
        """Close and cancel it."""
        self.close()
        self.cancel()

    def watch(self, heartbeat: Heartbeat) -> None:
        """Count its progress from now on."""
        self.heartbeat = heartbeat

    def progress(self) -> None:
        """Something happened inside this scope, and so inside every scope around it."""
        scope: Scope | None = self
        while scope is not None and not scope.cancelled:
            if scope.heartbeat and scope.heartbeat.automatic:
                scope.heartbeat.beat()
            scope = scope.outer
