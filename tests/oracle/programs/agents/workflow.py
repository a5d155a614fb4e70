"""A functional workflow: write sections in parallel, revise until a person accepts, and count the issues."""

import asyncio

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store, get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt


def write(topic):
    get_stream_writer()(f"writing about {topic}")
    return f"All about {topic}."


def revise(text, *, feedback):
    return f"{text} ({feedback})"


def publish(text, previous):
    number = (previous or 0) + 1
    get_store().put(("issues",), str(number), {"text": text})
    return entrypoint.final(value={"number": number, "text": text}, save=number)


def main(caller):
    caller.parallel = True
    writing, revising = task(caller.node(write)), task(caller.node(revise))

    def newsletter(topics, *, previous=None):
        text = " ".join(future.result() for future in [writing(topic) for topic in topics])
        while (feedback := interrupt({"draft": text})) != "fine":
            text = revising(text, feedback=feedback).result()
        return publish(text, previous)

    async def async_newsletter(topics, *, previous=None):
        text = " ".join(await asyncio.gather(*map(writing, topics)))
        while (feedback := interrupt({"draft": text})) != "fine":
            text = await revising(text, feedback=feedback)
        return publish(text, previous)

    store = InMemoryStore()
    flow = entrypoint(checkpointer=InMemorySaver(), store=store)(async_newsletter if caller.is_async else newsletter)
    for value in (
        ["owls", "bees"],
        Command(resume="shorter"),
        Command(resume="fine"),
        ["eels"],
        Command(resume="fine"),
    ):
        caller.run(flow, value, {"configurable": {"thread_id": "1"}})
    caller.note("archive", caller.call(store, "search", ("issues",)))
