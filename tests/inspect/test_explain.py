import asyncio
import subprocess
import sys
from contextlib import suppress
from dataclasses import make_dataclass

import pytest

from stepgraph.channels import BaseChannel, LastValue
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import EmptyChannelError, GraphRecursionError
from stepgraph.func import entrypoint
from stepgraph.graph import END, START
from stepgraph.pregel import ChannelWriteEntry, NodeBuilder, Pregel
from stepgraph.types import Command, RetryPolicy, Send, interrupt

pytestmark = pytest.mark.filterwarnings("ignore:The run ended while")


@pytest.fixture
def ran(config):
    def run(builder, durability=None, **options):
        graph = builder.compile(InMemorySaver(), **options)
        with suppress(ZeroDivisionError):
            graph.invoke({}, config, durability=durability)
        return graph

    return run


@pytest.fixture
def says(config):
    """The sentences of an explanation, without its lines about triggers."""

    def say(graph, node, step=None):
        return " ".join(line for line in str(graph.explain(config, node, step)).split("\n") if line[0] != " ")

    return say


def fail(state):
    return 1 / 0


def ask(state):
    return {"value": interrupt("Go on?")}


def test_a_join_that_never_fired_is_followed_back_to_the_router(wired, ran, config):
    explanation = ran(wired("START?left|right left+right>merge")).explain(config, "merge")
    assert (explanation.ran, explanation.steps) == (False, ())
    assert str(explanation).split("\n")[0] == (
        "merge did not run: join:left+right:merge is waiting for right. "
        "right did not run: the router on START chose left at step 0."
    )
    assert [(r.node, r.kind, r.causes) for r in explanation.reasons] == [
        ("merge", "waiting", ("right",)),
        ("right", "not_chosen", ()),
    ]


def test_each_trigger_has_its_facts(wired, ran, config):
    graph = ran(wired("START>a a>b b>c a+c>join"))

    def facts(step):
        _, t = graph.explain(config, "join", step).reasons[0].triggers
        return t.updated, t.version, t.seen, t.available, t.fired, t.writes, t.waiting_for

    assert facts(1) == (False, 0, 0, False, False, (), ())
    assert facts(3) == (False, 3, 0, False, False, (("a", 1),), ("c",))
    assert facts(4) == (True, 5, 0, True, True, (("a", 1), ("c", 3)), ())
    assert str(graph.explain(config, "join")).endswith(
        "  join:a+c:join: updated, version 5 (seen 0), available, has 2 of 2 sources, written by a and c"
    )


def test_aexplain_gives_the_same(wired, ran, config):
    graph = ran(wired("START?a|b a+b>c"))
    assert asyncio.run(graph.aexplain(config, "c")) == graph.explain(config, "c")


def test_a_node_that_ran_twice_names_both_edges_and_the_remedy(wired, ran, config, says):
    graph = ran(wired("START>a START>b b>c a>d c>d"))
    assert graph.explain(config, "d").steps == (2, 3)
    assert says(graph, "d") == (
        "d ran at steps 2 and 3. Each edge into it wakes it separately. "
        "To run it once, use add_edge(['a', 'c'], 'd') or defer=True. "
        "d ran at step 2: it follows a, which ran at step 1. d ran at step 3: it follows c, which ran at step 2."
    )


def test_one_step_is_explained_as_things_stood_then(wired, ran, says):
    graph = ran(wired("START>a a>b b>c"))
    assert says(graph, "b", 1) == (
        "At step 1, b did not run: it comes after a. a ran at step 1: it follows START, which ran at step 0."
    )
    assert says(graph, "b", 3) == "At step 3, b did not run again after step 2: a did not run since."


def test_a_later_round_of_a_loop_is_followed_back(wired, ran, says):
    builder = wired("START>a b>c c>a a>z z>y").add_conditional_edges("a", lambda s: END if s["log"][1:] else "b")
    assert says(ran(builder), "c", 6) == (
        "At step 6, c did not run again after step 3: b did not run since. "
        "b did not run again after step 2: the router on a chose END at step 4."
    )


def test_sends_are_counted(wired, ran, says):
    builder = wired("START>a", work={}, other={}).add_conditional_edges("a", lambda s: [Send("work", {})] * 3)
    graph = ran(builder)
    assert says(graph, "work") == "work ran 3 times at step 2: it got 3 Sends from a at step 1."
    assert says(graph, "other") == "other did not run: the router on a chose a Send to work at step 1."


@pytest.mark.parametrize("declared", [None, ["b", "c"]])
def test_a_goto_is_named_whether_or_not_it_is_declared(wired, ran, says, declared):
    graph = ran(wired("START>a", a={"action": lambda s: Command(goto="b"), "destinations": declared}, b={}, c={}))
    assert says(graph, "b") == "b ran at step 2: the goto of a named it at step 1."
    assert says(graph, "c") == "c did not run: the goto of a named b at step 1."


def test_a_node_that_nothing_leads_to(wired, ran, says):
    assert says(ran(wired("START>a b>c")), "c") == (
        "c did not run: it comes after b. b did not run: no edge or router leads to it, and no goto or Send named it."
    )


def test_a_deferred_node_is_held_and_then_released(wired, ran, says):
    graph = ran(wired("START>a a>b b>c a>last c>last", last={"defer": True}))
    assert says(graph, "last", 2).startswith(
        "At step 2, last did not run: branch:to:last was written by a at step 1, "
        "but is held back until nothing else is left to run. b ran at step 2"
    )
    assert says(graph, "last") == (
        "last ran at step 4: it follows a, which ran at step 1; it follows c, which ran at step 3; "
        "it was held back until nothing else was left to run."
    )


def test_a_pause_and_its_answer(wired, ran, config, says):
    graph = ran(wired("START>a START>b a>c", a=ask))
    assert says(graph, "c") == (
        "c did not run: it comes after a. "
        "a paused at step 1: it follows START, which ran at step 0. It waits for an answer to 'Go on?'."
    )
    assert says(graph, "b").endswith("Its writes are not applied yet.")
    graph.invoke(Command(resume=True), config)
    assert says(graph, "a").endswith("It paused to ask 'Go on?', and ran again from its top when resumed.")
    assert graph.explain(config, "c").steps == (2,)


@pytest.mark.parametrize(("side", "node"), [("before", "b"), ("after", "a")])
def test_a_breakpoint_is_named(wired, ran, config, says, side, node):
    graph = ran(wired("START>a a>b"), **{f"interrupt_{side}": [node]})
    assert graph.explain(config, "b").ran is False
    assert says(graph, "b").endswith(f"The thread is at the breakpoint {side} {node}.")


def test_a_failure_is_the_cause_of_what_follows(wired, ran, config, says):
    retry = RetryPolicy(max_attempts=2, initial_interval=0, jitter=False, retry_on=ZeroDivisionError)
    graph = ran(wired("START>a a>b", a={"action": fail, "retry_policy": retry}))
    assert graph.explain(config, "a").ran is True
    assert [reason.kind for reason in graph.explain(config, "b").reasons] == ["upstream", "failed"]
    assert says(graph, "b").endswith("It raised ZeroDivisionError('division by zero') after 2 attempts.")


def test_a_handled_failure(wired, ran, says):
    graph = ran(wired("START>a a>b", a={"action": fail, "error_handler": lambda state: None}))
    assert says(graph, "a").endswith("and its error handler took over.")
    assert says(graph, "b") == "b did not run: the error handler of a took its place at step 1."


def test_one_failed_send_among_many(wired, ran, says):
    builder = wired("", work=lambda n: {"log": [1 / n]})
    builder.add_conditional_edges(START, lambda state: [Send("work", n) for n in (1, 2, 0)])
    assert says(ran(builder), "work").startswith("work failed at step 1 in 1 of 3 tasks: it got 3 Sends from START")


def test_only_the_latest_run_counts_unless_a_step_is_given(wired, ran, config):
    graph = ran(wired("", a={}, b={}).add_conditional_edges(START, lambda state: state.get("value", "a")))
    graph.invoke({"value": "b"}, config)
    assert [graph.explain(config, node).steps for node in "ab"] == [(), (4,)]
    assert graph.explain(config, "a", 1).ran is True


def test_update_state_and_commands_are_named_as_causes(wired, ran, config, says):
    graph = ran(wired("START>a a>b", a=ask, c={}))
    graph.update_state(config, {}, as_node="a")
    graph.invoke(Command(goto="c"), config)
    assert graph.explain(config, "a").ran is True
    assert says(graph, "a").endswith("It asked 'Go on?'. Then update_state took that step.")
    assert says(graph, "b") == "b ran at step 2: it follows a, which ran at step 1 (through update_state)."
    assert says(graph, "c") == "c ran at step 2: the goto of a Command given as input named it."


def test_new_input_drops_what_was_due(wired, ran, config, says):
    graph = ran(wired("START>a"), interrupt_before=["a"])
    graph.invoke({}, config)
    assert graph.explain(config, "a", 1).ran is False
    assert says(graph, "a", 1).endswith("Then new input started afresh.")


def test_each_branch_of_a_fork_has_its_own_story(wired, ran, config):
    graph = ran(wired("START>a", b={}, c={}).add_conditional_edges("a", lambda state: state.get("value", "b")))
    first, *_, start, _ = graph.get_state_history(config)
    graph.invoke(Command(update={"value": "c"}), start.config)
    assert [graph.explain(config, node).ran for node in "abc"] == [True, False, True]
    assert [graph.explain(first.config, node).ran for node in "abc"] == [True, True, False]
    assert "the router on a chose c at step 2" in str(graph.explain(config, "b"))


@pytest.mark.parametrize("own", [None, True])
def test_nodes_of_subgraphs(wired, ran, config, says, own):
    inner = wired("START?x|y").compile(own)
    graph = ran(wired("START?sub|unused", sub=inner, unused=inner))
    assert graph.explain(config, "sub:x") == graph.explain(config, "sub|x")
    assert says(graph, "sub|x", 1) == "In sub (step 1), x ran at step 1: the router on START chose it at step 0."
    assert says(graph, "sub|y") == "In sub (step 1), y did not run: the router on START chose x at step 0."
    assert says(graph, "unused|x") == (
        "unused|x did not run: it is inside unused. unused did not run: the router on START chose sub at step 0."
    )
    assert [graph.explain(config, node).ran for node in ("sub|x", "sub|y", "unused|x")] == [True, False, False]


def test_every_call_of_a_subgraph_is_covered(wired, ran, config):
    graph = ran(wired("START>sub START>a a>sub", sub=wired("START>x").compile()))
    reasons = graph.explain(config, "sub|x").reasons
    assert [reason.text.partition(",")[0] for reason in reasons] == ["In sub (step 1)", "In sub (step 2)"]
    assert len({reason.namespace for reason in reasons}) == 2


def test_a_pause_is_followed_down_into_subgraphs(wired, ran, config, says):
    middle = wired("START>inner", inner=wired("START>x", x=ask).compile()).compile()
    graph = ran(wired("START>sub sub>b", sub=middle))
    assert [reason.node for reason in graph.explain(config, "b").reasons] == ["b", "sub", "sub|inner", "sub|inner|x"]
    assert "In sub (step 1), in inner (step 1), x paused at step 1" in says(graph, "b")
    assert graph.explain(graph.get_state(config).tasks[0].state, "inner").reasons[0].kind == "paused"


def test_a_subgraph_that_stores_nothing_is_not_guessed_at(wired, ran, config):
    graph = ran(wired("START>sub", sub=wired("START>x").compile(checkpointer=False)))
    assert graph.explain(config, "sub|x").ran is None


class TwoOf(BaseChannel):
    def __init__(self, typ, names, seen=()):
        super().__init__(typ)
        self.names, self.seen = names, set(seen)

    def update(self, values):
        self.seen |= set(values)
        return bool(values)

    def get(self):
        if len(self.seen) < 2:
            raise EmptyChannelError

    def checkpoint(self):
        return set(self.seen)

    def from_checkpoint(self, saved):
        return type(self)(self.typ, self.names, saved if isinstance(saved, set) else ())

    def describe(self):
        return f"{len(self.seen)} of 2 needed"


class TalkativeTwoOf(TwoOf):
    def waiting_for(self):
        return self.names - self.seen if len(self.seen) == 1 else ()


@pytest.mark.parametrize(
    ("channel", "words"),
    [(TwoOf, "was written by a at step 1, but is not available (1 of 2 needed)."), (TalkativeTwoOf, "for b and c.")],
)
def test_a_plugin_channel_speaks_for_itself(wired, ran, config, says, channel, words):
    graph = ran(wired("START?a|b|c", d={}).add_edge(["a", "b", "c"], "d", join=channel))
    assert words in says(graph, "d")
    assert graph.explain(config, "d").reasons[0].triggers[1].description == "1 of 2 needed"


def test_hand_made_graphs(config, says):
    graph = Pregel(
        nodes={
            "one": NodeBuilder()
            .subscribe_only("a")
            .do(lambda a: None)
            .write_to(ChannelWriteEntry("b", skip_none=True)),
            "two": NodeBuilder().subscribe_only("b").write_to("c"),
        },
        channels={name: LastValue(int) for name in "abc"},
        input_channels="a",
        output_channels="c",
        checkpointer=InMemorySaver(),
    )
    graph.invoke(1, config)
    assert says(graph, "one") == "one ran at step 0: a was written by the input at step -1."
    assert says(graph, "two") == "two did not run: one did not write to b at step 0."


def test_entrypoints(config, says):
    graph = entrypoint(InMemorySaver())(ask)
    graph.invoke(1, config)
    assert says(graph, "ask").startswith("ask paused at step 0")


@pytest.mark.parametrize("options", [{"durability": "exit"}, {"checkpoint_every": 4}])
def test_steps_that_are_not_stored_are_said_to_be_so(wired, ran, config, says, options):
    graph = ran(wired("START>a a>b b?c|other c>d d>e"), **options)
    assert [graph.explain(config, node).ran for node in ("b", "e", "other")] == [True, True, False]
    assert "b ran, as its seen versions show, but nothing is stored of steps" in says(graph, "b")
    assert "what it did is not stored" in says(graph, "other")
    assert graph.explain(config, "b", 2).ran is None
    assert "that step is not stored" in says(graph, "b", 2)


def test_pruned_steps_are_said_not_to_be_stored(wired, ran, config):
    graph = ran(wired("START>a a>b b>c"))
    graph.checkpointer.prune(["t"])
    assert (graph.explain(config, "a").ran, graph.explain(config, "a", 1).ran) == (True, None)


def test_a_thread_whose_classes_are_gone_can_still_be_explained(wired, config, says, monkeypatch):
    gone = make_dataclass("Gone", ["size"], namespace={"__module__": "string"})
    monkeypatch.setattr("string.Gone", gone, raising=False)
    gone.__module__ = "string"
    saver = InMemorySaver()
    wired("START>a").compile(saver).invoke({"value": gone(1)}, config)
    monkeypatch.undo()
    assert says(wired("START>a").compile(saver), "a") == "a ran at step 1: it follows START, which ran at step 0."


@pytest.mark.parametrize(
    ("thread", "node", "step", "message"),
    [
        ({"thread_id": "other"}, "alpha", None, "There is no thread 'other'"),
        ({}, "alpha", None, "needs a thread_id"),
        ({"thread_id": "t", "checkpoint_id": "0"}, "alpha", None, "has no checkpoint '0'"),
        ({"thread_id": "t", "checkpoint_ns": "sub:1"}, "x", None, "has nothing in the namespace 'sub:1'"),
        ({"thread_id": "t"}, "alpah", None, "no node 'alpah'. Did you mean 'alpha'"),
        ({"thread_id": "t"}, "x", None, r"Did you mean 'sub\|x', in a subgraph"),
        ({"thread_id": "t"}, "alpha", 3, "has no step 3. Its last is step 2"),
        ({"thread_id": "t"}, "alpha", -2, "has no step -2"),
        ({"thread_id": "t"}, "alpha", "1", "step must be a whole number"),
        ({"thread_id": "t"}, len, None, "takes the name of a node"),
    ],
)
def test_what_is_missing_gets_a_clear_error(wired, ran, thread, node, step, message):
    graph = ran(wired("START>alpha alpha>sub", sub=wired("START>x").compile()))
    with pytest.raises((ValueError, TypeError), match=message):
        graph.explain({"configurable": thread}, node, step)


def test_it_needs_a_checkpointer(wired, config):
    with pytest.raises(ValueError, match=r"compile\(checkpointer="):
        wired("START>a").compile().explain(config, "a")


def test_control_characters_stay_text(wired, ran, config):
    graph = ran(wired("START>a", a=lambda state: None, **{"b\x1b[2J\nc": {}}))
    assert str(graph.explain(config, "b\x1b[2J\nc")).startswith(r"b\x1b[2J\nc did not run")


def test_a_chain_longer_than_pythons_stack_is_followed_and_abridged(wired, ran, config):
    explanation = ran(wired("START?END|n0 " + " ".join(f"n{i}>n{i + 1}" for i in range(1500)))).explain(config, "n1500")
    assert len(explanation.reasons) == 1501
    assert "(1491 more causes)" in str(explanation) and "the router on START chose END" in str(explanation)


@pytest.mark.parametrize(
    ("edges", "cycle"),
    [
        ("START>a a>a", "a -> a"),
        ("START>first first>a a>b b>c c>a", "a -> b -> c -> a"),
        ("START>a a>b a>c b+c>a", r"a -> b \+ c -> a"),
    ],
)
def test_the_recursion_error_names_the_cycle(wired, edges, cycle):
    with pytest.raises(GraphRecursionError, match=f"The cycle {cycle} kept firing"):
        wired(edges).compile().invoke({}, {"recursion_limit": 25})


def test_a_run_that_is_merely_long_is_not_called_a_cycle(wired):
    with pytest.raises(GraphRecursionError, match="Its last steps were"):
        wired("START>a a>b b>c c>d").compile().invoke({}, {"recursion_limit": 2})


def test_a_cycle_that_ignores_its_router(wired, config, says):
    graph = wired("START>a a>b b>a b?END").compile(InMemorySaver())
    with pytest.raises(GraphRecursionError):
        graph.invoke({}, {**config, "recursion_limit": 50})
    assert says(graph, "a").startswith("a ran in 25 steps, from step 1 to step 49. It is part of a cycle.")
    assert "(22 more turns)" in says(graph, "a") and "chose END, but an edge is always taken" in says(graph, "a")


@pytest.mark.parametrize("seed", range(40))
def test_explanations_agree_with_what_ran(random_builder, config, seed):
    calls = []
    graph = random_builder(seed, calls).compile(InMemorySaver())
    for _ in range(2):
        earlier = len(calls)
        graph.invoke({}, config)
    for node in "abcdef":
        assert graph.explain(config, node).steps == tuple(sorted({at for name, at in calls[earlier:] if name == node}))
        for step in range(-1, calls[-1][1] + 1, 2):
            explanation = graph.explain(config, node, step)
            assert explanation.ran is ((node, step) in calls)
            assert "did not reach" not in str(explanation) and "the graph" not in str(explanation)


@pytest.mark.parametrize("seed", range(40))
def test_with_steps_left_out_an_answer_is_never_wrong(random_builder, config, seed):
    calls = []
    graph = random_builder(seed, calls).compile(InMemorySaver(), checkpoint_every=2 + seed % 3)
    for _ in range(1 + seed % 2):
        earlier = len(calls)
        graph.invoke({}, config, durability="exit" if seed % 5 == 0 else None)
    for node in "abcdef":
        assert graph.explain(config, node).ran in (None, any(name == node for name, _ in calls[earlier:]))
        for step in range(0, calls[-1][1] + 1, 3):
            assert graph.explain(config, node, step).ran in (None, (node, step) in calls)


def test_a_run_that_does_not_ask_loads_none_of_this():
    script = """
import sys
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import START, StateGraph
StateGraph(dict).add_node("a", dict).add_edge(START, "a").compile(InMemorySaver()).invoke({}, {"thread_id": 1})
print([name for name in sys.modules if name.startswith(("stepgraph._inspect", "stepgraph_plugins.observers"))])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_a_subgraph_call_that_is_not_stored_leaves_the_answer_open(wired, ran, config):
    inner = wired("", x={}, y={}).add_conditional_edges(START, lambda state: "y" if "a" in state["log"] else "x")
    builder = wired("START>sub sub>a a>b b>c", sub=inner.compile())
    builder.add_conditional_edges("c", lambda state: "sub" if "y" not in state["log"] else END)
    assert ran(builder, checkpoint_every=3).explain(config, "sub|y").ran is not False


def test_a_node_of_a_subgraph_that_no_code_names_is_found_through_its_stored_call(wired, ran, config):
    agents = {"helper": wired("START>model").compile()}
    graph = ran(wired("START>a").add_node("tools", lambda state: agents["helper"].invoke({})).add_edge("a", "tools"))
    assert graph.explain(config, "tools|model").ran
    for wrong in ("tools|modle", "a|model", "tools|model|more"):
        with pytest.raises(ValueError, match="There is no node"):
            graph.explain(config, wrong)
