"""How deep subgraphs and calls may lie, what is stored of them, and how their state is found."""

import asyncio
import functools
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import stepgraph
from run.support import EMPTY, THREAD, Elsewhere, asked, line, logs, nested
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.config import get_state
from stepgraph.errors import NestingError
from stepgraph.func import task
from stepgraph.types import Command, interrupt


@task
def descend(levels, bottom):
    return descend(levels - 1, bottom).result() if levels > 1 else bottom()


@task
async def adescend(levels, bottom):
    return await adescend(levels - 1, bottom) if levels > 1 else bottom()


def tower(kind, levels, bottom):
    """A builder whose innermost code lies inside so many subgraphs or calls."""

    async def calls(state):
        return {"log": [await adescend(levels, bottom)]}

    def around(inner):
        async def awaits(state):
            return await inner.ainvoke(state)

        return awaits if kind == "async functions" else lambda state: inner.invoke(state)

    if kind.endswith("tasks"):
        return line(calls if kind == "async tasks" else logs(lambda: descend(levels, bottom).result()))
    builder = line(logs(bottom))
    for _ in range(levels):
        builder = line(builder.compile() if kind.endswith("nodes") else around(builder.compile()))
    return builder


def run(kind, graph, *args):
    return asyncio.run(graph.ainvoke(*args)) if kind.startswith("async") else graph.invoke(*args)


KINDS = [f"{world} {kind}" for world in ("sync", "async") for kind in ("nodes", "functions", "tasks")]


@pytest.mark.parametrize("kind", KINDS)
def test_256_levels_run_and_one_more_is_refused_by_name(kind):
    assert run(kind, tower(kind, 256, lambda: "bottom").compile(), EMPTY) == {"log": ["bottom"]}
    with pytest.raises(NestingError, match="256"):
        run(kind, tower(kind, 257, lambda: "bottom").compile(), EMPTY)


@pytest.mark.parametrize("kind", ["sync nodes", "async tasks"])
def test_a_question_256_levels_down_is_shown_and_answered(kind):
    graph = tower(kind, 256, lambda: interrupt("?")).compile(InMemorySaver())
    assert asked(run(kind, graph, EMPTY, THREAD)) == ["?"]
    assert graph.get_state(THREAD, subgraphs=True).interrupts[0].value == "?"
    assert run(kind, graph, Command(resume="yes"), THREAD) == {"log": ["yes"]}


def test_a_graph_that_calls_itself_without_end_is_refused(call):
    graph = line(lambda state: graph.invoke(state)).compile()
    with pytest.raises(NestingError, match="Give the recursion an end"):
        call(graph, EMPTY)


@pytest.mark.parametrize("depth", [1, 3])
def test_exit_durability_stores_of_subgraphs_only_what_a_resume_needs(call, depth):
    ran, saver = [], InMemorySaver()
    finishes = nested(line(logs(lambda: "done")), depth - 1).compile()
    pauses = nested(line(lambda state: ran.append(1), logs(lambda: interrupt("?"))), depth - 1).compile()
    call(line(finishes, finishes).compile(saver), EMPTY, THREAD, durability="exit")
    assert len(list(saver.list(None))) == 1
    graph, config = line(finishes, pauses).compile(saver), {"configurable": {"thread_id": "paused"}}
    call(graph, EMPTY, config, durability="exit")
    assert len(list(saver.list(None))) == 1 + 1 + depth
    assert call(graph, Command(resume="yes"), config, durability="exit")["log"][-1] == "yes"
    assert ran == [1]


def expert(name):
    return line(logs(lambda: name)).add_node(name, logs(lambda: interrupt(name))).add_edge("n0", name).compile()


def desks():
    experts = {"tax": expert("tax"), "law": expert("law")}
    tax, law, firm = experts["tax"], experts["law"], SimpleNamespace(staff=[experts])
    return {
        "a dict": lambda state: experts["law"].invoke(EMPTY),
        "deep in an object": lambda state: firm.staff[0]["law"].invoke(EMPTY),
        "the second of two": lambda state: (tax if state["log"] else law).invoke(EMPTY),
        "built in the node": lambda state: expert("law").invoke(EMPTY),
        "a task": lambda state: task(name="consult")(lambda: experts["law"].invoke(EMPTY))().result(),
        "a later call": lambda state: [line(logs(str)).compile().invoke(EMPTY), experts["law"].invoke(EMPTY)][1],
        "a partial": functools.partial(lambda state, name: experts[name].invoke(EMPTY), name="law"),
    }


def shown(graph, depth=0):
    state = graph.get_state(THREAD, subgraphs=True)
    for _ in range(depth + 1):
        state = state.tasks[0].state
    return state


@pytest.mark.parametrize("how", desks())
@pytest.mark.parametrize("depth", [0, 1])
def test_the_state_of_a_subgraph_is_shown_however_the_node_got_hold_of_it(call, executor, how, depth):
    graph = nested(line(desks()[how]), depth).compile(InMemorySaver(), executor=executor)
    call(graph, EMPTY, THREAD)
    inner = shown(graph, depth)
    assert (inner.values, inner.next, inner.interrupts[0].value) == ({"log": ["law"]}, ("law",), "law")
    own = {"configurable": {key: inner.config["configurable"][key] for key in ("thread_id", "checkpoint_ns")}}
    assert [state.next for state in graph.get_state_history(own)] == [("law",), ("n0",), ("__start__",)]


@pytest.mark.parametrize("how", ["a dict", "the second of two", "a task"])
def test_a_subgraph_that_is_shown_can_be_updated(call, how):
    graph = line(desks()[how]).compile(InMemorySaver())
    call(graph, EMPTY, THREAD)
    graph.update_state(shown(graph).config, {"log": ["edited"]})
    assert call(graph, Command(resume="yes"), THREAD) == {"log": ["law", "edited", "yes"]}


def on_disk(folder, act):
    found = {}
    for how, node in desks().items():
        with stepgraph.checkpointer(f"sqlite:///{folder}/{len(found)}.db") as saver:
            found[how] = act(line(node).compile(saver))
    return found


def test_a_new_process_shows_the_state_of_each_subgraph(tmp_path):
    on_disk(tmp_path, lambda graph: graph.invoke(EMPTY, THREAD))
    code = (
        "import json, sys, run.test_nesting as t;"
        "print(json.dumps(t.on_disk(sys.argv[1], lambda graph: t.shown(graph)[:2])))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path], cwd=Path(__file__).parents[1])
    assert json.loads(printed) == {how: [{"log": ["law"]}, ["law"]] for how in desks()}


def builds_its_own(saver):
    return line(lambda state: expert("rare").invoke(EMPTY)).compile(saver)


def edit_what_is_not_built(url):
    with stepgraph.checkpointer(url) as saver:
        graph = builds_its_own(saver)
        inner = shown(graph)
        assert (inner.values, inner.next) == ({"log": ["rare"]}, ("rare",))
        with pytest.raises(ValueError, match="build it in this process first"):
            graph.update_state(inner.config, {"log": ["edited"]})
        _built = expert("rare")
        graph.update_state(inner.config, {"log": ["edited"]})


def test_a_subgraph_that_this_process_has_not_built_is_shown_and_can_be_updated_once_it_is(tmp_path):
    with stepgraph.checkpointer(url := f"sqlite:///{tmp_path}/runs.db") as saver:
        builds_its_own(saver).invoke(EMPTY, THREAD)
        code = "import sys, run.test_nesting as t; t.edit_what_is_not_built(sys.argv[1])"
        subprocess.run([sys.executable, "-c", code, url], cwd=Path(__file__).parents[1], check=True)
        assert builds_its_own(saver).invoke(Command(resume="yes"), THREAD) == {"log": ["rare", "edited", "yes"]}


def test_get_state_is_refused_in_a_remote_node_and_works_once_that_stays_at_home(call):
    with pytest.raises(RuntimeError, match="remote"):
        call(line(logs(get_state)).compile(executor=Elsewhere()), EMPTY)
    assert call(line(logs(get_state), executor="threads").compile(executor=Elsewhere()), EMPTY) == {"log": [EMPTY]}
