"""What the SQLite saver's tests share."""

import os
import signal
import sqlite3
import sys
import traceback
from contextlib import closing, contextmanager

import pytest

from durability.support import Log, chain, thread
from stepgraph.checkpoint.sqlite import SqliteSaver

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
MODES = [{}, {"isolation_level": None}, {"isolation_level": "IMMEDIATE"}]
MODES += [{"autocommit": True}, {"autocommit": False}] if sys.version_info >= (3, 12) else []
each_mode = pytest.mark.parametrize("mode", MODES, ids=str)


def graph_on(saver):
    return chain(Log, "a").compile(checkpointer=saver)


def run(saver, name):
    return graph_on(saver).invoke({"log": []}, thread(name))


def threads_in(path):
    """The threads that a new saver finds whole."""
    with SqliteSaver.from_conn_string(path) as saver:
        return {name for name, _ in saver.logs() if graph_on(saver).get_state(thread(name)).values == {"log": ["a"]}}


def connect(path, **options):
    return closing(sqlite3.connect(path, check_same_thread=False, **options))


@contextmanager
def forked(*parts):
    """A child that must succeed. It does the first part before the block, and the others after it."""
    up, down = os.pipe(), os.pipe()
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            parts[0]()
            os.write(up[1], b".")
            os.read(down[0], 1)
            for part in parts[1:]:
                part()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    os.close(up[1])
    try:
        os.read(up[0], 1)
        yield
    finally:
        os.write(down[1], b".")
        status = os.waitpid(child, 0)[1]
        for end in (up[0], *down):
            os.close(end)
    assert status == 0


def in_a_child(work):
    with forked(work):
        pass
