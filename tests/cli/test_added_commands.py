"""Commands that plugins add."""

import re
from pathlib import Path

import pytest

from cli.commands import EXAMPLES, in_a_process, stepgraph
from registry.distributions import install

DOCS = Path(__file__).parents[2] / "docs" / "command-line.md"
PLUGIN = """\
import pathlib, stepgraph
from stepgraph.commands import UsageError, load_graph, say
pathlib.Path(__name__ + ".loaded").touch()

def define(parser):
    parser.add_argument("--handler", default="nobody")
    return run

def run(args):
    {body}

@stepgraph.hookimpl
def stepgraph_commands():
    return dict.fromkeys({names}, {define})
"""


@pytest.fixture
def add(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())

    def add(package, *names, body="print('hello', args.handler, 'from', __name__)", define="define"):
        install(Path.cwd(), package, {"commands": names}, PLUGIN.format(names=names, body=body, define=define))

    return add


def loaded():
    return sorted(path.stem for path in Path.cwd().glob("*.loaded"))


def test_a_plugin_s_command_runs_with_its_arguments(add):
    add("greeter", "greet")
    assert in_a_process("greet", "--handler", "Ada") == (0, "hello Ada from greeter\n", "")
    assert "usage: stepgraph greet [-h] [--handler HANDLER]" in stepgraph("greet", "--help").out
    assert "unrecognized arguments: --hand" in stepgraph("greet", "--hand").message()


def test_only_the_plugin_whose_command_runs_is_imported(add):
    add("greeter", "greet")
    add("other", "wave")
    assert stepgraph("draw", f"{EXAMPLES}/approval.py:graph").code == stepgraph("--version").code == 0
    assert "greet" in stepgraph("--help").out and "wave" in stepgraph().err
    assert "Did you mean 'greet'?" in stepgraph("gret").message()
    assert loaded() == []
    stepgraph("greet")
    assert loaded() == ["greeter"]


@pytest.mark.parametrize(
    ("define", "cause"),
    [
        ("1 / 0", "from broken failed to load: ZeroDivisionError"),
        ("exit(3)", "from broken failed to load: SystemExit"),
        ("7", "must be a class or a function"),
        ("lambda parser: parser.add_argument('-h')", "failed to add its arguments: ArgumentError"),
        ("lambda parser: None", "must return the function to run"),
        ("lambda parser: lambda args: 'done'", "returned a str, not an exit code"),
    ],
)
def test_a_broken_command_says_why_and_breaks_no_other(add, define, cause):
    add("broken", "bad", define=define)
    add("greeter", "greet")
    install(Path.cwd(), "garbled", b"[stepgraph.commands]\nno equals sign")
    assert cause in stepgraph("bad").message(1)
    assert [stepgraph(*argv).code for argv in (["greet"], ["--help"], ["plugins"])] == [0, 0, 0]


def test_a_command_s_exit_code_is_the_program_s(add):
    add("failing", "fail", body="return 7")
    assert stepgraph("fail").code == 7


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("raise UsageError('Not at postgres://a:secret@b.')", "stepgraph: Not at postgres://a:***@b.\n"),
        ("load_graph('nothing.py:graph')", "stepgraph: There is no file 'nothing.py'."),
    ],
)
def test_a_refusal_is_one_line(add, body, message):
    add("picky", "pick", body=body)
    said = stepgraph("pick").message()
    assert said.startswith(message) and said.count("\n") == 1


def test_a_fault_in_a_command_shows_its_traceback(add):
    add("faulty", "crash", body="{}['key']")
    result = stepgraph("crash")
    assert result.code == 1 and 'faulty.py", line 10' in result.err and "KeyError" in result.err


def test_a_name_that_is_taken_is_reached_through_its_distribution(add):
    add("one", "threads", "greet")
    add("two", "greet")
    assert "There is no database" in stepgraph("threads").message()
    assert stepgraph("one:threads").out == "hello nobody from one\n"
    assert "Ask for 'one:greet' or 'two:greet'" in stepgraph("greet").message(1)
    assert stepgraph("two:greet").out == "hello nobody from two\n"


def test_a_disabled_command_does_not_run(add, monkeypatch):
    add("greeter", "greet")
    monkeypatch.setenv("STEPGRAPH_DISABLE_PLUGINS", "greeter")
    assert "is blocked" in stepgraph("greet").message() and loaded() == []


def test_a_mistyped_built_in_command_is_suggested():
    assert "Did you mean 'threads'?" in stepgraph("thraeds").message()


def test_the_manual_s_command_works_once_installed(monkeypatch):
    (source,) = re.findall(r'title="stepgraph_questions.py"\n(.*?)```', DOCS.read_text(), re.DOTALL)
    install(Path.cwd(), "stepgraph-questions", {"commands": ["questions"]}, source)
    monkeypatch.syspath_prepend(Path.cwd())
    target = f"{EXAMPLES}/approval.py:graph"
    stepgraph("run", target, "--thread", "claim-1", "--input", '{"payee": "Acme", "amount": 1200}')
    assert stepgraph("questions", target, "claim-1").out == "Pay 1200 to Acme? Answer true or false.\n"
    assert "asks nothing" in stepgraph("questions", target, "claim-2").message()
