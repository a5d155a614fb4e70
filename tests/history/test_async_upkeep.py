import asyncio
from typing import TypedDict

import stepgraph
from stepgraph.graph import START, StateGraph


class State(TypedDict):
    n: int


def test_threads_are_listed_copied_pruned_and_deleted_from_async_code(tmp_path):
    async def play(saver):
        async def steps(thread):
            return [saved.metadata["step"] async for saved in saver.alist({"configurable": {"thread_id": thread}})]

        graph = StateGraph(State).add_node("a", lambda _: {"n": 1}).add_edge(START, "a").compile(saver)
        await graph.ainvoke({"n": 0}, {"configurable": {"thread_id": "one"}})
        await saver.acopy_thread("one", "two")
        await saver.aprune(["one"])
        assert (await steps("one"), await steps("two")) == ([1], [1, 0, -1])
        await saver.adelete_thread("two")
        assert (await steps("one"), await steps("two")) == ([1], [])

    with stepgraph.checkpointer(f"sqlite:///{tmp_path}/threads.db") as saver:
        asyncio.run(play(saver))
