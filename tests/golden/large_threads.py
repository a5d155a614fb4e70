"""The threads in ``format-1-large.db.xz``, and the script that wrote them with release 260301c.

    cd tests && python -m golden.large_threads golden/format-1-large.db && xz golden/format-1-large.db

Each has had one whole turn, and the start of a second, which is paused if its program asks anything.
"""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from durability.large import Programs, finish
from stepgraph.checkpoint.sqlite import SqliteSaver

NAMES = [name for name in Programs.NAMES if name != "retried"]


def write(saver, name):
    programs, config = Programs(), {"configurable": {"thread_id": name}}
    graph = getattr(programs, name)().compile(checkpointer=saver)
    finish(graph, programs.turn(1), config)
    graph.invoke(programs.turn(2), config)


if __name__ == "__main__":
    if Path(sys.argv[1]).exists():
        sys.exit(f"{sys.argv[1]} exists, and a golden file is never written again.")
    with closing(sqlite3.connect(sys.argv[1], check_same_thread=False)) as connection:
        for name in NAMES:
            write(SqliteSaver(connection), name)
        connection.execute("VACUUM")
