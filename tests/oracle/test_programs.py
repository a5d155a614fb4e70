"""Whole programs give the same results, streams, snapshots and history once their imports are changed."""

import pytest

from oracle.programs.harness import DRIVERS, HERE, MODES, VIEWS, assert_alike, load, transcript

PROGRAMS = sorted(f"agents/{path.stem}" for path in (HERE / "agents").glob("*.py"))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_behaves_alike(program, driver, view):
    assert_alike(program, "main", driver, view)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_ported_program_holds_nothing_from_langgraph(program):
    def origins(package):
        return {getattr(value, "__module__", "").partition(".")[0] for value in vars(load(program, package)).values()}

    assert "langgraph" in origins("langgraph") - origins("stepgraph")


def test_the_comparison_covers_chunks_of_every_mode():
    seen = transcript("agents/tool_approval", "main", "stepgraph", "sync", "all")
    assert [mode for mode in MODES if f"((), {mode!r}, " not in seen] == []
