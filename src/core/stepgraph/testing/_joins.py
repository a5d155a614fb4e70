"""The suite for channels that serve as ``add_edge(..., join=...)``."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from typing import Any

from hypothesis import strategies as st

from stepgraph import checkpointer
from stepgraph._kernel.channel import waiting_for
from stepgraph.errors import StepgraphWarning
from stepgraph.graph import END, START, StateGraph
from stepgraph.testing._channels import ChannelConformance
from stepgraph.testing._graphs import State, logs
from stepgraph.testing._laws import expect, law, require, transcript
from stepgraph.testing._operations import CONSUME, FINISH, TICK, Operation, Probe


class JoinConformance(ChannelConformance):
    """Define ``make()`` to return the join, built on ``self.sources``. The laws of all channels apply too."""

    sources: Collection[str] = frozenset({"a", "b", "c"})
    """The nodes that write their names to the join."""

    def _writes(self) -> st.SearchStrategy[Any]:
        return st.sampled_from(sorted(self.sources))

    def _batches(self) -> st.SearchStrategy[list[Any]]:
        return super()._batches() | st.permutations(sorted(self.sources))

    @law
    def test_it_starts_closed(self) -> None:
        """A join that no source has reached stays closed, even at the end of the run, and waits for nothing."""
        with transcript("join = make()") as lines:
            join = Probe(self.make(), "join", lines)
            for operation in (TICK, FINISH, CONSUME):
                join.do(operation)
                require(not join.channel.is_available(), "It is available.")
                expect("waiting_for(), which every run would end by warning of,", waiting_for(join.channel), [])

    @law
    def test_consuming_closes_it(self) -> None:
        """consume() closes an open join. It leaves a closed one as it is, as another edge may have woken the node."""

        def check(join: Probe, operation: Operation) -> None:
            was_open, changed = join.channel.is_available(), join.do(operation)
            if operation == CONSUME:
                require(not join.channel.is_available(), "It is still available after consume().")
                require(was_open or not changed, "consume() changed it while it was closed.")

        self._each_call(check)

    @law
    def test_waiting_for_names_absent_sources(self) -> None:
        """waiting_for() names only sources that have not arrived, and none while the join is open."""

        def check(order: list[str]) -> None:
            with transcript("join = make()") as lines:
                join, absent = Probe(self.make(), "join", lines), set(self.sources)
                for source in order:
                    join.do(("update", [source]))
                    absent.remove(source)
                    lacking = waiting_for(join.channel)
                    require(absent.issuperset(lacking), f"It waits for {lacking}, but {sorted(absent)} are absent.")
                    require(not (lacking and join.channel.is_available()), f"It is open, yet waits for {lacking}.")

        self._search(st.permutations(sorted(self.sources)), check)

    @law
    def test_it_fires_once_a_round(self) -> None:
        """In a real graph whose sources all run, in any order, the join's node runs exactly once each round."""

        def check(delays: dict[str, int]) -> None:
            builder: StateGraph[Any] = StateGraph(State).add_node("joined", logs("joined")).add_edge("joined", END)
            for source, delay in delays.items():
                names = [*(f"{source} in {left}" for left in range(delay, 0, -1)), source]
                builder.add_sequence([(name, logs(name)) for name in names]).add_edge(START, names[0])
            builder.add_edge(list(delays), "joined", join=lambda *_: self.make())
            graph = builder.compile(checkpointer("memory"), executor="inline", registry=self.registry)
            arrivals = (f"{source!r} runs in step {delay + 1} of each run" for source, delay in delays.items())
            with transcript(*arrivals), warnings.catch_warnings():
                warnings.simplefilter("error", StepgraphWarning)
                for turn in (1, 2):
                    log = graph.invoke({}, {"configurable": {"thread_id": "conformance"}})["log"]
                    expect(f"The number of times that it has fired after run {turn}", log.count("joined"), turn)

        self._search(st.fixed_dictionaries(dict.fromkeys(sorted(self.sources), st.integers(0, 4))), check, share=0.25)
