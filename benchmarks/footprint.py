#!/usr/bin/env python3
"""What race.py leaves out: peak memory, bytes stored, growth with size, and the loop on Apache Burr.

    python footprint.py        needs stepgraph, LangGraph with its SQLite saver, and Burr

Every figure is taken in a process of its own. Exits 1 when one misses its target.
"""

import importlib
import operator
import os
import resource
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypedDict

import race

CHAT_TURNS = 300


class Total(TypedDict):
    total: Annotated[int, operator.add]


def peak_megabytes(pkg: str, workload: str) -> float:
    """The most memory that a whole process holds while it builds and runs the workload once."""
    if workload in race.WORKLOADS:
        race.WORKLOADS[workload][0](race.load(pkg))()
    else:
        import race_agents

        race_agents.measure(pkg, workload)
    return _peak()


def allocated_megabytes(pkg: str, workload: str) -> float:
    """The most that Python holds for an agent's workload and its engine's modules, beyond LangChain and the text."""
    import race_agents

    tracemalloc.start()
    race_agents.measure(pkg, workload)
    return tracemalloc.get_traced_memory()[1] / 2**20


def floor_megabytes() -> float:
    """The peak of a process that has imported LangChain and made the agents' text, and has no engine."""
    importlib.import_module("race_agents")
    return _peak()


def _peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def stored_per_payload(pkg: str, turns: str) -> float:
    """The size of a chat's SQLite file, with all its history, over the size of its messages."""
    api = race.load(pkg)
    builder = api.Graph(race.Items).add_edge(api.START, "reply")
    builder.add_node("reply", lambda _: {"items": [{"role": "ai", "text": os.urandom(250).hex()}]})
    with tempfile.TemporaryDirectory() as folder:
        with api.module("checkpoint.sqlite").SqliteSaver.from_conn_string(f"{folder}/chat.db") as saver:
            graph, config = builder.compile(checkpointer=saver), race.new_thread()
            for _ in range(int(turns)):
                state = graph.invoke({"items": [{"role": "user", "text": os.urandom(250).hex()}]}, config)
            race.expect(len(state["items"]), 2 * int(turns))
        return sum(file.stat().st_size for file in Path(folder).iterdir()) / (1000 * int(turns))


def sends(api: race.Api, width: int) -> race.Run:
    """A fan-out whose reducer takes constant time."""
    send = api.module("types").Send
    builder = api.Graph(Total).add_node("work", lambda _: {"total": 1})
    graph = builder.add_conditional_edges(api.START, lambda _: [send("work", i) for i in range(width)]).compile()
    return lambda: race.expect(graph.invoke({}), {"total": width})


def stored_loop(api: race.Api, steps: int) -> race.Run:
    graph = race.loop_graph(api, steps).compile(checkpointer=race.saver(api, "memory"))
    return lambda: race.expect(graph.invoke({"n": 0}, race.new_thread()), {"n": steps})


GROWING: dict[str, Callable[[race.Api, int], race.Run]] = {"nodes": race.chain, "Sends": sends, "steps": stored_loop}


def growth(what: str) -> float:
    """The time per step or task at 10,000, over that at 1,000."""
    small, large = (GROWING[what](race.load("stepgraph"), size) for size in (1000, 10_000))
    rounds = [(race.best_time(small, 0.5), race.best_time(large, 0.5)) for _ in range(3)]
    return min(taken for _, taken in rounds) / 10 / min(taken for taken, _ in rounds)


def burr_loop() -> race.Run:
    """race.py's loop: one action that adds 1 and goes back to itself, 1,000 times."""
    from burr.core import ApplicationBuilder, Condition, GraphBuilder, action, default

    @action(reads=["n"], writes=["n"])
    def bump(state: Any) -> Any:
        return state.update(n=state["n"] + 1)

    @action(reads=[], writes=[])
    def done(state: Any) -> Any:
        return state

    more = Condition.lmda(lambda state: state["n"] < 1000, ["n"])
    builder = GraphBuilder().with_actions(bump=bump, done=done)
    graph = builder.with_transitions(("bump", "bump", more), ("bump", "done", default)).build()

    def run() -> None:
        app = ApplicationBuilder().with_graph(graph).with_state(n=0).with_entrypoint("bump").build()
        race.expect(app.run(halt_after=["done"])[2]["n"], 1000)

    return run


def loop_seconds(pkg: str) -> float:
    return race.best_time(burr_loop() if pkg == "burr" else race.loop(race.load(pkg)))


def measure(probe: Callable[..., float], *args: object) -> float:
    return float(subprocess.check_output([sys.executable, __file__, probe.__name__, *map(str, args)]))


def report() -> list[str]:
    """Print every figure, and return the names of those that miss their targets."""
    short = []

    def line(name: str, figures: str, met: bool) -> None:
        print(f"{name:24} {figures}", flush=True)
        if not met:
            short.append(name)

    for what, probe, workloads in (
        ("peak memory", peak_megabytes, ("chain", "chat", "react", "team")),
        ("allocated", allocated_megabytes, ("react", "team")),
    ):
        for workload in workloads:
            ours, peer = (measure(probe, pkg, workload) for pkg in ("stepgraph", "langgraph"))
            figures = f"{ours:6.1f} MB  LangGraph {peer:6.1f} MB  {ours / peer:.2f}x  target at most 0.5x"
            line(f"{what}, {workload}", figures, ours <= peer / 2)
    line("peak memory, no engine", f"{measure(floor_megabytes):6.1f} MB  of each figure for react and team", True)
    ours, peer = (measure(stored_per_payload, pkg, CHAT_TURNS) for pkg in ("stepgraph", "langgraph"))
    line(
        f"stored, {CHAT_TURNS} turns", f"{ours:6.1f}x the messages  LangGraph {peer:.0f}x  target at most 6x", ours <= 6
    )
    ours = measure(stored_per_payload, "stepgraph", 10 * CHAT_TURNS)
    line(f"stored, {10 * CHAT_TURNS} turns", f"{ours:6.1f}x the messages  target at most 6x", ours <= 6)
    for what in GROWING:
        ratio = measure(growth, what)
        line(f"growth, 10x the {what}", f"{ratio:6.2f}x the time for each  target at most 1.5x", ratio <= 1.5)
    rounds = [(measure(loop_seconds, "stepgraph"), measure(loop_seconds, "burr")) for _ in range(2)]
    ours, peer = map(min, zip(*rounds, strict=True))
    figures = f"{ours * 1e3:6.2f} ms  Burr {peer * 1e3:.2f} ms  {peer / ours:.1f}x  target 2x"
    line("loop on Burr", figures, peer >= 2 * ours)
    return short


if __name__ == "__main__":
    if sys.argv[1:]:
        with race.CLEANUP:
            print(globals()[sys.argv[1]](*sys.argv[2:]))
    else:
        missed = report()
        print(f"short of target: {', '.join(missed)}" if missed else "every target met")
        sys.exit(bool(missed))
