"""The same thread as a service runs it: under leases, with deadlines on its questions, and with workers.

It also checks that a run in progress keeps others out, that one which has been taken over starts no further task,
that a question counts a person's answer or its default and never both, and that listings tell the truth.
"""

import asyncio
import logging
import time
from contextlib import ExitStack, suppress
from unittest.mock import patch

from simulation.machine import Crash, JoiningProcess, run_async
from simulation.programs import Down, Violation, World
from simulation.thread import Simulation
from stepgraph.errors import AlreadyAnsweredError, ThreadBusyError, ThreadConflictError, UnknownInterruptError
from stepgraph.runtime import get_runtime
from stepgraph.types import Command, interrupt

LEASE, EXPIRES = 10**4, 10**7
"""In seconds by the calendar, which jumps only when the simulation says."""
_READ_THE_CALENDAR = ("_run.persist.lease", "_run.tasks.context", "_storage.standing", "_threads.recovering")
_REFUSED = (ThreadConflictError, UnknownInterruptError, AlreadyAnsweredError)


class Watched(World):
    """Knows which process holds the thread, and which answer each question has had."""

    def __init__(self, chance):
        super().__init__(chance)
        self.skipped, self.counted, self.holder, self.since = 0, {}, None, 0

    def now(self):
        return asyncio.get_running_loop().time() if self.asynchronous else 0

    def begin(self, label):
        if get_runtime().context is not self.holder and self.now() > self.since:
            self.violate(f"{label} began in a run that had lost its lease.")

    def ask(self, question):
        answer = interrupt(question, expires=EXPIRES, default={"default": question})
        if self.counted.setdefault(question[0], type(answer)) is not type(answer):
            self.violate(f"Both the answer to {question} and its default have counted.")
        return answer["default"] if isinstance(answer, dict) else answer


class Member(JoiningProcess):
    """Tells the world when it has taken the thread."""

    def store(self, thread, ns, records, expect, head, others):
        super().store(thread, ns, records, expect, head, others)
        if "!L" in head and "lease" in records and self.world.holder is not self:
            self.world.holder, self.world.since = self, self.world.now()


class _Failures(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self.world = world

    def emit(self, record):
        if record.exc_info and not isinstance(record.exc_info[1], Down):
            self.world.violations.append(f"A recovery failed: {record.exc_info[1]!r}")


class Service(Simulation):
    world_type, options = Watched, {"name": "service", "if_busy": "reject", "lease": LEASE}
    crashes = False
    """Whether a process of the current call is to crash."""

    def turn(self, number):
        with ExitStack() as stack:
            for module in _READ_THE_CALENDAR:
                stack.enter_context(patch(f"stepgraph.{module}.time", lambda: time.time() + self.world.skipped))
            log = logging.getLogger("stepgraph.recovery")
            stack.enter_context(patch.multiple(log, handlers=[_Failures(self.world)], propagate=False))
            return super().turn(number)

    def process(self):
        plain = super().process()
        self.crashes = self.crashes or bool(plain.crash_at)
        return Member(self.disk, self.world, plain.crash_at, plain.applied)

    def elsewhere(self, action):
        self.world.counted.clear()  # its questions will be asked anew
        super().elsewhere(action)

    def status(self):
        found = [one for one in self.disk.threads() if one.thread_id == self.config["configurable"]["thread_id"]]
        if found and found[0] not in self.disk.threads(status=found[0].status):
            raise Violation(f"The index does not find {found[0]}.")
        return found[0].status if found else None

    def call(self, value, config=None):
        dice, status, self.crashes = self.chance.random(), self.status(), False
        answers = isinstance(value, Command) and status in ("paused", "stalled")
        if config is None and value is None and status == "stalled" and dice < 0.8:
            self.recover()
        elif answers and dice < 0.25:
            self.world.skipped += 2 * EXPIRES
            self.recover()
            self.settle()
            with suppress(*_REFUSED):  # the person has not heard of that
                super().call(value)
        elif answers and dice < 0.5 and True in self.drivers:
            self.world.skipped += 2 * EXPIRES
            self.race(value, None, delay=self.chance.choice([0, 0.01, 0.3]), skip=0)
        elif dice < 0.7 and True in self.drivers and self.every:
            self.race(value, config, delay=self.chance.choice([0.5, 1, 2, 4]), skip=2 * LEASE)
        else:
            super().call(value, config)
        if self.world.violations:
            raise Violation(self.world.violations[0])
        self.settle()

    def recover(self):
        process, asynchronous = self.process(), self.chance.choice(self.drivers)
        graph, before = self.graph_in(process, asynchronous), self.disk.threads()
        self.say("recover", f"async={asynchronous} crash_at={process.crash_at} applied={process.applied}")
        self.world.answered.clear()
        with suppress(Crash):
            if not (
                run_async(lambda: graph.arecover(context=process)) if asynchronous else graph.recover(context=process)
            ):
                raise Violation(f"No worker takes up {before}.")

    def race(self, value, config, delay, skip):
        """A worker looks while a caller runs. If the calendar skips first, that is as if the caller was suspended."""
        caller, worker = self.process(), self.process()
        self.say("race", value, config, f"delay={delay} skip={skip} crash_at={caller.crash_at}, {worker.crash_at}")
        self.world.answered.clear()

        async def calls():
            with suppress(Crash, Down, *_REFUSED):
                await self.graph_in(caller, True).ainvoke(value, config or self.config, context=caller)

        async def works():
            await asyncio.sleep(delay)
            self.world.skipped += skip
            with suppress(Crash):
                await self.graph_in(worker, True).arecover(context=worker)

        async def both():
            await asyncio.gather(calls(), works())

        run_async(both)

    def settle(self):
        """Only a dead process leaves a lease behind, and that keeps others out until it has lapsed."""
        if self.status() == "running":
            if not self.crashes:
                raise Violation("A run has ended, and still holds its lease.")
            with suppress(ThreadBusyError):
                self.graph_in(Member(self.disk, self.world), False).invoke(None, self.config)
                raise Violation("A second run has ignored the lease.")
            self.world.skipped += 2 * LEASE
        state, status = self.graph.get_state(self.config), self.status()
        if (status == "finished") != bool(state.created_at and not state.next) or (
            status == "paused" and not state.interrupts
        ):
            raise Violation(f"The thread is listed as {status}, but stands at {state.next} with {state.interrupts}.")
