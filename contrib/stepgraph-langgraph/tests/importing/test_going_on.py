"""A thread that is imported at any point stands as it stood, and then does what LangGraph would have done."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

PROGRAMS = """approval interview siblings failing stopping amended sends routing joins either objects deltas raw nested
fanned several built halting remembering
workflow local_tasks calling async_workflow react one_node async_react""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def played(tmp_path_factory, request):
    @cache
    def both_ways(module, database):
        folder = tmp_path_factory.mktemp(module)
        url = "sqlite:///langgraph.db" if database == "sqlite" else request.getfixturevalue("new_schema")()
        for what in ("begin", "finish"):
            command = [sys.executable, Path(__file__).with_name("play.py"), what, module, url, f"{what}.json"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
            assert done.returncode == 0, done.stderr
        return [json.loads((folder / f"{what}.json").read_text()) for what in ("begin", "finish")]

    return both_ways


def check(there, here, program):
    threads = [thread for thread in there if thread.split()[0] == program]
    assert len(threads) > 1
    for thread in threads:
        expected, found = there[thread], here[thread]
        if "standing" in found and not expected["standing"]["subgraphs"]:
            found["standing"]["subgraphs"] = []  # LangGraph shows only those that it can find in a node's code
        assert found == expected, thread


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_goes_on_as_on_langgraph(played, program, database):
    check(*played("programs", database), program)


@pytest.mark.parametrize("agent", ["agent", "deep"])
def test_an_unported_agent_goes_on_as_on_langgraph(played, agent):
    check(*played("agents", "sqlite"), agent)


def test_an_error_handler_that_has_finished_does_not_run_again(played):
    there, here = (seen["handled 1"]["rest"][0] for seen in played("programs", "sqlite"))
    assert here == {"gave": there["gave"], "work": ["ask?=1"]}
