import json
import shlex
from pathlib import Path

import pytest

from cli.commands import stepgraph, write_app

ASKS = """
def first(state):
    return {"log": ["first"]}
def ask(state):
    return {"log": [interrupt("ok?")]}
def flaky(state):
    if os.path.exists("down"):
        raise ConnectionError("down")
graph = chain(first, ask, flaky)
"""


def run(*options):
    return stepgraph("run", "app.py:graph", "--thread", "t", *options)


def suggested(result, answer):
    command = result.err.splitlines()[-1].partition(": stepgraph ")[2]
    return stepgraph(*shlex.split(command.replace("ANSWER", answer)))


@pytest.mark.parametrize("answer", ["true", "false", "0", '""', "{}", '{"a": [1]}'])
def test_any_answer_reaches_the_paused_node(answer):
    write_app(ASKS)
    assert run("--input", "{}").json["__interrupt__"][0]["value"] == "ok?"
    assert run("--resume", answer).json == {"log": ["first", json.loads(answer)]}


@pytest.mark.parametrize("stream", [[], ["--stream", "custom"]])
def test_the_command_that_a_pause_suggests_works(stream):
    write_app(ASKS)
    paused = stepgraph("run", "app.py:graph", "--thread=-it's; mine", "--checkpointer", "sqlite:///my runs.db", *stream)
    assert paused.code == 0 and 'Paused: "ok?"' in paused.err
    assert suggested(paused, "7").json == {"log": ["first", 7]}
    assert not Path("stepgraph.db").exists()


def test_a_pause_with_no_thread_says_that_nothing_was_stored():
    write_app(ASKS)
    assert "--thread ID" in stepgraph("run", "app.py:graph").err


def test_the_same_command_continues_and_may_gain_an_answer():
    write_app(ASKS)
    given = ["--input", '{"value": 1, "typo": 2}']
    assert run(*given).json == run(*given).json
    assert run(*given, "--resume", "5").json == {"value": 1, "log": ["first", 5]}


def test_other_input_starts_over_and_says_so():
    write_app(ASKS)
    run("--input", '{"value": 1}')
    assert "not both" in run("--input", '{"value": 2}', "--resume", "1").message()
    again = run("--input", '{"value": 2}')
    assert again.json["log"] == ["first", "first"] and "starts over" in again.err


def test_a_pruned_thread_is_not_started_over_on_a_guess():
    write_app(ASKS)
    run("--input", "{}")
    stepgraph("prune", "t")
    assert "Leave out --input" in run("--input", "{}").message()
    assert run("--resume", "1").json == {"log": ["first", 1]}


def test_a_finished_thread_shows_its_state_or_takes_another_run():
    write_app("def turn(state):\n    return {'log': ['turn']}\ngraph = chain(turn)")
    run("--input", "{}")
    assert run().json == {"log": ["turn"]}
    assert run("--input", "{}").json == {"log": ["turn", "turn"]}
    assert "has finished" in run("--resume", "true").message()


def test_an_answer_typed_again_after_a_failure_does_not_settle_a_later_question():
    write_app(ASKS + "def pay(state):\n    interrupt('pay?')\ngraph = chain(first, ask, flaky, pay)")
    run()
    Path("down").touch()
    assert run("--resume", "true").code == 1
    Path("down").unlink()
    assert run("--resume", "true").json["__interrupt__"][0]["value"] == "pay?"


def test_resuming_what_does_not_exist_makes_nothing():
    write_app(ASKS)
    assert "no database" in run("--resume", "true").message()
    assert not Path("stepgraph.db").exists()
    run()
    assert "no thread 'other'" in run("--thread", "other", "--resume", "true").message()


def test_parallel_questions_are_answered_by_id():
    write_app("""
        def ask(name):
            return {"log": [[name, interrupt(name)]]}
        graph = StateGraph(State).add_node(ask)
        graph = graph.add_conditional_edges(START, lambda _: [Send("ask", "a"), Send("ask", "b")]).compile()
    """)
    paused = run()
    assert "Give them by id" in run("--resume", "true").message()
    assert suggested(paused, "1").json == {"log": [["a", 1], ["b", 1]]}


def test_a_breakpoint_continues_without_an_answer():
    write_app(ASKS + "graph = chain(flaky, first, interrupt_before=['first'])")
    paused = run("--input", '{"value": 1}')
    assert "breakpoint" in paused.err
    assert suggested(paused, "").json["log"] == ["first"]


def test_a_saver_in_memory_gives_way_to_the_file():
    write_app(ASKS + "import stepgraph\ngraph = chain(ask, checkpointer=stepgraph.checkpointer('memory'))")
    assert "__interrupt__" in stepgraph("run", "app.py:graph").json
    run()
    assert run("--resume", "1").json == {"log": [1]}


def test_a_graphs_own_database_is_used_unless_another_is_named():
    write_app(ASKS + "import stepgraph\ngraph = chain(ask, checkpointer=stepgraph.checkpointer('sqlite:///own.db'))")
    run()
    assert not Path("stepgraph.db").exists()
    assert "__interrupt__" in run("--checkpointer", "sqlite:///other.db").json
    assert run("--resume", "1").json == {"log": [1]}


def test_a_thread_that_waits_on_a_removed_node_can_only_start_over():
    write_app(ASKS)
    run("--input", "{}")
    write_app(ASKS + "graph = chain(first)")
    assert "'ask'" in run("--input", "{}").message(code=1)
    assert run("--input", '{"value": 1}').json == {"value": 1, "log": ["first", "first"]}


SENDS = """
from stepgraph.func import task
@task
def reserve(answer):
    return answer
def send(state):
    answer = interrupt("ok?")
    if state["value"] == "reserves":
        reserve(answer).result()
    if os.path.exists("down"):
        raise ConnectionError("down")
    return {"log": [answer]}
graph = chain(send)
"""


def fail_after_answering(value):
    write_app(SENDS)
    run("--input", json.dumps({"value": value}))
    Path("down").touch()
    assert run("--resume", "1").code == 1
    Path("down").unlink()


def test_an_answer_is_replaced_after_its_node_has_failed():
    fail_after_answering("plain")
    assert run("--resume", "2").json["log"] == [2]


@pytest.mark.parametrize("again", [[], ["--resume", "1"]])
def test_an_answer_that_a_task_has_acted_on_is_kept(again):
    fail_after_answering("reserves")
    assert "Leave out --resume" in run("--resume", "2").message()
    assert run(*again).json["log"] == [1]


def test_a_bare_answer_goes_to_the_first_of_a_nodes_strands():
    write_app("""
        from stepgraph.config import strand
        from stepgraph.errors import GraphInterrupt
        def ask(state):
            log, questions = [], []
            for place in range(2):
                try:
                    with strand(place):
                        log.append(interrupt(place))
                except GraphInterrupt as pause:
                    questions += pause.args[0]
            if questions:
                raise GraphInterrupt(questions)
            return {"log": log}
        graph = chain(ask)
    """)
    assert len(run().json["__interrupt__"]) == 2
    run("--resume", '"a"')
    assert run("--resume", '"b"').json == {"log": ["a", "b"]}
