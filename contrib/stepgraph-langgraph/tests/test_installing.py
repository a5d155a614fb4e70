"""When `import langgraph` gives stepgraph's objects, and when it does not."""

import os
import subprocess
import sys

import pytest

WHOSE = "from langgraph.types import Command; print(Command.__module__.partition('.')[0])"
INSTALL = "import stepgraph.compat; stepgraph.compat.install(); "


def python(program, switch=""):
    environment = {**os.environ, "STEPGRAPH_AS_LANGGRAPH": switch}
    return subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)


def test_importing_the_package_changes_nothing():
    program = "import stepgraph.compat, stepgraph_langgraph, langgraph; print(len(langgraph.__path__))"
    assert python(program).stdout == "1\n"


def test_install_reaches_child_processes_and_may_be_repeated():
    child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {WHOSE!r}])"
    assert python(f"{INSTALL}{WHOSE}; {INSTALL}{child}").stdout.split() == ["stepgraph", "stepgraph"]


def test_the_variable_needs_no_edit_and_loads_nothing_until_langgraph_is_imported():
    assert python(f"import sys; print('stepgraph' in sys.modules); {WHOSE}", "1").stdout.split() == [
        "False",
        "stepgraph",
    ]


def test_the_variable_can_say_no():
    assert python("import langgraph; print(len(langgraph.__path__))", "0").stdout == "1\n"


def test_an_unclear_value_stops_the_program():
    done = python("print('ran')", "maybe")
    assert (done.returncode, done.stdout) == (2, "")
    assert "STEPGRAPH_AS_LANGGRAPH must be 1 or 0" in done.stderr


def test_an_install_that_comes_too_late_is_refused():
    assert "RuntimeError: LangGraph has already been imported" in python(f"import langgraph; {INSTALL}").stderr


def test_a_graph_without_messages_never_loads_langchain():
    program = """
import sys
from langgraph.graph import START, StateGraph
print(StateGraph(int).add_node("add", lambda n, config: n + 1).add_edge(START, "add").compile().invoke(1))
print("langchain_core" in sys.modules)
"""
    assert python(program, "1").stdout.split() == ["2", "False"]


def test_without_the_package_compat_says_what_to_install(monkeypatch):
    import stepgraph.compat

    monkeypatch.setitem(sys.modules, "stepgraph_langgraph", None)
    with pytest.raises(ImportError, match="contrib/stepgraph-langgraph"):
        stepgraph.compat.install()
