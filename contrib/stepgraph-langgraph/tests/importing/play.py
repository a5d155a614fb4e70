"""Plays the moves of some programs, in a process of its own, and writes what it saw as JSON.

python play.py begin MODULE SOURCE_URL OUT    on LangGraph: leave a thread after each number of moves
python play.py finish MODULE SOURCE_URL OUT   import those, and make the rest of their moves here
"""

import asyncio
import importlib
import io
import json
import runpy
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path


def shown(value):
    """Messages get random ids."""
    if hasattr(value, "content"):
        return [value.type, value.text, [call["id"] for call in getattr(value, "tool_calls", ())]]
    if isinstance(value, dict):
        hidden = ("__interrupt__", "created_at", "modified_at")
        return {str(key): shown(item) for key, item in value.items() if key not in hidden}
    return list(map(shown, value)) if isinstance(value, (list, tuple)) else repr(value)


def standing(snapshot):
    """LangGraph still shows the question of a task that has had its answer and then failed."""
    inner = [task.state for task in snapshot.tasks if getattr(task.state, "next", None)]
    failed = any(task.error for task in snapshot.tasks)
    return {
        "values": shown(snapshot.values),
        "next": sorted(snapshot.next),
        "step": snapshot.metadata["step"],
        "team": snapshot.metadata["team"],
        "created_at": snapshot.created_at[:23],
        "questions": sorted([question.id, repr(question.value)] for question in snapshot.interrupts if not failed),
        "subgraphs": sorted(map(standing, inner), key=repr),
    }


def config(thread):
    return {"configurable": {"thread_id": thread}, "metadata": {"team": "blue"}}


def play(graph, name, thread, move):
    """One move: what it gave, and the work that it took."""
    import programs
    from programs import Breaking, ById, Editing

    programs.WORK.clear()
    programs.BROKEN.clear()
    if isinstance(move, Breaking):
        programs.BROKEN.add(move.name)
        move = move.move
    if isinstance(move, ById):
        ids = {question.value: question.id for question in graph.get_state(config(thread)).interrupts}
        move = programs.answer({ids[question]: answer for question, answer in move.answers.items()})
    try:
        if isinstance(move, Editing):
            gave = bool(graph.update_state(config(thread), move.values, move.as_node))
        elif name.startswith("async"):
            gave = asyncio.run(graph.ainvoke(move, config(thread)))
        else:
            gave = graph.invoke(move, config(thread))
    except Exception as error:
        gave = error
    return {"gave": shown(gave or None), "work": sorted(programs.WORK)}


def on_threads(saver):
    """LangGraph's sync savers refuse async runs, and its async ones are bound to one event loop."""
    for method in ("get_tuple", "put", "put_writes"):
        setattr(saver, f"a{method}", partial(asyncio.to_thread, getattr(saver, method)))
    return saver


def copy_thread(saver, source, target):
    sqlite = hasattr(saver, "is_setup")
    for table in ("checkpoints", "writes") if sqlite else ("checkpoints", "checkpoint_blobs", "checkpoint_writes"):
        columns = [column[0] for column in saver.conn.execute(f"SELECT * FROM {table} LIMIT 0").description][1:]
        rows = f"SELECT '{target}', {', '.join(columns)} FROM {table} WHERE thread_id = '{source}'"
        saver.conn.execute(f"INSERT INTO {table} {rows}")
    saver.conn.commit()


def begin(module, url):
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.checkpoint.sqlite import SqliteSaver

    seen, kind = {}, SqliteSaver if url.startswith("sqlite") else PostgresSaver
    with kind.from_conn_string(url.removeprefix("sqlite:///")) as saver:
        saver.setup()
        for name, moves in (programs := importlib.import_module(module)).MOVES.items():
            graph = getattr(programs, name).copy({"checkpointer": on_threads(saver)})
            played = []
            for count, move in enumerate(moves, 1):
                played.append(play(graph, name, name, move))
                copy_thread(saver, name, thread := f"{name} {count}")
                seen[thread] = {"standing": standing(graph.get_state(config(thread), subgraphs=True))}
            for count in range(1, len(moves) + 1):
                seen[f"{name} {count}"]["rest"] = played[count:]
    return seen


def command(*arguments):
    sys.argv[1:] = arguments
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            runpy.run_module("stepgraph", run_name="__main__")
        except SystemExit as stop:
            assert stop.code in (0, 1) and out.getvalue(), err.getvalue()
    return json.loads(out.getvalue())


def finish(module, url):
    import stepgraph
    import stepgraph.compat

    stepgraph.compat.install()
    seen = {}
    with stepgraph.checkpointer("sqlite:///stepgraph.db") as saver:
        for name, moves in (programs := importlib.import_module(module)).MOVES.items():
            graph = getattr(programs, name).copy({"checkpointer": saver})
            threads = [f"--thread={name} {count}" for count in range(1, len(moves) + 1)]
            for count, result in enumerate(command("import", f"{module}:{name}", "--from", url, "--json", *threads), 1):
                if result["outcome"] != "imported":
                    seen[result["thread"]] = result
                    continue
                state = graph.get_state(config(thread := result["thread"]), subgraphs=True)
                rest = [play(graph, name, thread, move) for move in moves[count:]]
                seen[thread] = {"standing": standing(state), "rest": rest}
    return seen


if __name__ == "__main__":
    what, module, url, out = sys.argv[1:]
    Path(out).write_text(json.dumps({"begin": begin, "finish": finish}[what](module, url)))
