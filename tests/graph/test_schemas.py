import dataclasses
import operator
from typing import Annotated, ClassVar, Generic, NamedTuple, NotRequired, Optional, TypedDict, TypeVar

import attrs
import pydantic
import pytest

import stepgraph
from kernel.graphs import both, returning, wire
from stepgraph.graph import START, StateGraph
from stepgraph.types import Send

Log = Annotated[list[str], operator.add]
T = TypeVar("T")


class Plain(TypedDict):
    count: int
    log: NotRequired[Log]


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Data:
    kind: ClassVar[str] = "data"
    count: int = 0
    log: Log = dataclasses.field(default_factory=lambda: ["default"])


@attrs.frozen
class Attrs:
    count: int = 0
    log: Log = attrs.Factory(lambda: ["default"])


class Model(pydantic.BaseModel):
    count: int = 0
    log: Log = ["default"]


class Tuple(NamedTuple):
    count: int
    log: Log


class Base(TypedDict, Generic[T]):
    count: T


class Derived(Base[int]):
    log: "Log"


CLASSES = pytest.mark.parametrize("schema", [Data, Attrs, Model])


@both
@pytest.mark.parametrize("schema", [Plain, Derived, Data, Attrs, Model, Tuple])
def test_nodes_and_routers_get_the_schemas_type_and_may_return_it(run, schema):
    given, seen = schema(count=1, log=["in"]), []
    builder = wire("^>a b", schema, a=run.node(lambda state: seen.append(state) or schema(count=2, log=["a"])))
    builder.add_conditional_edges("a", lambda state: seen.append(state) or "b")
    assert run.invoke(builder.compile(), given) == {"count": 2, "log": ["in", "a", "b"]}
    assert seen == [given, schema(count=2, log=["in", "a"])]


@CLASSES
def test_a_reducer_field_starts_from_its_default_only_if_the_first_input_omits_it(schema):
    graph = wire("^>a", schema).compile()
    assert graph.invoke({})["log"] == graph.invoke({})["log"] == ["default", "a"]
    assert graph.invoke({"log": ["in"]})["log"] == ["in", "a"]
    stored, config = (
        graph.copy({"checkpointer": stepgraph.checkpointer("memory")}),
        {"configurable": {"thread_id": "t"}},
    )
    stored.invoke({}, config)
    assert stored.invoke({}, config)["log"] == ["default", "a", "a"]


@CLASSES
def test_a_plain_default_is_seen_by_nodes_but_is_not_state(schema):
    graph = wire("^>a", schema, a=lambda state: {"log": [str(state.count)]}).compile()
    assert graph.invoke({"log": []}) == {"log": ["0"]}


@CLASSES
def test_version_two_gives_the_output_as_the_schemas_type(schema):
    output = wire("^>a", schema).compile().invoke({"count": 3}, version="v2")
    assert output.value == schema(count=3, log=["default", "a"])


def test_pydantic_coerces_and_validates_what_a_node_reads():
    graph = wire("^>a", Model, a=lambda state: {"count": state.count + 1}).compile()
    assert graph.invoke({"count": "1"})["count"] == 2
    with pytest.raises(pydantic.ValidationError, match="count"):
        graph.invoke({"count": "one"})


def test_a_models_unset_none_does_not_wipe_the_state():
    class Partial(pydantic.BaseModel):
        kept: int | None = None
        wiped: int | None = None

    graph = wire("^>a", Partial, a=returning(Partial(wiped=None))).compile()
    assert graph.invoke({"kept": 1, "wiped": 2}) == {"kept": 1, "wiped": None}


def test_fields_whose_argument_has_another_name_or_none():
    class Aliased(pydantic.BaseModel):
        count: int = pydantic.Field(alias="Count")

    @attrs.define
    class Renamed:
        count: int = attrs.field(alias="number")

    @dataclasses.dataclass
    class Later:
        count: int = dataclasses.field(init=False, default=0)

    for schema in (Aliased, Renamed, Later):
        assert wire("^>a", schema, a=lambda state: {"count": state.count + 1}).compile().invoke({"count": 1}) == {
            "count": 2
        }


@both
def test_input_output_and_node_schemas_each_see_their_own_keys(run):
    class Question(TypedDict):
        question: str

    class Answer(TypedDict):
        answer: str

    class Whole(Question, Answer):
        draft: str

    class Notes(TypedDict):
        notes: str

    seen = {}

    def think(state):
        seen["think"] = state
        return {"draft": "d", "notes": "n"}

    def write(state: Notes):
        seen["write"] = state
        return {"answer": "a"}

    builder = StateGraph(Whole, input_schema=Question, output_schema=Answer).add_sequence([think, run.node(write)])
    builder.add_node("check", lambda state: seen.update(check=state), input_schema=Question)
    builder.add_edge(START, "think").add_edge("think", "check")
    assert run.invoke(builder.compile(), {"question": "q", "draft": "smuggled"}) == {"answer": "a"}
    assert seen == {"think": {"question": "q"}, "write": {"notes": "n"}, "check": {"question": "q"}}


@both
@pytest.mark.parametrize(("schema", "expected"), [(Log, ["in", "a", "b"]), (list, ["b"])])
def test_any_other_type_is_one_whole_value(run, schema, expected):
    assert run.invoke(wire("^>a>b", schema, a=returning(["a"]), b=returning(["b"])).compile(), ["in"]) == expected


def test_a_sends_argument_is_not_turned_into_the_schema():
    graph = wire("^>a", Model, a=returning(Send("b", "raw")), b=lambda given: {"log": [given]}).compile()
    assert graph.invoke({"log": []}) == {"log": ["raw"]}


@pytest.mark.parametrize(
    "hint",
    [
        Annotated[list, "doc", operator.add],
        Annotated[list, operator.add, "doc"],
        Annotated[Log, pydantic.Field(description="doc")],
        Annotated[list, operator.add, pydantic.AfterValidator(list)],
        Optional[Log],  # noqa: UP045
        Annotated[list | None, operator.add],
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["TypedDict", "dataclass", "pydantic"])
def test_a_reducer_is_found_anywhere_in_an_annotation(hint, kind):
    schema = {
        "TypedDict": lambda: TypedDict("State", {"log": hint}),
        "dataclass": lambda: dataclasses.make_dataclass("State", [("log", hint)]),
        "pydantic": lambda: pydantic.create_model("State", log=(hint, ...)),
    }[kind]()
    assert wire("^>a>b", schema).compile().invoke({"log": ["in"]}) == {"log": ["in", "a", "b"]}


def test_a_key_may_be_plain_in_one_schema_and_reduced_in_another():
    builder = StateGraph(Plain, output_schema=TypedDict("Output", {"log": list}))
    graph = builder.add_node("a", returning({"log": ["a"]})).add_edge(START, "a").compile()
    assert graph.invoke({"log": ["in"]}) == {"log": ["in", "a"]}
    assert list(graph.get_output_jsonschema()["properties"]) == ["log"]
