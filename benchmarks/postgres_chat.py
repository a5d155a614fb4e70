"""Run race.py's chat workload on PostgreSQL, with stepgraph's saver and with LangGraph's.

    python contrib/stepgraph-postgres/tests/cluster.py python benchmarks/postgres_chat.py

It needs stepgraph-postgres, langgraph and langgraph-checkpoint-postgres, and works in temporary
schemas of the database that STEPGRAPH_POSTGRES_URL names. Each package runs in its own process, in
alternating rounds; the best time counts. Exits 1 when the ratio misses its target.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

import psycopg
import race
from psycopg.conninfo import make_conninfo

TARGET = 3
VARIABLE = "STEPGRAPH_POSTGRES_URL"


@contextmanager
def empty_schema(url: str) -> Iterator[str]:
    """A connection string that leads to it."""
    schema = f"benchmark_{uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as conn:
        conn.execute(f"CREATE SCHEMA {schema}")
        try:
            yield make_conninfo(url, options=f"-csearch_path={schema}")
        finally:
            conn.execute(f"DROP SCHEMA {schema} CASCADE")


def seconds(package: str) -> float:
    """The best time of one package, whose saver is built as its manual says."""
    api = race.load(package)
    savers = api.module("checkpoint.postgres").PostgresSaver
    with empty_schema(os.environ[VARIABLE]) as url, savers.from_conn_string(url) as saver:
        saver.setup()

        def on_postgres(api: race.Api, kind: str | None) -> Any:
            return saver

        race.saver = on_postgres
        return race.best_time(race.chat(api))


def compare() -> bool:
    times: dict[str, list[float]] = {"stepgraph": [], "langgraph": []}
    for package in [*times] * 2:
        times[package].append(float(subprocess.check_output([sys.executable, __file__, "--one", package])))
    ours, peer = (min(taken) for taken in times.values())
    print(f"chat_postgres {ours * 1e3:9.2f} ms  LangGraph {peer * 1e3:9.2f} ms  {peer / ours:6.1f}x  target {TARGET}x")
    return peer / ours >= TARGET


if __name__ == "__main__":
    if VARIABLE not in os.environ:
        sys.exit(f"{VARIABLE} is not set.\n\n{__doc__}")
    if sys.argv[1:2] == ["--one"]:
        print(seconds(sys.argv[2]))
    else:
        sys.exit(not compare())
