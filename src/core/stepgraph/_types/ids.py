"""Ids that are derived, so that a resumed run finds what an earlier one stored under them."""

from __future__ import annotations

from functools import cache
from typing import Any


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
