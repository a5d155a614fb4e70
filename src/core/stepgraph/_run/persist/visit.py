"""What an outermost run and all of its subgraphs share about their thread."""

from __future__ import annotations

from collections.abc import Mapping
from threading import Lock

from stepgraph._run.scope import Scope
from stepgraph._storage.thawing import Thawer
from stepgraph._storage.thread import StoredThread
from stepgraph._types.namespace import Namespace


def already_running(ns: str) -> RuntimeError:
    """The error for a second, simultaneous call of a persistent subgraph."""
    return RuntimeError(
        f"The subgraph in {ns!r} has checkpointer=True, so it has one state and cannot run twice at once. "
        "Compile it with no checkpointer to give each call its own."
    )


class Visit:
    """One outermost run's stay on a thread."""

    def __init__(self, thread: StoredThread, pins: Mapping[str, str], answering: bool = False) -> None:
        self.thread = thread
        self.pins = dict(pins)
        """The checkpoints that time travel starts from, by namespace. Each goes once its graph has entered it."""
        self.answering = answering
        """Whether the run was given answers."""
        self.thawers: dict[str, Thawer] = {}
        """For the outermost graph's large channels. The next run of the thread gets them."""
        self._lock = Lock()
        self._inside: dict[str, Scope] = {}
        self._left: dict[str, tuple[Scope, str]] = {}

    def answer(self) -> None:
        """The run has been given answers."""
        self.answering = True

    def pin(self, checkpoints: Mapping[str, str]) -> None:
        """Start these subgraphs from these checkpoints, unless the config has named others."""
        self.pins = {**checkpoints, **self.pins}

    def unpin(self, ns: str) -> None:
        """Forget a pin, if there is one."""
        self.pins.pop(ns, None)

    def pinned_inside(self, ns: Namespace) -> list[str]:
        """The pinned namespaces that lie inside this one."""
        plain = ns.without_ids()
        return [inner for inner in self.pins if inner != ns.text and (ns.encloses(inner) or plain.encloses(inner))]

    def enter(self, ns: str, scope: Scope) -> None:
        """Take a persistent subgraph for one call. That holds it for as long as it may write."""
        with self._lock:
            if ns in self._inside and self._inside[ns].may_write:
                raise already_running(ns)
            self._inside[ns] = scope

    def leave(self, ns: str, scope: Scope, checkpoint: str) -> None:
        """A call has ended at that checkpoint."""
        if scope.may_write:
            self._left[ns] = scope, checkpoint

    def left_at(self, ns: str) -> str:
        """Where this visit's last call left a persistent subgraph, unless that call's attempt is dead."""
        scope, checkpoint = self._left.get(ns, (None, ""))
        return "" if scope is None or scope.stopped else checkpoint
