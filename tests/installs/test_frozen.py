"""An app that PyInstaller has frozen finds its plugins."""

import re

import pytest

from installs.environments import ROOT, environment, run

APP = """
from typing import Annotated, TypedDict

import stepgraph
from stepgraph.graph import START, StateGraph


class State(TypedDict):
    seen: Annotated[list, {mark}]


builder = StateGraph(State).add_node("a", lambda state: {{"seen": 2}}).add_edge(START, "a")
graph = builder.compile(stepgraph.checkpointer("sqlite:///runs.db"))
print(graph.invoke({{"seen": 1}}, {{"configurable": {{"thread_id": "t"}}}}))
"""


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("freezer")
    return environment(folder, ROOT, ROOT / "contrib/stepgraph-channels", "pyinstaller", "numpy")


def frozen(tools, folder, mark, *options):
    (folder / "app.py").write_text(APP.format(mark=mark))
    run(tools / "pyinstaller", "--noconfirm", "--clean", *options, "app.py", cwd=folder)
    return folder / "dist/app/app"


def test_it_runs_with_built_in_and_installed_plugins_and_no_options(tools, tmp_path):
    app = frozen(tools, tmp_path, 'stepgraph.channel("Window", size=1)')
    assert run(app, cwd=tmp_path).strip() == "{'seen': [2]}"
    assert not list(app.parent.rglob("numpy"))


def test_without_the_hook_the_error_gives_options_that_work(tools, tmp_path):
    (tmp_path / "hooks").mkdir()
    (tmp_path / "hooks/hook-stepgraph.py").touch()
    unhooked = ('stepgraph.reducer("append")', "--additional-hooks-dir", "hooks")
    error = run(frozen(tools, tmp_path, *unhooked), cwd=tmp_path, code=1)
    advice = re.search(r"`(--copy-metadata.*?)`", error)[1].split()
    assert run(frozen(tools, tmp_path, *unhooked, *advice), cwd=tmp_path).strip() == "{'seen': [1, 2]}"
