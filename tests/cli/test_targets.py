import sys
from pathlib import Path

import pytest

from cli.commands import stepgraph, write_app

NAMED = """
def name(state):
    return {"value": __name__}
graph = chain(name)
builder = graph.builder
class Graphs:
    main = graph
"""


@pytest.mark.parametrize("target", ["app.py:graph", "./app.py:graph", "app:graph", "app:Graphs.main"])
def test_a_file_and_its_module_name_load_the_same_module(target):
    write_app(NAMED)
    assert stepgraph("run", target).json["value"] == "app"


def test_a_file_can_import_its_neighbours():
    write_app(NAMED, "my graphs/neighbour.py")
    write_app("from neighbour import graph", "my graphs/my-app.v2.py")
    assert stepgraph("run", f"{Path.cwd()}/my graphs/my-app.v2.py:graph").json["value"] == "neighbour"


def test_a_file_in_a_package_can_use_relative_imports():
    write_app("", "src/shop/__init__.py")
    write_app(NAMED, "src/shop/parts.py")
    write_app("from .parts import graph", "src/shop/app.py")
    assert stepgraph("run", "src/shop/app.py:graph").json["value"] == "shop.parts"


def test_a_file_named_like_a_standard_module_does_not_replace_it():
    write_app(NAMED, "types.py")
    assert stepgraph("run", "types.py:graph").json["value"] == "types_"
    assert hasattr(sys.modules["types"], "SimpleNamespace")


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("app.py", "FILE_OR_MODULE:NAME"),
        ("app.py:", "FILE_OR_MODULE:NAME"),
        (":graph", "FILE_OR_MODULE:NAME"),
        ("ap.py:graph", "Did you mean 'app.py'?"),
        ("nowhere/app.py:graph", "There is no file"),
        ("nowhere.app:graph", "There is no module 'nowhere.app'"),
        ("./notes.txt:graph", "not a Python file"),
        ("app.py:grahp", "Did you mean 'graph'?"),
        ("json:graph", "graph = builder.compile()"),
        ("app.py:builder", "builder.compile()"),
        ("app.py:name", "not a compiled graph"),
    ],
)
def test_a_bad_target_gets_its_cause_and_remedy(target, said):
    write_app(NAMED)
    Path("notes.txt").write_text("notes")
    assert said in stepgraph("run", target).message()


@pytest.mark.parametrize("target", ["app.py:graph", "app:graph"])
@pytest.mark.parametrize(("source", "error"), [("import absent", "ModuleNotFoundError"), ("def (", "SyntaxError")])
def test_a_failing_import_shows_the_users_line_alone(target, source, error):
    write_app(source)
    result = stepgraph("run", target)
    assert result.code == 1 and source in result.err and error in result.err
    assert result.err.count('File "') == 1


def test_a_mistake_in_building_gives_the_message_and_the_line():
    write_app("graph = StateGraph(State).add_edge(START, 'ghost').compile()")
    message = stepgraph("run", "app.py:graph").message(code=1)
    assert "unknown node 'ghost'" in message and "app.py, line 12" in message
