import subprocess
import sys

SCRIPT = """
from dataclasses import dataclass
from typing import Any, TypedDict

import stepgraph
from stepgraph.graph import START, StateGraph
from stepgraph.types import interrupt

@dataclass
class Item:
    price: int

class State(TypedDict):
    item: Any
    total: int

builder = StateGraph(State).add_node("ask", lambda state: {"total": state["item"].price * interrupt("How many?")})
graph = builder.add_edge(START, "ask").compile(stepgraph.checkpointer("sqlite:///shop.db"))

if __name__ == "__main__":
    graph.invoke({"item": Item(3)}, {"configurable": {"thread_id": "t"}})
"""


def test_a_thread_that_a_script_began_resumes_with_the_scripts_own_classes(tmp_path):
    (tmp_path / "shop.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "shop.py"], cwd=tmp_path, check=True)
    command = [sys.executable, "-m", "stepgraph", "run", "shop.py:graph", "--thread", "t", "--resume", "2"]
    assert '"total": 6' in subprocess.check_output(command, cwd=tmp_path, text=True)
