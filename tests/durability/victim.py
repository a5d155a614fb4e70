"""Runs a program again and again, each time in a child that gets SIGKILL at a later moment.

    python -m durability.victim PROGRAM FOLDER STRIDE inside|outside

A moment is an SQL statement or a piece of work. A child kills itself exactly there ("inside"), or is
killed by its parent, wherever it has got to by then. Run n leaves n.db, and its work in n.notes.
"""

import asyncio
import itertools
import os
import signal
import sqlite3
import sys
import traceback

from durability import programs
from durability.support import Log, T, chain
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver


def live(name, stem, fatal, die):
    moments = itertools.count(1)
    notes = os.open(f"{stem}.notes", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def moment(_):
        if next(moments) == fatal:
            die()

    def note(label):
        os.write(notes, f"{label}\n".encode())
        moment(label)

    connection = sqlite3.connect(f"{stem}.db", check_same_thread=False)
    connection.set_trace_callback(moment)
    programs.finish(name, programs.build(name, SqliteSaver(connection), note), T, asynchronous=fatal % 4 == 3)


def was_killed(name, stem, fatal, inside):
    listen, tell = os.pipe()
    child = os.fork()
    if not child:
        try:
            live(name, stem, fatal, lambda: os.kill(os.getpid(), signal.SIGKILL) if inside else os.write(tell, b"!"))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    os.close(tell)
    if os.read(listen, 1):
        os.kill(child, signal.SIGKILL)
    os.close(listen)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


async def nothing(state):
    return None


def main(name, folder, stride, where):
    # A run that starts no thread, so that each child need not import everything again.
    asyncio.run(chain(Log, a=nothing).compile(InMemorySaver()).ainvoke({"log": []}, T))
    for fatal in itertools.count(3, int(stride)):
        if not was_killed(name, os.path.join(folder, str(fatal)), fatal, where == "inside"):
            return
        print(fatal, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
