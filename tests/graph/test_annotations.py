"""Annotations as people write them: aliases, forward references, and names that only a type checker sees."""

import sys
import types

import pytest

from kernel.graphs import wire
from stepgraph.errors import StepgraphWarning
from stepgraph.graph import StateGraph

HEAD = """
import dataclasses, operator
from typing import *
import attrs, pydantic
from typing_extensions import TypeAliasType
from stepgraph.types import Command
T, U = TypeVar("T"), TypeVar("U")
"""
STRINGS = "from __future__ import annotations"
LAZY = pytest.param("", id="lazy", marks=pytest.mark.skipif(sys.version_info < (3, 14), reason="new in 3.14"))
deferred = pytest.mark.parametrize("future", [pytest.param(STRINGS, id="strings"), LAZY])
CLASSES = ["class State(TypedDict)", "@dataclasses.dataclass\nclass State", "@attrs.define\nclass State"]


@pytest.fixture
def module(monkeypatch):
    def run(source, future=""):
        made = types.ModuleType("users_module")
        monkeypatch.setitem(sys.modules, made.__name__, made)
        exec(future + HEAD + source, vars(made))
        return made

    return run


def reduces(schema):
    return wire("^>a>b", schema).compile().invoke({"log": ["in"]}) == {"log": ["in", "a", "b"]}


ALIASES = """
Log = TypeAliasType("Log", Annotated[list[T], operator.add], type_params=(T,))
Second = TypeAliasType("Second", Annotated[U, "doc"], type_params=(T, U))
Same = TypeAliasType("Same", T, type_params=(T,))
Words = TypeAliasType("Words", Log[str])
Quoted = TypeAliasType("Quoted", "Annotated[list[T], operator.add]", type_params=(T,))
"""


@pytest.mark.parametrize(
    "hint", ["Log[str]", "Words", "Same[Words]", "Second[int, Words]", "Quoted[str]", "Words | None"]
)
@pytest.mark.parametrize("header", [*CLASSES, "class State(pydantic.BaseModel)"])
def test_a_generic_alias_keeps_its_reducer(module, header, hint):
    assert reduces(module(f"{ALIASES}{header}:\n    log: {hint}").State)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the type statement is new in 3.12")
def test_the_type_statement_may_name_a_key_or_the_schema(module):
    source = "type Log[T] = Annotated[list[T], operator.add]\nclass Keys(TypedDict):\n    log: Log[str]\n"
    assert reduces(module(source + "type State = Keys").State)
    with pytest.raises(ValueError, match=r"Keys.*'Order'.*'log'"):
        StateGraph(module(source.replace("list[T]", "list[Order]")).Keys)


def test_a_reducer_may_be_the_argument_of_a_generic_schema(module):
    found = module("""
Log = Annotated[list, operator.add]
class Base(TypedDict, Generic[T]):
    log: T
class Middle(Base[U], Generic[T, U]): ...
class State(Middle[int, Log]): ...
""")
    assert reduces(found.Base[found.Log]) and reduces(found.State)


@deferred
@pytest.mark.parametrize("inner", ["Order", "shop.Order | None", "Table[str, Order]"])
@pytest.mark.parametrize("header", CLASSES)
def test_an_undefined_name_inside_a_type_leaves_its_reducer_alone(module, future, header, inner):
    assert reduces(module(f"{header}:\n    log: Annotated[list[{inner}], operator.add]", future).State)


@deferred
@pytest.mark.parametrize("hint", ["Log", "Log | None", "Annotated[list, add]", "Annotated[list, make()]"])
@pytest.mark.parametrize("header", CLASSES)
def test_an_undefined_name_that_may_hide_a_reducer_is_an_error_until_it_is_defined(module, future, header, hint):
    source = f"{header}:\n    log: {hint}\n"
    with pytest.raises(ValueError, match=r"State.*'(Log|add|make).*not defined.*module level"):
        StateGraph(module(source, future).State)
    names = "add = operator.add; Log = Annotated[list, add]; make = lambda: add"
    assert reduces(module(source + names, future).State)


@deferred
@pytest.mark.parametrize("header", ["class State(pydantic.BaseModel)", "@pydantic.dataclasses.dataclass\nclass State"])
def test_pydantic_may_name_a_class_that_is_defined_later(module, future, header):
    source = f"{header}:\n    log: Annotated[list[Word], operator.add]\n"
    assert reduces(module(source + "Word = str", future).State)
    unfinished = module(source, future)
    graph = wire("^>a", unfinished.State).compile()
    unfinished.Word = str
    assert graph.invoke({"log": ["in"]}) == {"log": ["in", "a"]}


@deferred
def test_a_model_warns_of_a_name_that_may_hide_a_reducer(module, future):
    with pytest.warns(StepgraphWarning, match="State.*'Log'.*'log'"):
        StateGraph(module("class State(pydantic.BaseModel):\n    log: Log", future).State)


@deferred
def test_a_reducer_may_be_annotated_with_undefined_names(module, future):
    source = "def add(a: Seq, b: Seq) -> Seq:\n    return a + b\nclass State(TypedDict):\n    log: Annotated[list, add]"
    assert reduces(module(source, future).State)


NAMES = """
A, B = Literal["a"], Literal["b"]
Both = TypeAliasType("Both", Union[A, B])
class State(TypedDict):
    n: int
"""


def targets(builder):
    for name in "abc":
        builder.add_node(name, lambda state: None)
    return {edge.target for edge in builder.compile().get_graph().edges if edge.source == "pick"}


@pytest.mark.parametrize("future", ["", STRINGS])
@pytest.mark.parametrize("hint", ["A | B", "Both", "Annotated[Both, 'doc']", "Literal[Both]", "Union['A', B]"])
def test_a_routers_union_of_literals_gives_its_edges(module, future, hint):
    found = module(f"{NAMES}def route(state) -> {hint}: ...", future)
    builder = StateGraph(found.State).add_node("pick", lambda state: None).set_entry_point("pick")
    assert targets(builder.add_conditional_edges("pick", found.route)) == {"a", "b"}


@pytest.mark.parametrize("hint", ["A | B", "Both", "Literal[Both]", "A | Literal['gone']", "Literal['a', Undefined]"])
def test_a_routers_union_that_is_out_of_date_does_not_stop_it(module, hint):
    found = module(f"{NAMES}def route(state) -> {hint}:\n    return 'c'", STRINGS)
    builder = StateGraph(found.State).add_node("a", lambda state: None).add_node("b", lambda state: None)
    graph = builder.add_node("c", lambda state: {"n": 1}).set_conditional_entry_point(found.route).compile()
    assert graph.invoke({"n": 0}) == {"n": 1}
    assert "gone" not in graph.get_graph().draw_mermaid()


@pytest.mark.parametrize("hint", ["Command[A | Literal['gone']]", "Command[Literal['a', 'gone']] | Undefined"])
def test_a_commands_union_that_is_out_of_date_gives_the_edges_that_exist(module, hint):
    found = module(f"{NAMES}def pick(state) -> {hint}: ...", STRINGS)
    assert targets(StateGraph(found.State).add_node(found.pick).set_entry_point("pick")) == {"a"}


def test_a_plain_literal_must_name_nodes(module):
    source = "def pick(state) -> Command[Literal['gone']] | None: ...\ndef route(state) -> Literal['gone']: ..."
    found = module(NAMES + source, STRINGS)
    with pytest.raises(ValueError, match="unknown node 'gone'"):
        StateGraph(found.State).add_node(found.pick).set_entry_point("pick").compile()
    with pytest.raises(ValueError, match="unknown node 'gone'"):
        StateGraph(found.State).set_conditional_entry_point(found.route).compile()


def test_a_router_that_may_return_more_than_literals_is_not_held_to_them(module):
    found = module(f"{NAMES}def route(state) -> A | str:\n    return 'b'")
    builder = StateGraph(found.State).add_node("a", lambda state: None).add_node("b", lambda state: {"n": 1})
    assert builder.set_conditional_entry_point(found.route).compile().invoke({"n": 0}) == {"n": 1}


@pytest.mark.parametrize(
    "hint", ["Command[A | B]", "Command[Both]", "Command[A] | Command[B] | None", "Command[Both] | Undefined[str]"]
)
def test_a_commands_union_of_literals_gives_its_edges(module, hint):
    found = module(f"{NAMES}def pick(state) -> {hint}: ...", STRINGS)
    assert targets(StateGraph(found.State).add_node(found.pick).set_entry_point("pick")) == {"a", "b"}
