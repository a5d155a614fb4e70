"""A thread whose resumes may add a task to the open step, with ``Command(goto=)``. The task changes no result."""

from dataclasses import replace

from simulation.programs import Either
from simulation.thread import Simulation
from stepgraph.types import Command, Send


class Detours(Simulation):
    def builder(self):
        async def aside(state):
            await self.world.pause()

        return super().builder().add_node("aside", Either(aside))

    def call(self, value, config=None):
        resumes = config is None and (value is None or isinstance(value, Command))
        if resumes and self.chance.random() < 0.3 and "__start__" not in self.graph.get_state(self.config).next:
            self.disturbances += self.chance.random() < 0.5  # so that such a step is often cut short
            value = replace(value or Command(), goto=self.chance.choice(["aside", Send("aside", {})]))
        super().call(value, config)
