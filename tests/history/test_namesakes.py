"""Two loaded classes with one name are never mistaken for each other."""

import collections
import dataclasses
import enum
import sys
import types
from pathlib import Path
from typing import Any, TypedDict

import pydantic
import pytest

from durability.support import T, chain, run_python
from history.samples import reloaded
from stepgraph._storage.values.classes import Classes
from stepgraph.checkpoint.memory import InMemorySaver

FACTORIES = {
    "model": lambda field: pydantic.create_model("Form", **{field: (int, 1)})(),
    "dataclass": lambda field: dataclasses.make_dataclass("Form", [field])(1),
    "named tuple": lambda field: collections.namedtuple("Form", field)(1),
    "enum": lambda field: enum.Enum("Form", field)[field],
    "subclass": lambda field: type("Form", (str,), {})(field),
    "exception": lambda field: type("Form", (Exception,), {})(field),
}


def stored(hints, values):
    graph = chain(TypedDict("State", hints), put=lambda state: values).compile(InMemorySaver())
    graph.invoke({}, T)
    return graph.get_state(T).values


@pytest.mark.parametrize("fields", ["ab", "aa"])
@pytest.mark.parametrize("declared", ["both", "one", "neither"])
@pytest.mark.parametrize("sort", FACTORIES)
def test_classes_from_one_factory_keep_apart(sort, declared, fields):
    one, two = map(FACTORIES[sort], fields)
    hints = {"one": Any if declared == "neither" else type(one), "two": type(two) if declared == "both" else Any}
    back = stored({**hints, "mixed": list}, {"one": one, "two": two, "mixed": [two, one]})
    assert list(map(type, [back["one"], back["two"], *back["mixed"]])) == list(map(type, [one, two, two, one]))


PROGRAM = """
import sys, pydantic, stepgraph
from typing import Any, TypedDict
from durability.support import T, chain

def form(field):
    return pydantic.create_model("Form", **{field: (int, 1)})

kinds = {"a": form("same"), "b": form("same"), "c": form("other"), "d": form("fourth"), "e": form("fifth")}
State = TypedDict("State", {**kinds, "d": Any, "e": Any, "all": list})
values = {key: kind() for key, kind in kinds.items()}
values["all"] = list(values.values())
graph = chain(State, put=lambda state: values).compile(stepgraph.checkpointer(f"sqlite:///{sys.argv[1]}"))
if sys.argv[2] == "write":
    graph.invoke({}, T)
else:
    assert graph.get_state(T).values == values
"""


def test_they_keep_apart_in_another_process(tmp_path):
    for job in ("write", "read"):
        run_python("-c", PROGRAM, tmp_path / "runs.db", job)


@pytest.mark.parametrize("edit", ["goal: str = ''\n    budget: int = 0", "pass", "goal: str = ''"])
def test_a_value_of_a_redefined_class_is_not_rebuilt_as_the_old_one(edit, monkeypatch):
    notebook = types.ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)
    cell = "import pydantic\nclass Plan(pydantic.BaseModel):\n    "
    exec(cell + "goal: str = ''", vars(notebook))
    old = notebook.Plan
    exec(cell + edit, vars(notebook))
    plans = [notebook.Plan(), old()]
    assert stored({"plans": list[old]}, {"plans": plans}) == {"plans": plans}
    assert reloaded(plans) == plans


def test_a_graph_that_is_built_again_reads_its_own_local_class():
    saver = InMemorySaver()

    def build():
        @dataclasses.dataclass
        class Plan:
            goal: str

        return Plan, chain(TypedDict("State", {"plan": Plan}), put=lambda state: None).compile(saver)

    (first, writer), (second, reader) = build(), build()
    writer.invoke({"plan": first("ship")}, T)
    assert reader.get_state(T).values == {"plan": second("ship")}


def test_a_standard_class_is_found_where_another_version_of_python_hid_it():
    assert Classes().find(["pathlib._local", "Path"]) is Path
