"""Ids that are derived, so that a resumed run finds what an earlier one stored under them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

_OCCASION: ContextVar[tuple[str, Counter[str]] | None] = ContextVar("stepgraph_occasion", default=None)
"""Set by ``repeatable_ids``: which writes are being applied, and how many ids each likeness has had."""


def digest(text: str) -> str:
    """32 hex digits that stand for ``text``. Stored task and interrupt ids depend on this."""
    hashed = _blank_hash().copy()
    hashed.update(text.encode() if text.isascii() else text.encode("utf-8", "surrogatepass"))
    return hashed.hexdigest()  # type: ignore[no-any-return]


@cache
def _blank_hash() -> Any:
    from hashlib import blake2b  # loads OpenSSL, which a run that needs no id can do without

    return blake2b(digest_size=16)


def as_uuid(text: str) -> str:
    """An id in the form of a UUID that stands for ``text``."""
    digits = digest(text)
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def task_id(seed: str, name: str, place: int) -> str:
    """The id of a node's task in the step with that seed. ``place`` is a Send's place in the queue, or -1."""
    return as_uuid(f"{seed}:{name}:{place}")


def call_id(caller: str, name: str, strand: str, number: int) -> str:
    """The id of a call of the ``@task`` function ``name``, which the task ``caller`` made at that place."""
    return as_uuid(f"{caller}:{name}:{strand}{number}")


@contextmanager
def repeatable_ids(checkpoint: str, batch: int | None = None) -> Iterator[None]:
    """For applying writes that wait beside a checkpoint: its finished tasks', or that batch of a ``Command``'s.

    Each reader applies those anew, so ``item_id`` must give each reader the same ids.
    """
    token = _OCCASION.set((f"{checkpoint}:{batch}", Counter()))
    try:
        yield
    finally:
        _OCCASION.reset(token)


def item_id(likeness: object) -> str:
    """An id for something that a reducer has been given without one. Random, unless it has to be repeatable.

    It then goes by the likeness as JSON, and not by order, since the writes of other tasks may yet come before it.
    Stored writes may name such an id, so docs/storage-format.md specifies it.
    """
    if (found := _OCCASION.get()) is None:
        from uuid import uuid4

        return str(uuid4())
    from json import dumps

    occasion, counts = found
    counts[mark := digest(dumps(likeness, skipkeys=True, default=lambda _: None))] += 1
    return as_uuid(f"{occasion}:{mark}:{counts[mark]}")
