import signal
import subprocess
from pathlib import Path

import pytest

from cli.commands import COMMAND, in_a_process, stepgraph, write_app
from threads.workers import until

APP = """
import time
from pathlib import Path
def ask(state):
    return {"log": [interrupt("?", expires=0, default="expired")]}
%sdef slow(state, config, runtime):
    Path(config["configurable"]["thread_id"] + ".began").touch()
    while not Path("go").exists():
        time.sleep(0.01)
    return {"log": [runtime.context]}
def last(state):
    return {"log": ["last"]}
graph = chain(ask, slow, last, name="shop", if_busy="reject", lease=0.3)
plain = chain(ask)
"""
SIGNALS_ITSELF = """
import signal, threading
def stop():
    while not Path("stop").exists():
        time.sleep(0.3)
    signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
threading.Thread(target=stop, daemon=True).start()
"""


def statuses():
    return {thread["thread_id"]: thread["status"] for thread in stepgraph("threads", "--json").json}


def pause(*threads, kind=""):
    write_app(APP % kind)
    for thread in threads:
        assert stepgraph("run", "app.py:graph", "--thread", thread).code == 0


@pytest.fixture
def start():
    started = []

    def start(*options):
        command = [*COMMAND, "worker", "app.py:graph", "--interval", "0.05", *options]
        started.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for worker in started:
        worker.kill()
        worker.communicate()


@pytest.mark.parametrize("kind", ["", "async "])
def test_a_worker_drains_and_the_next_one_finishes(start, kind):
    pause("t", kind=kind)
    worker = start("--context", '"hello"')
    until(Path("t.began").exists)
    worker.send_signal(signal.SIGTERM)
    Path("go").touch()
    log = worker.communicate(timeout=60)[1]
    assert worker.returncode == 0 and "Taking up thread 't' at ask" in log and "Drained on SIGTERM" in log
    assert in_a_process("worker", "app.py:graph", "--once").code == 0
    assert stepgraph("history", "t", "--json").json[0]["values"]["log"] == ["expired", "hello", "last"]


@pytest.mark.parametrize("kind", ["", "async "])
def test_a_worker_drains_on_a_signal_that_lands_on_another_thread(start, kind):
    pause(kind=kind)
    with open("app.py", "a") as app:
        app.write(SIGNALS_ITSELF)
    worker = start("--interval", "3600")
    assert "Watching" in worker.stderr.readline()
    Path("stop").touch()
    assert "Drained on SIGTERM" in worker.communicate(timeout=60)[1]


def test_the_threads_of_a_killed_worker_go_to_another(start):
    pause("a", "b")
    worker = start("--jobs", "2")
    until(lambda: Path("a.began").exists() and Path("b.began").exists())
    worker.kill()
    Path("go").touch()
    start()
    until(lambda: statuses() == {"a": "finished", "b": "finished"})


def test_a_worker_says_what_the_graph_lacks():
    pause()
    assert "name='support', if_busy=" in stepgraph("worker", "app.py:plain").message()
    assert "--interval" in stepgraph("worker", "app.py:graph", "--interval", "0").message()
