import json
import operator
from dataclasses import dataclass, make_dataclass
from typing import Annotated, TypedDict

import pytest

from durability.support import Box, Log, T, abreast, asks, chain, says, thread
from run.support import Elsewhere
from stepgraph.channels import BaseChannel, NamedBarrierValue, Topic
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import EmptyChannelError, GraphChangedError, StepgraphWarning
from stepgraph.func import entrypoint, task
from stepgraph.graph import START, StateGraph
from stepgraph.types import Command, Migration, Send, interrupt

EMPTY = {"log": []}
RENAMED = [Migration(nodes={"ask": "approve"})]


class Old(TypedDict):
    msgs: Annotated[list, operator.add]


def old_asks(state):
    return {"msgs": [interrupt("?")]}


def answer(paused, *answers):
    return Command(resume={one.id: given for one, given in zip(paused["__interrupt__"], answers, strict=False)})


def test_a_paused_thread_goes_on_under_new_names(world):
    paused = world.compile(chain(Old, ask=old_asks)).invoke({"msgs": ["x" * 900] * 40}, T)
    migrations = [Migration(keys={"msgs": "log"}, nodes={"ask": "approve"})]
    graph, stored = (
        world.compile(chain(Log, approve=asks("?"), last=says("last")), migrations=migrations),
        world.stored_bytes(),
    )
    state = graph.get_state(T)
    assert (state.values, state.next, state.interrupts) == (
        {"log": ["x" * 900] * 40},
        ("approve",),
        (*paused["__interrupt__"],),
    )
    assert world.stored_bytes() == stored
    assert graph.invoke(answer(paused, "yes"), T)["log"][39:] == ["x" * 900, "yes", "last"]
    assert "msgs" not in world.saver.get(T)["channel_values"]
    history = graph.get_state_history(T)
    assert [one.next for one in history] == [(), ("last",), ("approve",), (START,)]
    assert history[2].tasks[0].result == {"log": ["yes"]}
    assert graph.explain(T, "approve").ran
    world.saver.prune(["t"])
    assert len(graph.get_state(T).values["log"]) == 42


def test_a_thread_can_be_traced_under_its_new_names():
    saver = InMemorySaver()
    chain(Old, ask=old_asks).compile(saver).invoke({"msgs": ["before the upgrade"]}, T)
    migrations = [Migration(keys={"msgs": "log"}, nodes={"ask": "approve"})]
    graph = chain(Log, approve=asks("?")).compile(saver, migrations=migrations)
    graph.invoke(Command(resume="yes"), T)
    (scope,) = json.loads(graph.trace(T).partition('application/json">')[2].partition("</script>")[0])["scopes"]
    assert (scope["state"], scope["triggers"]) == (["log"], [START, "branch:to:approve"])


def twice(calls):
    def node(state):
        first = task(says("task", calls))(state).result()
        return {"log": [*first["log"], interrupt(1), interrupt(2)]}

    return node


def _sent(name, node):
    return StateGraph(Log).add_node(name, node).add_conditional_edges(START, lambda state: [Send(name, state)])


def _joined(name, node):
    builder = (
        abreast(Log, b=lambda state: None).add_node("a", lambda state: None).add_edge(START, "a").add_node(name, node)
    )
    builder.add_node("end", lambda state: None).add_edge("a", name)
    return builder.add_edge(["b", name], "end")


def _handled(name, node):
    return StateGraph(Log).add_node(name, lambda state: 1 / 0, error_handler=node).add_edge(START, name)


PLACES = {
    "a node": lambda name, node: chain(Log, **{name: node}),
    "a Send": _sent,
    "a source of a join": _joined,
    "a handler's node": _handled,
    "around a subgraph": lambda name, node: chain(Log, **{name: chain(Log, inner=node).compile()}),
    "around a persistent subgraph": lambda name, node: chain(Log, **{name: chain(Log, inner=node).compile(True)}),
    "inside a subgraph": lambda name, node: chain(Log, outer=chain(Log, **{name: node}).compile()),
}


@pytest.mark.parametrize("place", PLACES)
def test_ids_results_and_answers_outlive_two_renames(world, place):
    calls, second = [], [*RENAMED, Migration(nodes={"approve": "decide"})]
    paused = world.compile(PLACES[place]("ask", twice(calls))).invoke(EMPTY, T)
    paused = world.compile(PLACES[place]("approve", twice(calls)), migrations=RENAMED).invoke(answer(paused, "a"), T)
    graph = world.compile(PLACES[place]("decide", twice(calls)), migrations=second)
    assert graph.get_state(T, subgraphs=True).interrupts == (*paused["__interrupt__"],)
    assert (graph.invoke(answer(paused, "b"), T), calls) == ({"log": ["task", "a", "b"]}, ["task"])
    assert graph.get_state_history(T)[0].next == ()


def test_an_old_question_can_be_answered_anew_after_a_rename(world):
    old = world.compile(chain(Log, ask=chain(Log, inner=asks("?")).compile()))
    paused, at = old.invoke(EMPTY, T), old.get_state(T).config
    old.invoke(Command(resume="first"), T)
    inner = chain(Log, inner=asks("?"), more=asks("!")).compile()
    graph = world.compile(chain(Log, approve=inner), migrations=RENAMED)
    again = graph.invoke(answer(paused, "second"), at)
    assert graph.invoke(answer(again, "third"), T) == {"log": ["second", "third"]}


def test_a_persistent_subgraph_keeps_its_memory_under_a_renamed_node(world):
    class Counter(Box):
        count: Annotated[int, operator.add]

    inner = chain(Counter, up=lambda state: {"count": 1, "item": state["count"] + 1}).compile(True)
    world.compile(chain(Box, ask=inner)).invoke({"item": 0}, T)
    graph = world.compile(chain(Box, approve=inner), migrations=RENAMED)
    assert [graph.invoke({"item": 0}, T)["item"] for _ in range(2)] == [2, 3]


class Money(TypedDict, total=False):
    total: Annotated[int, operator.add]
    unit: str


def to_cents(state):
    return {**state, "total": state["total"] * 100, "unit": "cents"}


CENTS = [Migration(values=to_cents)]


def waits(state):
    return {"total": interrupt(1) + interrupt(2)}


def test_values_change_once_with_the_writes_that_wait(world):
    builder = abreast(Money, fee=lambda state: {"total": 2}, waits=waits)
    old, graph = world.compile(builder), world.compile(builder, migrations=CENTS)
    old.invoke({"total": 1}, T)
    old.invoke(Command(update={"total": 4}), T)
    assert graph.get_state(T).values == {"total": 700, "unit": "cents"}
    graph.invoke(Command(resume=10, update={"total": 1}), T)
    assert graph.invoke(Command(resume=20), T) == {"total": 731, "unit": "cents"}
    assert graph.get_state(T).values["total"] == 731
    assert graph.invoke({"total": 5}, thread("new"))["total"] == graph.get_state(thread("new")).values["total"] == 7


def test_a_finished_siblings_writes_stay_unseen_where_they_need_no_change(world):
    def looks(state):
        return {"total": interrupt("?"), "unit": f"{state['unit']} of {state['total']}"}

    builder = abreast(Money, fee=lambda state: {"total": 2}, looks=looks)
    world.compile(builder).invoke({"total": 1}, T)
    graph = world.compile(builder, migrations=[Migration(values=lambda state: {**state, "unit": "euros"})])
    assert graph.invoke(Command(resume=4), T) == {"total": 7, "unit": "euros of 1"}


def test_an_input_that_waits_is_changed_too(world):
    def build(route):
        return StateGraph(Money).add_node("a", lambda state: {"total": 1}).add_conditional_edges(START, route)

    with pytest.raises(ZeroDivisionError):
        world.compile(build(lambda state: 1 / 0)).invoke({"total": 5}, T)
    graph = world.compile(build(lambda state: "a"), migrations=CENTS)
    assert graph.invoke(None, T) == graph.get_state(T).values == {"total": 501, "unit": "cents"}


@pytest.mark.parametrize("use", ["input", "update", "replay"])
def test_results_that_are_dropped_stay_dropped(world, use):
    builder = abreast(Money, fee=lambda state: {"total": 2}, waits=waits)
    world.compile(builder).invoke({"total": 1}, T)
    graph = world.compile(builder, migrations=CENTS)
    if use == "update":
        graph.update_state(T, {"total": 2}, as_node="waits")
    else:
        graph.invoke(*({"total": 0}, T) if use == "input" else (None, graph.get_state(T).config))
    assert graph.get_state(T).values["total"] == 102


@pytest.mark.parametrize("how", ["inherited", "its own", "both", "remote"])
def test_a_paused_subgraph_is_migrated_once(how):
    def build(outer=(), own=()):
        inner = chain(Money, first=lambda state: {"unit": "x"}, waits=waits).compile(migrations=own)
        builder = StateGraph(Money).add_edge(START, "inner")
        builder.add_node("inner", lambda state: inner.invoke(state), executor=Elsewhere() if how == "remote" else None)
        return builder.compile(saver, migrations=outer)

    saver = InMemorySaver()
    build().invoke({"total": 1}, T)
    graph = build(() if how == "its own" else CENTS, CENTS if how in ("its own", "both") else ())
    graph.invoke(Command(resume=1), T)
    assert graph.invoke(Command(resume=2), T)["total"] == (1 if how == "its own" else 100) + 103


def test_a_subgraph_with_another_state_keeps_its_names_and_values(world):
    inner = chain(Old, ask=old_asks).compile()

    def calls(state):
        return {"unit": inner.invoke({"msgs": ["kept"]})["msgs"]}

    world.compile(chain(Money, ask=calls)).invoke({"total": 1}, T)
    migration = Migration(keys={"msgs": "log"}, nodes={"ask": "approve"}, values=to_cents)
    graph = world.compile(chain(Money, approve=calls), migrations=[migration])
    assert graph.invoke(Command(resume="yes"), T) == {"total": 100, "unit": ["kept", "yes"]}


@dataclass
class Order:
    amount: int


def test_a_class_that_has_moved_is_found_everywhere(world):
    def build(kind):
        def flow(order):
            return [order, task(lambda: kind(2))().result(), interrupt(kind(3)), interrupt("again")]

        return chain(Box, inner=chain(Box, flow=lambda state: {"item": flow(state["item"])}).compile())

    was = dataclass(type("Purchase", (), {"__annotations__": {"amount": int}, "__module__": "shop.old"}))
    old = world.compile(build(was))
    old.invoke({"item": was(1)}, T)
    old.invoke(Command(resume=was(4)), T)
    graph = world.compile(build(Order), migrations=[Migration(classes={"shop.old.Purchase": Order})])
    assert graph.invoke(Command(resume=5), T) == {"item": [Order(1), Order(2), Order(4), 5]}


def test_keys_can_be_swapped_or_dropped(world):
    keys = TypedDict("Keys", dict.fromkeys("abc", int))
    world.compile(chain(keys, x=lambda state: None)).invoke({"a": 1, "b": 2, "c": 3}, T)
    graph = world.compile(
        chain(keys, x=lambda state: None), migrations=[Migration(keys={"a": "b", "b": "a", "c": None})]
    )
    assert graph.get_state(T).values == {"a": 2, "b": 1}
    assert graph.invoke({"a": 3}, T) == graph.get_state(T).values == {"a": 3, "b": 1}


def test_a_lost_key_warns_and_can_still_be_brought_back(world):
    world.compile(chain(Old, x=lambda state: None)).invoke({"msgs": ["kept"]}, T)
    graph = world.compile(chain(Box, x=lambda state: None), migrations=[Migration()], strict=True)
    for use in (lambda: graph.get_state(T), lambda: graph.invoke({"item": 1}, T)):
        with pytest.warns(StepgraphWarning, match="the key 'msgs'"):
            use()
    migrations = [Migration(), Migration(keys={"msgs": "log", "item": None})]
    assert world.compile(chain(Log, "x"), migrations=migrations).get_state(T).values == {"log": ["kept"]}


@pytest.mark.parametrize("finished", [False, True])
def test_an_older_graph_refuses_a_migrated_thread(world, finished):
    builder = abreast(Money, waits=waits)
    old, new = world.compile(builder), world.compile(builder, migrations=CENTS)
    old.invoke({"total": 1}, T)
    for _ in range(1 + finished):
        new.invoke(Command(resume=1), T)
    for use in (lambda: old.get_state(T), lambda: old.invoke(None, T), lambda: old.update_state(T, {})):
        with pytest.raises(GraphChangedError, match="has had 1 migrations, and this graph lists 0"):
            use()


def test_a_function_that_fails_changes_nothing_and_does_not_hide_the_past(world):
    builder = chain(Money, a=lambda state: {"unit": "euros"})
    world.compile(builder).invoke({"total": 1}, T)
    stored = world.stored_bytes()
    for values in (lambda state: state["nothing"], lambda state: None):
        with pytest.raises(GraphChangedError, match="cannot be applied to thread 't'"):
            world.compile(builder, migrations=[Migration(values=values)]).invoke({"total": 1}, T)
    graph = world.compile(builder, migrations=[Migration(values=lambda state: {"unit": state["unit"].upper()})])
    with pytest.warns(StepgraphWarning, match="shown as they were stored"):
        assert [one.values.get("unit") for one in graph.get_state_history(T)] == ["EUROS", None, None]
    assert world.stored_bytes() == stored


def test_an_entrypoint_can_be_renamed_and_its_memory_changed():
    saver = InMemorySaver()

    @entrypoint(saver)
    def ask(number, *, previous):
        return number if previous is None else interrupt("?")

    ask.invoke(2, T)
    paused = ask.invoke(3, T)

    @entrypoint(
        saver,
        migrations=[
            Migration(nodes={"ask": "approve"}, values=lambda state: {"__previous__": [state["__previous__"]]})
        ],
    )
    def approve(number, *, previous):
        return [*previous, number, interrupt("?")]

    assert approve.invoke(answer(paused, 4), T) == [2, 3, 4]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Migration(keys=["a"]), "keys takes a dict"),
        (lambda: Migration(nodes={"a": None}), "nodes takes a dict"),
        (lambda: Migration(nodes={"a": "c", "b": "c"}), "two of them the name 'c'"),
        (lambda: Migration(classes={"a.B": "c.D"}), "classes takes a dict"),
        (lambda: Migration(classes={"Order": Order}), "needs the module"),
        (lambda: Migration(values={}), "values takes a function"),
        (lambda: chain(Log, "a").compile(migrations=Migration()), "a list of Migration"),
    ],
)
def test_a_bad_migration_is_refused_at_once(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


class Mean(BaseChannel):
    """Its snapshot is not its value."""

    held = (0, 0)

    def update(self, values):
        self.held = self.held[0] + sum(values), self.held[1] + len(values)
        return bool(values)

    def get(self):
        if not self.held[1]:
            raise EmptyChannelError
        return self.held[0] / self.held[1]

    def checkpoint(self):
        return self.held

    def from_checkpoint(self, checkpoint):
        twin = type(self)(self.typ)
        if isinstance(checkpoint, tuple):
            twin.held = checkpoint
        return twin


class FinerMean(Mean):
    pass


def scoring(hint):
    return chain(TypedDict("Scores", {"score": hint}), ask=lambda state: interrupt("?"))


MEAN, TOPIC = Annotated[float, Mean], Annotated[list, Topic(float, accumulate=True)]


@pytest.mark.parametrize(
    ("before", "after"), [(MEAN, float), (float, MEAN), (MEAN, TOPIC), (TOPIC, MEAN), (float, TOPIC)]
)
def test_a_snapshot_is_never_taken_by_another_channel(world, before, after):
    old, new = world.compile(scoring(before)), world.compile(scoring(after))
    old.invoke({"score": 8}, T)
    world.saver.prune(["t"])
    for use in (lambda: new.get_state(T), lambda: new.invoke(None, T), lambda: new.invoke({"score": 1}, T)):
        with pytest.raises(GraphChangedError, match=r"\(from .*'score' at checkpoint"):
            use()
    dropped = world.compile(scoring(after), migrations=[Migration(keys={"score": None})])
    dropped.invoke({"score": 2}, T)
    assert dropped.get_state(T).values["score"] in (2, [2])


def test_the_error_names_the_distribution_and_its_version():
    scoring(Annotated[int, NamedBarrierValue(int, {7, 8})]).compile(saver := InMemorySaver()).invoke({"score": 8}, T)
    with pytest.raises(GraphChangedError, match=r"NamedBarrierValue \(from stepgraph \d+\.\d+"):
        scoring(float).compile(saver).get_state(T)


@pytest.mark.parametrize("order", [1, -1])
def test_a_topic_and_a_reducer_can_stand_in_for_each_other(world, order):
    old, new = (world.compile(scoring(hint)) for hint in [TOPIC, Annotated[list, operator.add]][::order])
    old.invoke({"score": [1.0]}, T)
    new.invoke({"score": [2.0]}, T)
    assert old.get_state(T).values == new.get_state(T).values == {"score": [1.0, 2.0]}


def test_a_topic_does_not_take_a_dict_for_its_keys():
    scoring(dict).compile(saver := InMemorySaver()).invoke({"score": {"ann": 8}}, T)
    with pytest.raises(GraphChangedError, match="not a dict"):
        scoring(TOPIC).compile(saver).get_state(T)


def test_a_snapshot_can_be_converted_or_go_to_a_subclass(world):
    world.compile(scoring(MEAN)).invoke({"score": 8}, T)
    assert world.compile(scoring(Annotated[float, FinerMean])).get_state(T).values == {"score": 8}
    graph = world.compile(
        scoring(float), migrations=[Migration(values=lambda old: {"score": operator.truediv(*old["score"])})]
    )
    assert graph.invoke(Command(resume={}), T) == graph.get_state(T).values == {"score": 8}


def test_a_subclass_that_shows_another_value_stores_what_it_holds(world):
    from stepgraph.channels import LastValue

    class Doubled(LastValue):
        def get(self):
            return super().get() * 2

    graph = world.compile(scoring(Annotated[int, Doubled]))
    graph.invoke({"score": 1}, T)
    assert graph.get_state(T).values == {"score": 2}


class Basket(TypedDict):
    prices: Annotated[list, operator.add]
    total: int
    note: str


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (lambda state: {**state, "prices": [100 * price for price in state["prices"]]}, None),
        (lambda state: {"prices": state["prices"], "note": "no total"}, None),
        (lambda state: {**state, "total": 100 * state["total"]}, {"prices": [1, 5], "total": 600, "note": ""}),
        (lambda state: {**state, "note": "new"}, {"prices": [1, 5], "total": 6, "note": "new"}),
    ],
)
@pytest.mark.parametrize("layout", [chain, abreast])
def test_a_paused_writes_only_subgraph_never_passes_up_writes_of_the_old_shape(values, expected, layout):
    def shop(**options):
        inner = layout(
            Basket, quote=lambda state: {"prices": [5], "total": 6}, ask=lambda state: interrupt("ok?") and {}
        )
        builder = StateGraph(Basket).add_node("inner", inner.compile(), writes_only=True).add_edge(START, "inner")
        return builder.compile(saver, **options)

    saver = InMemorySaver()
    shop().invoke({"prices": [1], "total": 1, "note": ""}, T)
    upgraded = shop(migrations=[Migration(values=values)])
    if expected:
        assert upgraded.invoke(Command(resume="yes"), T) == expected
    else:
        with pytest.raises(GraphChangedError, match="writes_only subgraph that has written to"):
            upgraded.invoke(Command(resume="yes"), T)
        assert upgraded.invoke({"total": 0}, T)["__interrupt__"][0].value == "ok?"


def test_a_writes_only_subgraph_goes_on_if_only_a_class_in_its_writes_has_changed():
    def shop(fields, migration):
        item = make_dataclass("Item", fields)
        inner = chain(Basket, quote=lambda state: {"prices": [item(5)]}, ask=lambda state: interrupt("ok?") and {})
        builder = StateGraph(Basket).add_node("inner", inner.compile(), writes_only=True).add_edge(START, "inner")
        return item, builder.compile(saver, migrations=migration(item))

    saver = InMemorySaver()
    old, graph = shop(["price"], lambda item: [])
    graph.invoke({"note": "old"}, T)

    def noted(item):
        return [Migration(classes={f"{old.__module__}.Item": item}, values=lambda state: {**state, "note": "new"})]

    item, graph = shop(["price", ("count", int, 1)], noted)
    result = graph.invoke(Command(resume="yes"), T)
    assert (result["prices"], result["note"]) == ([item(5, 1)], "new")


def test_an_input_of_pairs_that_are_not_writes_is_left_as_it_is():
    def flow(**options):
        return entrypoint(checkpointer=saver, **options)(lambda order: [order, interrupt("ok?")])

    saver, order = InMemorySaver(), [({"sku": "tea"}, 2)]
    flow().invoke(order, T)
    assert flow(migrations=RENAMED).invoke(Command(resume="yes"), T) == [order, "yes"]


def test_a_waiting_write_to_a_key_that_the_graph_has_lost_is_not_dropped_in_silence():
    saver = InMemorySaver()
    abreast(Old, done=lambda state: {"msgs": ["lost"]}, ask=old_asks).compile(saver).invoke({"msgs": []}, T)
    moved = Migration(values=lambda state: {"log": state["msgs"]})
    with pytest.warns(StepgraphWarning, match="waiting write to 'msgs'"):
        abreast(Log, done=says("done"), ask=asks("?")).compile(saver, migrations=[moved]).get_state(T)
