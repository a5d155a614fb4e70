"""A channel package is used by name alone."""

from installs.environments import ROOT, environment, run

PROGRAM = """
from typing import Annotated, TypedDict
from stepgraph import channel
from stepgraph.graph import START, StateGraph

class State(TypedDict):
    recent: Annotated[list, channel("Window", size=3)]
    token: Annotated[str, channel("Expiring", steps=1)]
    status: Annotated[str, channel("Changed")]
    jobs: Annotated[list, channel("PriorityQueue")]

builder = StateGraph(State)
for name in ("a", "b", "skipped", "quorum", "arrived"):
    builder.add_node(name, lambda state, name=name: {"recent": name})
builder.add_edge(START, "a").add_edge(START, "b")
builder.add_edge(["a", "b", "skipped"], "quorum", join=channel("Quorum", k=2))
builder.add_edge(["quorum", "skipped"], "arrived", join=channel("Arrived"))
print(builder.compile().invoke({"token": "t", "status": "ok", "jobs": [2, 1]}))
"""


def test_a_graph_uses_the_channels_by_name_once_the_package_is_installed(tmp_path):
    scripts = environment(tmp_path / "venv", ROOT)
    assert "Install stepgraph-channels" in run(scripts / "python", "-c", PROGRAM, cwd=tmp_path, code=1)

    run(scripts / "pip", "install", "-q", ROOT / "contrib/stepgraph-channels")

    printed = run(scripts / "python", "-c", PROGRAM, cwd=tmp_path)
    assert printed == "{'recent': ['b', 'quorum', 'arrived'], 'status': 'ok', 'jobs': [1, 2]}\n"
