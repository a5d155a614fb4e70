"""One simulated thread, and all that is done to it."""

import asyncio
import random
from contextlib import suppress

from simulation.machine import Crash, JoiningProcess, Process, run_async
from simulation.plans import Planner
from simulation.programs import DEAD, TIMEOUT, WORK, ZOMBIE, Builder, Down, Violation, World, without_serials
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.types import Command

_MOST_CALLS = 400


class Simulation:
    """One thread of one graph. With ``disturbances`` at 0 it only answers questions and resumes after failures."""

    world_type, options = World, {}

    def __init__(self, seed, disturbances, say=lambda *_: None):
        self.plan, self.say = Planner(random.Random(seed)).graph(), say
        self.chance, self.disturbances = random.Random(f"{seed} {disturbances}"), disturbances
        self.world, self.disk = self.world_type(self.chance), InMemorySaver()
        # Coroutines and ``strand`` blocks name their requests differently, so a graph with both keeps one driver.
        self.drivers = [self.chance.random() < 0.8] if "gather" in repr(self.plan) else [True, True, False]
        self.every = self.chance.choice([1, 1, 1, 1, 3, 0]) if disturbances else 1
        self.graph = self.builder().compile(self.disk, checkpoint_every=self.every or 1, **self.options)
        self.process_type = JoiningProcess if seed % 3 else Process
        self.inline = self.graph.with_config()
        self.inline.executor = "inline"
        self.config, self.history = {"configurable": {"thread_id": "0"}}, {}

    def builder(self):
        return Builder(self.world).build(self.plan)

    def turn(self, number):
        """Give the thread an input, and see it through to its end."""
        path = f"turn{number}"
        for _ in range(_MOST_CALLS):
            state = self.graph.get_state(self.config, subgraphs=bool(self.disturbances))
            begun = state.values.get("path") == path or state.next == ("__start__",)
            self.check(state)
            if self.disturbances and begun and self.chance.random() < 0.3:
                self.disturbances -= 1
                self.chance.choice([self.update, self.fork, self.replay_inside, self.copy, self.prune])(state, path)
            elif not begun:
                self.call({"path": path, "log": [path]})
            elif not state.next:
                return without_serials(state.values["log"])
            elif state.interrupts and self.chance.random() < 0.9:
                self.answer(state.interrupts)
            else:
                self.call(None)
        raise Violation("The thread does not come to an end.")

    def answer(self, questions):
        chosen = self.chance.sample(questions, self.chance.randint(1, len(questions)))
        self.world.answered.update(question.value[0] for question in chosen)
        update = {"note": 1} if self.chance.random() < 0.1 else None
        self.call(Command(resume={question.id: question.value for question in chosen}, update=update))

    def process(self):
        if not self.disturbances or self.chance.random() < 0.5:
            return self.process_type(self.disk, self.world)
        self.disturbances -= 1
        return self.process_type(
            self.disk, self.world, self.chance.choice([1, 2, 2, 3, 3, 4, 5, 7, 11]), self.chance.random() < 0.5
        )

    def graph_in(self, process, asynchronous):
        self.world.asynchronous = asynchronous
        graph = (self.graph if asynchronous else self.inline).with_config()
        graph.checkpointer = process
        return graph

    def call(self, value, config=None):
        """One call of the graph, in a process of its own."""
        process, asynchronous, chunks = self.process(), self.chance.choice(self.drivers), []
        graph = self.graph_in(process, asynchronous)
        options = {"durability": None if self.every else "exit", "context": process}
        self.say("call", value, config, f"async={asynchronous} crash_at={process.crash_at} applied={process.applied}")

        async def main():
            with suppress(Crash, Down):
                modes = {"stream_mode": ["custom", "updates"], "subgraphs": True} if self.chance.random() < 0.5 else {}
                async for chunk in graph.astream(value, config or self.config, **modes, **options):
                    chunks.append(chunk)
            writes = process.writes
            await asyncio.sleep(TIMEOUT)
            if process.writes != writes:
                raise Violation("Something was stored after the run had ended.")

        if asynchronous:
            run_async(main)
        else:
            with suppress(Crash, Down):
                graph.invoke(value, config or self.config, **options)
        if self.world.violations:
            raise Violation(self.world.violations[0])
        if ZOMBIE in repr(chunks):
            raise Violation("An attempt streamed after it had timed out.")
        if process.crash_at:  # the answers may not have been stored
            self.world.answered.clear()

    def check(self, state):
        if DEAD in repr(state.values):
            raise Violation(f"The state holds the work of a dead attempt: {state.values}")
        found = self.disk.get_tuple(self.config)
        self.world.stored = set(WORK.findall(repr([state.values, found and found.pending_writes])))
        if found and self.disturbances:
            self.remember(found)

    def remember(self, found):
        place, checkpoint = found.config["configurable"], found.checkpoint
        if ZOMBIE in repr(found):
            raise Violation(f"An attempt stored something after it had timed out: {found}")
        seen = checkpoint["channel_values"], found.metadata, checkpoint["channel_versions"]
        if self.history.setdefault((place["checkpoint_ns"], place["checkpoint_id"]), seen) != seen:
            raise Violation(f"The checkpoint {place} has changed.")

    def check_history(self):
        """Read every checkpoint of every namespace, and compare it with what it was."""
        for found in self.disk.list(self.config):
            self.remember(found)

    def elsewhere(self, action):
        """Do something to the thread in a process that may crash. What was stored may then be done again."""
        self.world.stored.clear()
        self.world.answered.clear()
        with suppress(Crash):
            action(self.graph_in(self.process(), False))

    def update(self, state, path):
        for index, layer in enumerate(self.plan.layers):
            if state.next and {node.name for node in layer} == {task.name for task in state.tasks}:
                self.say("update as gate", index)
                self.elsewhere(lambda graph, gate=f"gate{index}": graph.update_state(self.config, {"note": 2}, gate))

    def fork(self, state, path):
        past = [one for one in self.graph.get_state_history(self.config) if one.values.get("path") == path and one.next]
        if past:
            self.elsewhere(lambda graph: None)
            self.call(None, self.chance.choice(past).config)

    def replay_inside(self, state, path):
        inside = [task.state for task in state.tasks if task.state and task.state.next and task.interrupts]
        if inside and not self.world.troubled:
            self.elsewhere(lambda graph: None)
            self.call(None, self.chance.choice(inside).config)

    def copy(self, state, path):
        source, target = self.config["configurable"]["thread_id"], f"copy{self.chance.random()}"
        self.say("copy")
        try:
            self.process().copy_thread(source, target)
        except Crash:
            self.disk.delete_thread(target)  # the world follows one thread, and a worker would take up both
        else:
            self.disk.delete_thread(source)
            self.config = {"configurable": {"thread_id": target}}

    def prune(self, state, path):
        keep = self.chance.choice([1, 1, 2, 4])
        self.say("prune", keep)
        self.check_history()
        with suppress(Crash):
            self.process().prune([self.config["configurable"]["thread_id"]], keep=keep)
