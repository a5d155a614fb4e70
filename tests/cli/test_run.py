import json
from importlib.metadata import version
from pathlib import Path

import pytest

from cli.commands import stepgraph, write_app

ECHO = """
def echo(state):
    return {"log": ["echo"]}
graph = chain(echo)
"""


def run(*options, **more):
    return stepgraph("run", "app.py:graph", *options, **more)


def test_the_final_state_is_all_that_is_printed_and_nothing_is_stored():
    write_app(ECHO)
    result = run("--input", '{"value": 1}')
    assert (result.json, result.err) == ({"value": 1, "log": ["echo"]}, "")
    assert [path.name for path in Path().iterdir()] == ["app.py"]


def test_the_input_defaults_to_an_empty_object():
    write_app(ECHO)
    assert run().json == {"log": ["echo"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_files_and_stdin_are_read_as_windows_tools_save_them(encoding):
    write_app(ECHO)
    data = '{\r\n  "value": "Zoë 東京"\r\n}\r\n'.encode(encoding)
    Path("in put.json").write_bytes(data)
    assert run("--input", "@in put.json").json["value"] == "Zoë 東京"
    assert run("--input", "-", stdin=data).json["value"] == "Zoë 東京"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("{value: 1}", "line 1, column 2. Keep the shell from taking its double quotes"),
        ("", "it is empty"),
        ("-", "stdin is not valid JSON: it is empty"),
        ("yes", """Write --input '"yes"'"""),
        ("True", "Write --input true"),
        ("comma.json", "write --input @comma.json"),
        ("@comma.json", "comma.json is not valid JSON"),
        ("@latin.json", "Save it as UTF-8"),
        ("@absent.json", "cannot read 'absent.json'"),
        ("@.", "cannot read '.'"),
        pytest.param("[" * 200_000, "nests too deeply", id="deep"),
        pytest.param("1" * 5000, "too many digits", id="long"),
    ],
)
def test_bad_json_is_refused_before_anything_is_imported_or_made(given, said):
    write_app("raise SystemExit('imported')")
    Path("comma.json").write_text('{"value": 1,}')
    Path("latin.json").write_bytes('{"value": "Zoë"}'.encode("cp1252"))
    assert said in run("--input", given, "--thread", "t").message()
    assert not Path("stepgraph.db").exists()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--stream", "update"], "Did you mean 'updates'?"),
        (["--subgraphs"], "Add --stream MODE"),
        (["--resume", "true"], "Add --thread ID"),
        (["--checkpointer", "memory"], "Add --thread ID"),
        (["--thread", ""], "--thread is empty"),
        (["--thread", "t", "--resume", "null"], "null is no answer"),
        (["--thread", "t", "--checkpointer", "runs.db"], "sqlite:///runs.db"),
        (["--thread", "t", "--checkpointer", "sqlit:///runs.db"], "Did you mean 'sqlite'?"),
        (["--input", "-", "--context", "-"], "Only one option can read stdin"),
        (["--config", "[]"], "needs a JSON object"),
        (["--recursion-limit", "0"], "from 1 up"),
        (["--inp", "{}"], "unrecognized arguments"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, said):
    write_app(ECHO)
    assert said in run(*options).message()


def test_input_of_the_wrong_shape_lists_the_keys():
    write_app(ECHO)
    assert "Its keys are: log, value" in run("--input", "[1]").message(code=1)


def test_a_warning_is_one_line():
    write_app(ECHO)
    result = run("--input", '{"valeu": 1}')
    assert result.code == 0
    assert result.err == "stepgraph: warning: The input has 'valeu', which is not a state key. Did you mean 'value'?\n"


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_streams_are_json_lines_in_the_shapes_that_python_gives(kind):
    write_app(f"""
        {kind} inner(state, writer):
            writer("hello")
            return {{"value": 2}}
        graph = StateGraph(State).add_node("sub", chain(inner)).add_edge(START, "sub").compile()
    """)
    assert run("--input", '{"value": 1}', "--stream", "values").lines == [{"value": n, "log": []} for n in (1, 2)]
    both = run("--stream", "updates", "--stream", "values").lines
    assert [mode for mode, _ in both] == ["updates", "values"]
    assert run("--stream", "updates,values").lines == both
    [[[namespace], chunk]] = run("--stream", "custom", "--subgraphs").lines
    assert (namespace.partition(":")[0], chunk) == ("sub", "hello")
    assert run("--stream", "debug", "--thread", "t").lines[0]["type"] == "checkpoint"


def test_an_async_router_or_entrypoint_gets_an_event_loop():
    write_app("""
        from stepgraph.func import entrypoint
        async def route(state):
            return "a"
        graph = StateGraph(State).add_node("a", lambda _: {"value": 1}).add_conditional_edges(START, route).compile()
        @entrypoint()
        async def double(number):
            return number * 2
    """)
    assert run().json["value"] == 1
    assert stepgraph("run", "app.py:double", "--input", "21").json == 42


def test_a_hidden_coroutine_is_told_about_the_async_option():
    write_app("""
        async def work():
            return {"value": 1}
        def wrapper(state):
            return work()
        graph = chain(wrapper)
    """)
    assert "--async" in run("--input", "{}").message(code=1)
    assert run("--async").json["value"] == 1


def test_context_and_config_reach_the_nodes():
    write_app("""
        from dataclasses import dataclass
        @dataclass
        class Context:
            user: str
        def look(state, runtime, config):
            return {"value": [runtime.context.user, config["configurable"]["model"], config["max_concurrency"]]}
        graph = StateGraph(State, Context).add_node(look).add_edge(START, "look").compile()
    """)
    config = json.dumps({"configurable": {"model": "small"}, "max_concurrency": 2})
    assert run("--context", '{"user": "ada"}', "--config", config).json["value"] == ["ada", "small", 2]
    assert "'usr'" in run("--context", '{"usr": "ada"}').message(code=1)


def test_the_recursion_limit_names_its_option():
    write_app(
        "graph = StateGraph(State).add_node('a', lambda _: None).add_edge(START, 'a').add_edge('a', 'a').compile()"
    )
    message = run("--recursion-limit", "7").message(code=1)
    assert "limit of 7" in message and "--recursion-limit" in message


def test_explanations_go_to_stderr_beside_the_graphs_own_observers():
    write_app("""
        class Own:
            def stepgraph_run_end(self):
                print("own observer")
        def greet(state):
            return None
        graph = chain(greet, observers=[Own()])
    """)
    result = run("--explain", "--input", '{"value": 1}')
    assert result.json["value"] == 1
    assert "greet" in result.err and "own observer" in result.err


def test_a_failing_node_shows_only_the_users_frames_also_in_its_causes():
    write_app("""
        def inner(state):
            return 1 / 0
        sub = chain(inner)
        def outer(state):
            try:
                sub.invoke(state)
            except ZeroDivisionError as error:
                raise RuntimeError("gave up \\x1b[2J") from error
        graph = chain(outer)
    """)
    result = run("--input", "{}")
    assert (result.code, result.out) == (1, "")
    frames = [line for line in result.err.splitlines() if line.startswith("  File")]
    assert [line.rpartition(" ")[2] for line in frames] == ["outer", "inner", "outer"]
    assert result.err.endswith("RuntimeError: gave up \\x1b[2J\nIn node 'outer' at step 1\n")


def test_a_wrong_return_type_has_no_traceback():
    write_app("def bad(state):\n    return 5\ngraph = chain(bad)")
    assert "Expected a dict from node 'bad'" in run().message(code=1)


def test_version_and_help():
    assert stepgraph("--version").out == f"stepgraph {version('stepgraph')}\n"
    bare = stepgraph()
    assert bare.code == 2
    for command in ("run", "threads", "history", "prune", "plugins", "why", "trace", "draw", "check", "new"):
        assert f"    {command} " in bare.err
        assert stepgraph(command, "--help").code == 0
