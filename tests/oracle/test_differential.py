"""Random programs give the same results, streams and history under stepgraph and LangGraph."""

import asyncio
import dataclasses
import os
import re
import sys
from itertools import groupby
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

sys.path.insert(0, str(Path(__file__).parent))
from random_graphs import build, package, programs

EXAMPLES = int(os.environ.get("STEPGRAPH_DIFFERENTIAL_EXAMPLES", "300"))
MODES = ["values", "updates", "custom", "tasks", "debug", "checkpoints"]
EVENTS = ("checkpoints", "debug")
TICKING = {"brief", "topic", "fuse"}
ID = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{32}|\d{4}-\d\d-\d\dT[\d:.+]+")
pytestmark = pytest.mark.filterwarnings("ignore::stepgraph.errors.StepgraphWarning")
both_drivers = pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])


def plain(value):
    """The value with ids, times and each package's own classes taken out."""
    if isinstance(value, str):
        return ID.sub("#", value)
    if isinstance(value, dict):
        fields = dict(sorted((plain(key), plain(item)) for key, item in value.items() if "__pregel" not in key))
        for key in fields.keys() & {"interrupts", "__interrupt__"}:  # LangGraph lists them as their tasks end
            fields[key] = type(fields[key])(sorted(fields[key], key=repr))
        if "created_at" in fields and any(task["result"] is not None for task in fields["tasks"]):
            # A listed difference: LangGraph's paused state drops what finished tasks wrote to channels that tick.
            paused = len(fields["next"]) < len(fields["tasks"])
            fields["values"] = {key: item for key, item in fields["values"].items() if not (paused and key in TICKING)}
        return fields
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, (list, tuple)):
        return type(value)(map(plain, value))
    if dataclasses.is_dataclass(value):
        return type(value).__name__, plain(
            {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        )
    return type(value).__name__ if isinstance(value, BaseException) else value


def in_any_order(chunk, edited):
    """Whether the chunk is made when a task ends, so that its place among its like is chance."""
    mode, data = chunk
    if mode == "values":
        return "__interrupt__" in data
    if mode == "debug":
        return data["type"] == "task_result" or (edited and data["type"] == "task")
    return mode in ("updates", "custom") or (mode == "tasks" and (edited or "result" in data))


def by_name(data):
    if "payload" in data:
        return data | {"payload": by_name(data["payload"])}
    return data | {key: sorted(data[key], key=repr) for key in ("next", "tasks") if key in data}


def canonical(chunks, edited):
    """Each namespace's chunks in order. Namespaces run side by side, so they are sorted.

    After an update or a replay, LangGraph may announce a step's tasks in the order their nodes were added, not by name.
    """
    streams = {}
    for ns, mode, data in chunks:
        streams.setdefault(ns, []).append((mode, by_name(plain(data)) if edited and mode in EVENTS else plain(data)))
    ordered = []
    for ns, stream in streams.items():
        groups = [
            sorted(group, key=repr) if loose else list(group)
            for loose, group in groupby(stream, lambda chunk: in_any_order(chunk, edited))
        ]
        ordered.append((plain(ns), [chunk for group in groups for chunk in group]))
    return sorted(ordered, key=repr)


class Subject:
    """One package's graph, called through one driver."""

    def __init__(self, name, program, asynchronous, stored=False):
        self.api, self.asynchronous = package(name), asynchronous
        self.graph = build(self.api, program, asynchronous, self.api.memory.InMemorySaver() if stored else None)
        self.thread = {"configurable": {"thread_id": "t"}, "recursion_limit": 9}
        self.failed = self.edited = self.answered_bare = False

    def call(self, method, *args, **options):
        """The result, or the items, and the kind of error that ended them."""
        items = []

        async def collect():
            result = getattr(self.graph, f"a{method}")(*args, **options)
            if not hasattr(result, "__aiter__"):
                return await result
            async for item in result:
                items.append(item)
            return items

        try:
            if self.asynchronous:
                return asyncio.run(collect()), None
            result = getattr(self.graph, method)(*args, **options)
            if not hasattr(result, "__next__"):
                return result, None
            for item in result:
                items.append(item)
            return items, None
        except (self.api.errors.InvalidUpdateError, self.api.errors.GraphRecursionError) as error:
            self.failed = True
            return items, type(error).__name__

    def stream(self, value, config=None):
        chunks, error = self.call("stream", value, config or self.thread, stream_mode=MODES, subgraphs=True)
        if error and any(ns for ns, _, _ in chunks):
            return "failed"  # how far a failing subgraph's siblings get, and which fails first, is chance
        return canonical(chunks, self.edited), error

    def history(self):
        return self.call("get_state_history", self.thread)[0]

    def act(self, action, pick, program):
        """Do one thing to the thread, and return all that can be seen of it."""
        Command, state, history = self.api.types.Command, self.call("get_state", self.thread)[0], self.history()
        past = history[pick % len(history)].config if history else None
        asked = sorted(state.interrupts, key=lambda one: one.value)
        as_node = [None, *(node.name for node in program.nodes)][pick % (len(program.nodes) + 1)]
        if program.joins:  # a listed difference: LangGraph finds one node with two triggers ambiguous
            as_node = as_node or program.nodes[0].name
        if action in ("update", "fork") and program.has_goto():
            action = "continue"  # a listed difference: an update keeps a goto
        if action == "continue" and asked and self.answered_bare:
            action = "answer"  # a listed difference: LangGraph would hand the last bare answer to the next question
        if action == "update" and any(task.result is not None for task in state.tasks):
            action = "replay"  # a listed difference: LangGraph would add the update to a finished task's result
        if action == "input" or not history:
            seen = self.stream({"log": [f"input{pick}"]})
        elif action in ("answer", "answer_all") and asked:
            chosen = [one for one in asked if action == "answer_all" or one.value == asked[pick % len(asked)].value]
            answers = {one.id: f"{one.value}!" for one in chosen}
            bare = len(asked) == 1 and pick % 2 == 0 and not any(node.inner for node in program.nodes)
            self.answered_bare |= bare
            seen = self.stream(Command(resume=answers[asked[0].id] if bare else answers))
        elif action == "replay":
            self.edited = True
            # A listed difference: LangGraph replays an update or a fork in place, with no fork of its own.
            steps = [snapshot for snapshot in history if snapshot.metadata["source"] in ("input", "loop")]
            seen = self.stream(None, steps[pick % len(steps)].config | {"recursion_limit": 9})
        elif action in ("update", "fork"):
            self.edited = True
            seen = self.call("update_state", past if action == "fork" else self.thread, {"log": ["edit"]}, as_node)
        else:
            seen = self.stream(None)
        if self.failed:  # what a failed step leaves behind is a listed difference
            return plain(seen)
        return plain((seen, self.call("get_state", self.thread, subgraphs=True), self.history()))


@both_drivers
@settings(max_examples=EXAMPLES)
@given(program=programs(depth=1))
def test_results_and_streams_agree(program, asynchronous):
    def observe(name):
        subject = Subject(name, program, asynchronous)
        result, error = subject.call("invoke", {"log": [], "brief": 1}, subject.thread)
        return bool(error) or result, subject.stream({"last": 0})

    assert observe("stepgraph") == observe("langgraph")


ACTIONS = ["answer_all", "answer_all", "answer", "continue", "update", "fork", "replay", "input"]


@both_drivers
@settings(max_examples=EXAMPLES)
@given(
    program=programs(pauses=("questions", "breakpoints"), depth=2),
    script=st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 11)), min_size=3, max_size=7),
)
def test_threads_agree_through_interrupts_updates_and_forks(program, script, asynchronous):
    ours, theirs = (Subject(name, program, asynchronous, stored=True) for name in ("stepgraph", "langgraph"))
    for action, pick in script:
        assert ours.act(action, pick, program) == theirs.act(action, pick, program), (action, pick)
        if ours.failed:
            break
