r"""The threads in the two ``format-1-large`` files, and the script that wrote them with release 260301c.

    cd tests && python -m golden.large_threads golden/format-1-large.db && xz golden/format-1-large.db
    python -m golden.large_threads "$URL"
    pg_dump "$URL" -n format_1 --inserts --no-owner | grep -v '^[\]' | xz > golden/format-1-large.sql.xz

Each has had one whole turn, and the start of a second, which is paused if its program asks anything.
"""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from durability.large import Programs, finish
from stepgraph.checkpoint.sqlite import SqliteSaver

SCHEMA = "format_1"
NAMES = [name for name in Programs.NAMES if name != "retried"]


def write(saver, name):
    programs, config = Programs(), {"configurable": {"thread_id": name}}
    graph = getattr(programs, name)().compile(checkpointer=saver)
    finish(graph, programs.turn(1), config)
    graph.invoke(programs.turn(2), config)


def to_postgres(url):
    from stepgraph.checkpoint.postgres import PostgresSaver

    with PostgresSaver(url, schema=SCHEMA) as saver:
        for name in NAMES:
            write(saver, name)


def to_sqlite(path):
    if Path(path).exists():
        sys.exit(f"{path} exists, and a golden file is never written again.")
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        for name in NAMES:
            write(SqliteSaver(connection), name)
        connection.execute("VACUUM")


if __name__ == "__main__":
    (to_postgres if sys.argv[1].startswith("postgres") else to_sqlite)(sys.argv[1])
