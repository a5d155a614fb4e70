import subprocess
import sys

SCRIPT = """
import dataclasses, operator, sys, typing
import attrs
from stepgraph.graph import START, StateGraph
from stepgraph.types import Send

Log = typing.Annotated[list, operator.add]
for schema in (
    typing.TypedDict("State", {"log": Log}),
    dataclasses.make_dataclass("State", [("log", Log)]),
    attrs.make_class("State", {"log": attrs.field(type=Log)}),
):
    builder = StateGraph(schema).add_node("a", lambda _, runtime: {"log": [1]})
    graph = builder.add_conditional_edges(START, lambda _: [Send("a", 0)] * 2).compile()
    assert graph.invoke({}) == {"log": [1, 1]} and list(graph.stream({}, stream_mode="debug"))
print(*sys.modules)
"""


def test_a_plain_graph_imports_nothing_heavy():
    modules = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True).stdout.split()
    packages = {module.partition(".")[0] for module in modules}
    assert "stepgraph" in packages
    assert not packages & {"pydantic", "asyncio", "langchain_core", "langgraph", "msgpack", "rich", "sqlite3"}


FIRST_REQUEST = """
import sys
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import START, StateGraph

graph = StateGraph(dict).add_node("a", lambda state: state).add_edge(START, "a").compile(InMemorySaver())
before = set(sys.modules)
graph.invoke({"text": "long " * 1000}, {"configurable": {"thread_id": "t"}})
print(*set(sys.modules) - before)
"""


def test_a_first_request_does_not_wait_for_the_storing_layers_to_load():
    done = subprocess.run([sys.executable, "-c", FIRST_REQUEST], capture_output=True, text=True, check=True)
    assert not [
        name for name in done.stdout.split() if name.startswith(("stepgraph._storage", "stepgraph._run.persist"))
    ]
