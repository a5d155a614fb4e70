#!/usr/bin/env python3
"""Race the same LangChain agent, and the same deep agent, on stepgraph and on LangGraph.

    python race_libraries.py [WORKLOAD ...]        needs stepgraph-langgraph[test]
    python race_libraries.py --one PKG WORKLOAD    seconds, bytes on disk and payload for one package

Both engines run one program, which imports LangGraph. It has 100 turns of one SQLite thread with default settings,
and a scripted model. Each engine runs in its own process, in alternating rounds; the best time counts, and every
result is checked. Exits 1 when a workload misses its target.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import race_agents
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from race_agents import THREAD, Bench, Scripted, ask, expect, search, text

TURNS = 100


class Writer(Scripted):
    """Writes a new file after a person's message, and otherwise replies."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: list[Any], *args: Any, **options: Any) -> ChatResult:
        if messages[-1].type == "human":
            file = {"file_path": f"/notes/{len(messages)}.txt", "content": text(2000)}
            reply = AIMessage("", tool_calls=[{"name": "write_file", "args": file, "id": f"call{len(messages)}"}])
        else:
            reply = AIMessage(text(600))
        return ChatResult(generations=[ChatGeneration(message=reply)])


def converse(bench: Bench, graph: Any) -> dict[str, Any]:
    with bench:
        for _ in range(TURNS):
            state = graph.invoke(ask(), THREAD)
    expect(len(state["messages"]), 4 * TURNS)
    return state


def agent(bench: Bench) -> None:
    """``create_agent``, which calls one tool in each turn."""
    from langchain.agents import create_agent

    with bench.saver() as saver:
        converse(bench, create_agent(Scripted(), [search], checkpointer=saver))


def deep(bench: Bench) -> None:
    """``create_deep_agent``, which writes one file in each turn."""
    from deepagents import create_deep_agent

    with bench.saver() as saver:
        expect(len(converse(bench, create_deep_agent(Writer(), checkpointer=saver))["files"]), TURNS)


# The workload, and the least ratio of LangGraph's time to ours.
TARGETS = {"agent": (agent, 3), "deep": (deep, 1.5)}


def measure(pkg: str, name: str) -> tuple[float, int, int]:
    if pkg == "stepgraph":
        import stepgraph.compat

        stepgraph.compat.install()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench("langgraph", folder)
        expect(bench.graph.StateGraph.__module__.partition(".")[0], pkg)
        TARGETS[name][0](bench)
        return bench.seconds, sum(path.stat().st_size for path in Path(folder).iterdir()), race_agents.payload


def in_a_process(pkg: str, name: str) -> tuple[float, ...]:
    environment = {**os.environ, "STEPGRAPH_AS_LANGGRAPH": "0", "LANGSMITH_TRACING": "false"}
    command = [sys.executable, __file__, "--one", pkg, name]
    return tuple(map(float, subprocess.check_output(command, text=True, env=environment).split()))


def main(names: list[str]) -> int:
    missed = []
    for name in names or TARGETS:
        target = TARGETS[name][1]
        rounds = [[in_a_process(pkg, name) for pkg in ("stepgraph", "langgraph")] for _ in range(3)]
        (ours, stored, useful), (theirs, their_stored, _) = (min(side) for side in zip(*rounds, strict=True))
        print(
            f"{name:6}{ours * 1000:7.0f} ms  LangGraph {theirs * 1000:6.0f} ms {theirs / ours:5.1f}x (target {target}x)"
            f"   {stored / 1e6:.2f} MB, LangGraph {their_stored / 1e6:.2f} MB, for {useful / 1e6:.2f} MB of text",
            flush=True,
        )
        if theirs / ours < target:
            missed.append(name)
    print(f"missed: {', '.join(missed)}" if missed else "every target met")
    return bool(missed)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(*measure(*sys.argv[2:]))
    else:
        sys.exit(main(sys.argv[1:]))
