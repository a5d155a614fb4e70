"""The laws about how work reaches an executor's workers, and what comes back.

Some nodes here report through a folder, as the executor's own messages are what is in doubt.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from threading import Lock
from traceback import format_exception
from typing import Any

from stepgraph.config import get_stream_writer
from stepgraph.executors import BaseExecutor
from stepgraph.testing._graphs import GraphLaws, Runner, State, chain, logs
from stepgraph.testing._laws import expect, in_thread, inapplicable, law, require, show

_NO_FOLDER = "the workers cannot see this machine's temporary folder."


def _note(file: Path, word: str) -> None:
    with suppress(OSError), file.open("a") as notes:
        print(word, file=notes)


def _notes(file: Path) -> list[str]:
    return file.read_text().split() if file.exists() else []


def _soon(holds: Callable[[], object], seconds: float) -> bool:
    end = time.monotonic() + seconds
    while not holds() and time.monotonic() < end:
        time.sleep(0.01)
    return bool(holds())


class _CrashingJob:
    """A job whose ``run`` raises once the node has run, as when its result cannot be sent back."""

    def __init__(self, job: Any) -> None:
        self._job = job

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._job, name)

    def run(self, function: Any, send: Any) -> None:
        self._job.run(function, send)
        raise ArithmeticError("the job crashed on purpose")


class _Crashing(BaseExecutor):
    """Hands the executor under test jobs that crash."""

    remote = True

    def __init__(self, executor: Any) -> None:
        self._executor = executor

    def submit(self, job: Any, relay: Callable[[Any], None]) -> Future[Any]:
        return self._executor.submit(_CrashingJob(job), relay)  # type: ignore[no-any-return]


class TransportLaws(GraphLaws):
    """A subclass supplies the fixture ``executor``."""

    def _needs_workers(self, executor: BaseExecutor) -> None:
        if not executor.remote:
            inapplicable("the executor does not declare remote = True.")

    def _outcome(self, run: Runner, graph: Any) -> Future[Any]:
        """The ended run of a graph whose job goes wrong. A first run shows that the workers are up."""
        run(run.compile(chain(a=logs("a"))), "invoke", {}, run.thread())
        outcome = in_thread(partial(run, graph, "invoke", {}, run.thread()))
        require(wait([outcome], self._moment).done, "The future never completed. Call set_exception() with the error.")
        return outcome

    @law
    def test_a_failed_node_runs_once(self, run: Runner, tmp_path: Path) -> None:
        """A node that fails is not run again, as only the graph's retry policy may. Its error arrives as it was."""
        file, chunks = tmp_path / "calls", list[Any]()

        def fail(_: State) -> State:
            _note(file, "called")
            get_stream_writer()("called")
            raise ConnectionError(7, "on purpose")

        stream = run.compile(chain(fail=fail)).stream({}, run.thread(), stream_mode="custom")
        error = in_thread(partial(chunks.extend, stream)).exception()
        expect("The number of calls", max(len(chunks), len(_notes(file))), 1)
        expect("The run's error", error and (type(error), error.args), (ConnectionError, (7, "on purpose")))

    @law
    def test_a_crashed_job_fails_its_future(self, executor: BaseExecutor, run: Runner, tmp_path: Path) -> None:
        """If job.run() raises, the future fails with an error that tells the cause, and the job is not run again."""
        self._needs_workers(executor)
        file = tmp_path / "calls"
        graph = run.compile(chain(work=lambda _: _note(file, "called")), executor=_Crashing(executor))
        error = self._outcome(run, graph).exception()
        told = "".join(format_exception(error)) if error else ""
        require("the job crashed on purpose" in told, f"The run ended with {error!r}, and the job's error was lost.")
        require(len(_notes(file)) <= 1, f"The job was run {len(_notes(file))} times.")

    @law
    def test_what_cannot_travel_is_an_error(self, executor: BaseExecutor, run: Runner) -> None:
        """A result or an error that cannot be sent back fails the run. It is never dropped, and never waited for."""
        self._needs_workers(executor)

        def fail(_: State) -> State:
            raise ValueError("on purpose", Lock())

        outcome = self._outcome(run, run.compile(chain(work=lambda _: {"item": Lock()}), checkpointer=None))
        if not outcome.exception():
            require(hasattr(outcome.result().get("item"), "acquire"), f"The lock became {show(outcome.result())}.")
        require(self._outcome(run, run.compile(chain(fail=fail), checkpointer=None)).exception(), "The run succeeded.")

    @law
    def test_chunks_arrive_while_the_node_runs(self, run: Runner, tmp_path: Path) -> None:
        """Each message is passed to relay as it is sent, not held until more follow or the job ends."""
        seconds = self._moment

        def talk(_: State) -> State:
            get_stream_writer()("first")
            return {"item": _soon((tmp_path / "heard").exists, seconds) if tmp_path.exists() else None}

        stream = run.compile(chain(talk=talk)).stream({}, run.thread(), stream_mode=["custom", "updates"])
        for mode, chunk in stream:
            if mode == "custom":
                (tmp_path / "heard").touch()
            elif chunk["talk"]["item"] is None:
                inapplicable(_NO_FOLDER)
            else:
                require(chunk["talk"]["item"], f"A chunk had not arrived {seconds:g} seconds after it was sent.")

    @law
    def test_cancelling_stops_the_job(self, executor: BaseExecutor, run: Runner, tmp_path: Path) -> None:
        """When the future is cancelled, job.cancel() is called on the worker. A future marked as running cannot be."""
        self._needs_workers(executor)
        file, seconds = tmp_path / "notes", self._moment

        def linger(_: State) -> None:
            _note(file, "started")
            try:
                _soon(lambda: get_stream_writer()("still here"), seconds)  # where a node learns that it was given up
                _note(file, "finished")
            finally:
                _note(file, "ended")

        with closing(run.compile(chain(linger=linger)).stream({}, run.thread(), stream_mode="custom")) as stream:
            next(stream)
        if not _notes(file):
            inapplicable(_NO_FOLDER)
        _soon(lambda: "ended" in _notes(file), seconds + 1)
        require("finished" not in _notes(file), f"The node went on for {seconds:g} seconds after its run was closed.")
