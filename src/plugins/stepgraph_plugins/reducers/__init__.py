"""The built-in reducers, with their starting values and their laws. Each law holds under every option."""

from stepgraph import Reducer, hookimpl
from stepgraph_plugins.reducers.containers import append, merge, union, unique, upsert
from stepgraph_plugins.reducers.selection import largest, last, last_non_empty, smallest, top_k


@hookimpl
def stepgraph_reducers() -> dict[str, Reducer]:
    return {
        "append": Reducer(append, initial=list, associative=True),
        "last": Reducer(last, associative=True, idempotent=True),
        "last_non_empty": Reducer(last_non_empty, associative=True, idempotent=True),
        "max": Reducer(largest, associative=True, commutative=True, idempotent=True),
        # Not associative: merging two updates first would lose the second one's deletions.
        "merge": Reducer(merge, initial=dict, idempotent=True),
        "min": Reducer(smallest, associative=True, commutative=True, idempotent=True),
        "top_k": Reducer(top_k, initial=list, associative=True, commutative=True),
        "union": Reducer(union, initial=set, associative=True, commutative=True, idempotent=True),
        "unique": Reducer(unique, initial=list, associative=True, idempotent=True),
        "upsert": Reducer(upsert, initial=list, associative=True, idempotent=True),
    }
