"""Builds a plan into a graph that does the same work under either driver, and says so in what it returns.

Each piece of work returns ``label#serial(parts)``. Labels are the same in every run, and a serial is new
each time that the work is really done. An attempt that is going to die puts DEAD in its labels.
"""

import asyncio
import itertools
import operator
import re
import zlib
from contextlib import suppress
from typing import Annotated, TypedDict

from simulation.plans import asks
from stepgraph.config import get_stream_writer, strand
from stepgraph.errors import GraphInterrupt, NodeTimeoutError
from stepgraph.func import task
from stepgraph.graph import START, StateGraph
from stepgraph.runtime import get_runtime
from stepgraph.types import Command, RetryPolicy, Send, interrupt

DEAD, ZOMBIE = "DEAD", "ZOMBIE"
TIMEOUT = 300
"""In simulated seconds, for a node of the innermost graphs. It takes that long only if it hangs."""
WORK = re.compile(r"(turn[\w/.]+)#\d+\(")


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    path: str
    note: int


class Output(TypedDict):
    log: Annotated[list, operator.add]


class Flaky(Exception):
    """Ends a first attempt."""


class Down(Exception):
    """Ends a run."""


class Violation(BaseException):
    """No retry or handler can hide this."""


def without_serials(value):
    return re.sub(r"#\d+", "", repr(value))


def timeout_of(node):
    """Far longer than all the timeouts inside it."""
    return TIMEOUT * 30 ** (2 - node.depth)


def run_sync(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise Violation("Sync code has suspended.")


class Either:
    """A node that is a plain function in a sync run and a coroutine in an async one."""

    def __init__(self, function):
        self.function = function

    def invoke(self, state, config):
        return run_sync(self.function(state))

    async def ainvoke(self, state, config):
        return await self.function(state)


class World:
    """What a simulation's graphs share. It outlives each simulated process."""

    def __init__(self, chance):
        self.chance, self.serials = chance, itertools.count()
        self.asynchronous = True
        self.was_down, self.answered, self.violations = set(), set(), []
        self.stored = set()
        """The labels of work whose result is known to be stored, so that it must not be done again."""
        self.troubled = set()
        """The labels of nodes whose retries do their calls again, by design."""

    def begin(self, label):
        """A node or a call starts."""

    def ask(self, question):
        return interrupt(question)

    def violate(self, message):
        self.violations.append(message)
        raise Violation(message)

    async def pause(self):
        if self.asynchronous:
            await asyncio.sleep(self.chance.choice([0, 0, 0.1, 1]))

    def finish(self, label, parts):
        if (
            label in self.stored
            and DEAD not in label
            and not any(label.startswith(f"{node}/") for node in self.troubled)
        ):
            self.violate(f"{label} was done again, though its result was stored.")
        return f"{label}#{next(self.serials)}({','.join(parts)})"


class Builder:
    def __init__(self, world):
        self.world, self.graphs = world, {}

        async def work(script, label):
            world.begin(label)
            parts = await self.script(script, label)
            await world.pause()
            return world.finish(label, parts)

        self.acall, self.late = task(work, name="work"), task(work, name="late")
        self.call = task(lambda *arguments: run_sync(work(*arguments)), name="work")

    def build(self, plan, **options):
        """A gate joins each layer to the next. An update as a gate plans the layer after it again."""
        builder, gate, before = StateGraph(State, **options), START, None
        for index, layer in enumerate(plan.layers):
            if before or not options:
                builder.add_node(gate := f"gate{index}", Either(self.idle)).add_edge(before or START, gate)
            for node in layer:
                self.add(builder, node, gate)
            before = [node.name + "_handled" * (node.trouble == "handled") for node in layer]
        return builder

    async def idle(self, state):
        pass

    def subgraph(self, plan):
        if id(plan) not in self.graphs:
            self.graphs[id(plan)] = self.build(plan, output_schema=Output).compile(plan.persistent or None)
        return self.graphs[id(plan)]

    def add(self, builder, node, before):
        retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=(Flaky, NodeTimeoutError))
        options = {"retry_policy": retry} if node.trouble in ("fails", "hangs") else {}
        if node.trouble == "hangs":
            options["timeout"] = timeout_of(node)
        if node.graph:
            options = {"retry_policy": retry._replace(retry_on=Down, max_attempts=50)} if node.trouble else {}
            builder.add_node(node.name, self.subgraph(node.graph), writes_only=True, **options)
        elif node.trouble == "handled":

            async def handle(state):
                return Command(update=await self.node(node, state), goto=f"{node.name}_handled")

            builder.add_node(f"{node.name}_handled", Either(self.idle))
            builder.add_node(node.name, Either(lambda state: self.doomed(node, state)), error_handler=Either(handle))
        else:
            builder.add_node(node.name, Either(lambda state: self.node(node, state)), **options)
        if node.sends:

            async def spread(state):
                return [Send(node.name, {**state, "path": f"{state['path']}.{n}"}) for n in range(node.sends)]

            builder.add_conditional_edges(before, Either(spread), [node.name])
        else:
            builder.add_edge(before, node.name)

    async def node(self, node, state):
        world, label = self.world, f"{state['path']}/{node.name}"
        world.begin(label)
        await world.pause()
        if node.trouble in ("fails", "hangs"):
            world.troubled.add(label)
            if get_runtime().execution_info.node_attempt == 1:
                await self.die(node, label, state)
        parts = await self.script(node.script, label, state["log"])
        if node.trouble == "down" and label not in world.was_down:
            world.was_down.add(label)
            raise Down(label)
        await world.pause()
        entry = world.finish(label, parts) + " " + node.name.ljust(node.padding, "-")
        return {"log": [entry]}

    async def doomed(self, node, state):
        await self.die(node, f"{state['path']}/{node.name}/handled", state)

    async def die(self, node, label, state):
        """Do some of the work, with other arguments than the retry will have. A pause would make that final."""
        world = self.world
        for op in node.script:
            if asks(op) and not (op.kind == "ask" and f"{label}/{op.name}" in world.answered):
                break
            if op.kind == "ask":
                interrupt(None)
            else:
                await self.script([op], f"{label}/{DEAD}", state["log"])
        if node.trouble == "hangs" and world.asynchronous:
            late = asyncio.ensure_future(self.late([], f"{label}/{DEAD}/late"))
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(2 * timeout_of(node))
            with suppress(BaseException):
                await world.pause()
                await late
            for op in (op for op in node.script if not asks(op)):
                with suppress(BaseException):
                    await self.script([op], f"{label}/{ZOMBIE}", state["log"])
        raise Flaky(label)

    async def script(self, script, label, log=()):
        parts = []
        for op in script:
            await self.world.pause()
            parts.append(await getattr(self, f"do_{op.kind}")(op, f"{label}/{op.name}", parts, log))
        return parts

    async def do_call(self, op, label, parts, log):
        return await self.acall(op.body, label) if self.world.asynchronous else self.call(op.body, label).result()

    async def do_stream(self, op, label, parts, log):
        get_stream_writer()(label)
        return "streamed"

    async def do_ask(self, op, label, parts, log):
        """The answer repeats the question, which shows what has been done so far."""
        answer = self.world.ask([label, *parts])
        if answer != [label, *parts]:
            self.world.violate(f"The answer to {answer} was used for {[label, *parts]}.")
        return "answered"

    async def do_subgraph(self, op, label, parts, log):
        graph, given = self.subgraph(op.body), {"path": label, "log": list(log[-1:] if op.body.persistent else log)}
        result = (await graph.ainvoke(given) if self.world.asynchronous else graph.invoke(given))["log"]
        serials = zlib.crc32(repr(result).encode())
        return f"{len(result)} entries {zlib.crc32(without_serials(result).encode())}#{serials}"

    async def do_gather(self, op, label, parts, log):
        async def branch(index):
            return await self.script(op.body[index], f"{label}.{index}", log)

        if self.world.asynchronous:
            results = await asyncio.gather(*map(branch, range(len(op.body))), return_exceptions=True)
        else:
            results = [await self.in_a_strand(index, branch) for index in range(len(op.body))]
        errors = [result for result in results if isinstance(result, BaseException)]
        if failures := [error for error in errors if not isinstance(error, GraphInterrupt)]:
            raise failures[0]
        if errors:
            raise GraphInterrupt([question for error in errors for question in error.args[0]])
        return " and ".join(",".join(result) for result in results)

    async def in_a_strand(self, index, branch):
        try:
            with strand(index + 1):
                return await branch(index)
        except GraphInterrupt as pause:
            return pause
