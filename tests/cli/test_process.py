"""What only a real process shows: its streams, its terminal and its signals."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from cli.commands import COMMAND, in_a_process, stepgraph, write_app

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and pseudo-terminals")


@contextmanager
def started(*options, **streams):
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    with subprocess.Popen([*COMMAND, "run", "app.py:graph", *options], **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def test_nothing_that_the_program_prints_reaches_stdout():
    write_app("""
        import atexit, subprocess
        print("import")
        atexit.register(print, "exit")
        def noisy(state):
            print("python")
            print("original", file=sys.__stdout__)
            os.write(1, b"descriptor\\n")
            subprocess.run([sys.executable, "-c", "print('child')"])
            return {"value": "é東"}
        graph = chain(noisy)
    """)
    result = in_a_process("run", "app.py:graph", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert result.json["value"] == "é東"
    assert sorted(result.err.split()) == ["child", "descriptor", "exit", "import", "original", "python"]


@posix
@pytest.mark.parametrize(("stop", "kind"), [("SIGINT", "def"), ("SIGINT", "async def"), ("SIGKILL", "def")])
def test_the_same_command_continues_after_a_signal(stop, kind):
    write_app(f"""
        import atexit, signal, threading
        if not os.path.exists("go"):
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
            signal.signal(signal.SIGALRM, lambda *_: None)  # wakes Python if the signal lands just before it blocks
            signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
            atexit.register(signal.setitimer, signal.ITIMER_REAL, 0)
        {kind} first(state):
            open("firsts", "a").write("x")
            return {{"log": ["first"]}}
        def slow(state):
            if not os.path.exists("go"):
                print("waiting", flush=True)
                threading.Event().wait()
            return {{"log": ["slow"]}}
        graph = chain(first, slow)
    """)
    options = ["--thread", "t", "--input", '{"log": ["input"]}']
    with started(*options) as process:
        assert process.stderr.readline() == b"waiting\n"
        process.send_signal(getattr(signal, stop))
        out, err = process.communicate(timeout=60)
    if stop == "SIGINT":
        assert (process.returncode, out) == (130, b"")
        assert err == b"Interrupted. Thread 't' keeps its finished work. Run the same command to continue.\n"
    assert stepgraph("threads", "--json").json[0]["status"] == "unfinished"
    Path("go").touch()
    assert in_a_process("run", "app.py:graph", *options).json == {"log": ["input", "first", "slow"]}
    assert Path("firsts").read_text() == "x"


@posix
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_chunks_arrive_live_and_a_closed_pipe_ends_the_run_quietly(kind):
    write_app(f"""
        import time
        {kind} talk(state, writer):
            while True:
                writer("more")
                {"await __import__('asyncio')" if kind != "def" else "time"}.sleep(0.01)
        graph = chain(talk)
    """)
    with started("--stream", "custom") as process:
        assert process.stdout.readline() == b'"more"\n'
        process.stdout.close()
        assert (process.wait(timeout=60), process.stderr.read()) == (141, b"")


@posix
def test_a_listing_into_a_closed_pipe_is_quiet():
    write_app("def a(state): ...\ngraph = chain(a)")
    stepgraph("run", "app.py:graph", "--thread", "t")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "history", "t"], stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@posix
def test_a_terminal_shows_progress_while_the_run_goes_on():
    write_app("""
        def work(number):
            if number == 2:
                print("[/not markup]", end="", flush=True)
                sys.stdin.readline()
            return {"log": [number]}
        name = "[bold]w\\x1b[5m"
        graph = StateGraph(State).add_node(name, work)
        graph = graph.add_conditional_edges(START, lambda _: [Send(name, n) for n in range(3)]).compile()
    """)
    screen, terminal = os.openpty()
    seen = b""
    with started(stderr=terminal, env={**os.environ, "TERM": "xterm", "COLUMNS": "100"}) as process:
        os.close(terminal)
        while b"2/3" not in seen:
            seen += os.read(screen, 4096)
        process.stdin.close()
        with suppress(OSError):  # the other end has closed
            while more := os.read(screen, 4096):
                seen += more
        assert process.stdout.read().split() == b'{ "log": [ 0, 1, 2 ] }'.split()
    os.close(screen)
    assert rb"[bold]w\x1b[5m" in seen and b"[/not markup]" in seen
