"""Whether a server's settings would keep a step that it has acknowledged."""

from __future__ import annotations

import redis

from stepgraph.errors import StorageError
from stepgraph_redis._link import Command, Steps

_NAMES = ("appendonly", "appendfsync", "no-appendfsync-on-rewrite", "maxmemory", "maxmemory-policy")


def risks() -> Steps[list[str]]:
    """A sentence for each way in which the server could lose a step, with its cure."""
    settings: dict[str, str] = {}
    refusal = "it does not show them all"
    try:
        for name in _NAMES:
            settings |= yield Command(("CONFIG GET", name))
    except StorageError as error:
        if not isinstance(error.__cause__, redis.ResponseError):
            raise
        refusal = "it refuses CONFIG GET"
    if not settings.keys() >= set(_NAMES):
        return [
            f"Its settings cannot be checked, as {refusal}. It needs appendonly yes, appendfsync always, "
            "no-appendfsync-on-rewrite no and maxmemory-policy noeviction."
        ]
    found = []
    if settings["appendonly"] != "yes":
        found.append("appendonly is no, so a crash loses all since the last snapshot: set appendonly yes.")
    if (policy := settings["appendfsync"]) != "always":
        found.append(f"appendfsync is {policy}, so a crash can lose the latest steps: set appendfsync always.")
    if settings["no-appendfsync-on-rewrite"] != "no":
        found.append("no-appendfsync-on-rewrite is yes, so nothing is synced during a rewrite: set it to no.")
    # The volatile-* policies evict only keys that expire, and a thread's never do.
    if int(settings["maxmemory"]) and (policy := settings["maxmemory-policy"]).startswith("allkeys"):
        found.append(f"maxmemory-policy is {policy}, so threads are evicted when memory is full: set it to noeviction.")
    return found
