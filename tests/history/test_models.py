"""What is left out of a stored model: excluded fields, and private attributes that cannot be stored."""

import dataclasses
import threading
import warnings
from typing import Annotated, Any, TypedDict

import pydantic
import pydantic.v1
import pytest

from durability.support import Box, T, chain
from history.samples import holder, reloaded
from stepgraph.cache.memory import InMemoryCache
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import SerializationError, StepgraphWarning
from stepgraph.func import entrypoint, task
from stepgraph.graph import START, StateGraph
from stepgraph.types import CachePolicy, Command, Send, interrupt


class Login(pydantic.BaseModel):
    password: str = pydantic.Field("", exclude=True)
    user: str = "ann"
    _lock: Any = pydantic.PrivateAttr(default_factory=threading.Lock)
    _tries: list = pydantic.PrivateAttr(default_factory=list)


class OldLogin(pydantic.v1.BaseModel):
    password: str = pydantic.v1.Field("", exclude=True)
    user: str = "ann"
    _lock: Any = pydantic.v1.PrivateAttr(default_factory=threading.Lock)
    _tries: list = pydantic.v1.PrivateAttr(default_factory=list)


@pydantic.dataclasses.dataclass
class DataLogin:
    password: Annotated[str, pydantic.Field(exclude=True)] = ""
    user: str = "ann"
    _lock: Any = dataclasses.field(default_factory=threading.Lock)
    _tries: list = dataclasses.field(default_factory=list)


each_login = pytest.mark.parametrize("kind", [Login, OldLogin, DataLogin])


@each_login
def test_an_excluded_field_and_a_private_lock_return_to_their_defaults(kind):
    login = kind(user="bob", password="made-up")
    login._tries.append(1)
    with login._lock:
        back = reloaded({"nested": [login]})["nested"][0]
    assert (type(back), back.user, back.password, back._tries) == (kind, "bob", "", [1])
    assert back._lock.acquire(blocking=False)
    assert login.password == "made-up"


@each_login
def test_the_live_run_sees_an_excluded_field(kind):
    graph = chain(Box, put=lambda s: {"item": kind(password="made-up")}, use=lambda s: {"item": s["item"].password})
    assert graph.compile(InMemorySaver()).invoke({"item": 0}, T) == {"item": "made-up"}


@each_login
def test_an_excluded_field_tells_two_cache_keys_apart(kind):
    runs = []
    builder = StateGraph(Box).add_node("n", lambda s: runs.append(s["item"].password), cache_policy=CachePolicy())
    graph = builder.add_edge(START, "n").compile(cache=InMemoryCache())
    for password in "abab":
        graph.invoke({"item": kind(password=password)})
    assert runs == ["a", "b"]


def test_sends_questions_and_answers_are_stored_the_same_way():
    seen = []

    def ask(sent):
        answer = interrupt(Login(user="asked", password="made-up"))
        interrupt("Sure?")
        seen.extend([sent, answer])

    builder = StateGraph(Box).add_node(ask)
    builder.add_conditional_edges(START, lambda state: Send("ask", Login(user="sent", password="made-up")))
    graph = builder.compile(InMemorySaver())
    graph.invoke({"item": 0}, T)
    seen.append(graph.get_state(T).interrupts[0].value)
    graph.invoke(Command(resume=OldLogin(user="answered", password="made-up")), T)
    graph.invoke(Command(resume=True), T)
    assert [(login.user, login.password) for login in seen] == [("asked", ""), ("sent", ""), ("answered", "")]


def test_a_task_result_is_stored_the_same_way():
    @task
    def log_in():
        return OldLogin(user="bob", password="made-up")

    @entrypoint(checkpointer=InMemorySaver())
    def flow(_):
        login = log_in().result()
        interrupt("Go on?")
        return login.user, login.password

    flow.invoke(0, T)
    assert flow.invoke(Command(resume=True), T) == ("bob", "")


def client(**defaults):
    class Client(pydantic.BaseModel):
        key: str = pydantic.Field(exclude=True, **defaults)
        _socket: Any = pydantic.PrivateAttr(**defaults)

    made = Client(key="made-up")
    made._socket = threading.Lock()
    return made


def test_with_no_default_they_read_back_unset_and_the_first_write_warns():
    value = client()
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        back = reloaded(reloaded([value, value])[0])
    assert [(one.category, str(one.message).split()[0].rpartition(".")[2]) for one in seen] == [
        (StepgraphWarning, "key"),
        (StepgraphWarning, "_socket"),
    ]
    assert not hasattr(back, "key") and not hasattr(back, "_socket")


def test_giving_them_a_default_ends_the_warning():
    back = reloaded(client(default=None))
    assert (back.key, back._socket) == (None, None)


class Tree(pydantic.BaseModel):
    children: list["Tree"] = []
    _parent: Any = None


def test_a_private_link_back_to_its_holder_returns_to_its_default():
    root = Tree(children=[Tree() for _ in range(50)])
    for child in root.children:
        child._parent = root
    assert [child._parent for child in reloaded(root).children] == [None] * 50


def test_a_private_attribute_that_is_too_large_is_refused():
    tree = Tree()
    tree._parent = ["x" * 2**20] * 2**10
    with pytest.raises(SerializationError, match="256 MiB"):
        reloaded(tree)


def test_a_v1_model_is_rebuilt_without_its_validators():
    class Order(pydantic.v1.BaseModel, extra="allow", frozen=True):
        n: int
        note: str = ""
        double = pydantic.v1.validator("n", allow_reuse=True)(lambda cls, n: n * 2)

    order = Order(n=1, gift=(1,))
    back = reloaded(order)
    assert (type(back), back, back.__fields_set__, hash(back)) == (Order, order, {"n", "gift"}, hash(order))


def test_a_v1_model_may_move_to_pydantic_2():
    saver = InMemorySaver()
    holder(saver, OldLogin(user="bob")).invoke({"item": 0}, T)
    moved = pydantic.create_model("OldLogin", __module__=__name__, user=(str, ...))
    graph = chain(TypedDict("Later", {"item": moved}), put=dict).compile(saver)
    back = graph.get_state(T).values["item"]
    assert (type(back), back.model_dump()) == (moved, {"user": "bob"})
