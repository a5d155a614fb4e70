"""Run race_agents.py's react and team workloads on PostgreSQL, with stepgraph's saver and with LangGraph's.

    python contrib/stepgraph-postgres/tests/cluster.py python benchmarks/postgres_agents.py

It needs what postgres_chat.py needs, and measures in the same way. These have no targets.
"""

import os
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import race_agents
from postgres_chat import VARIABLE, empty_schema


class OnPostgres(race_agents.Bench):
    @contextmanager
    def saver(self) -> Iterator[Any]:
        savers = self.module("checkpoint.postgres").PostgresSaver
        with empty_schema(os.environ[VARIABLE]) as url, savers.from_conn_string(url) as saver:
            saver.setup()
            yield saver


def seconds(package: str, workload: str) -> float:
    with warnings.catch_warnings(action="ignore"):
        race_agents.TARGETS[workload][0](bench := OnPostgres(package, ""))
    return bench.seconds


def compare(workload: str) -> None:
    times: dict[str, list[float]] = {"stepgraph": [], "langgraph": []}
    for package in [*times] * 2:
        times[package].append(float(subprocess.check_output([sys.executable, __file__, package, workload])))
    ours, peer = (min(taken) for taken in times.values())
    print(f"{workload:6} {ours * 1e3:6.0f} ms  LangGraph {peer * 1e3:6.0f} ms  {peer / ours:6.1f}x", flush=True)


if __name__ == "__main__":
    if VARIABLE not in os.environ:
        sys.exit(f"{VARIABLE} is not set.\n\n{__doc__}")
    if sys.argv[1:]:
        print(seconds(*sys.argv[1:]))
    else:
        compare("react")
        compare("team")
