"""The threads in ``format-1-paused.db.xz``, and the script that wrote them with release 260301c.

    cd tests && python -m golden.paused_threads golden/format-1-paused.db && xz golden/format-1-paused.db

Each is paused in a subgraph. The file is never written again, and these graphs never change.
"""

import sys

from durability.support import Log, chain, thread
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.types import Command, interrupt

TEAMS = {
    "two that remember": [True, True],
    "three that remember": [True, True, True],
    "one between": [True, None, True],
    "one before": [None, True, True],
}
STEPS = 40


def team(kinds, heard):
    """Subgraphs inside each other, of which the outermost ends with a question. ``heard`` gets what each remembers."""

    def calling(inner):
        def node(state):
            heard.append(state["log"])
            if inner:
                inner.invoke({"log": state["log"][-1:]})

        return node

    inner = None
    for persistent in reversed(kinds[1:]):
        inner = chain(Log, call=calling(inner)).compile(checkpointer=persistent)
    lead = chain(Log, call=calling(inner), ask=lambda state: interrupt("ok?") and None).compile(checkpointer=kinds[0])
    return chain(Log, call=calling(lead))


def worker():
    """A subgraph that asks only after many steps."""
    inner = chain(Log, *map(str, range(STEPS)), ask=lambda state: {"log": [interrupt("ok?")]})
    return chain(Log, inner=inner.compile())


def write(saver):
    for name, kinds in TEAMS.items():
        graph = team(kinds, []).compile(saver)
        for value in ({"log": [1]}, Command(resume="yes"), {"log": [2]}):
            graph.invoke(value, thread(name))
    worker().compile(saver).invoke({"log": []}, thread("worker"))


if __name__ == "__main__":
    with SqliteSaver.from_conn_string(sys.argv[1]) as new:
        write(new)
