"""trustcall, and langmem, which is built on it."""

from threading import Event

from bridged_support import APPROVE, call, model, said
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import HumanMessage
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from langmem import (
    ReflectionExecutor,
    create_manage_memory_tool,
    create_memory_manager,
    create_memory_store_manager,
    create_prompt_optimizer,
    create_search_memory_tool,
)
from langmem.short_term import SummarizationNode
from pydantic import BaseModel
from trustcall import create_extractor

LIKES_TEA = {"messages": [{"role": "user", "content": "I like tea"}]}


class Person(BaseModel):
    """A person."""

    name: str
    age: int


def patch(kind, document, age):
    return call(
        kind, json_doc_id=document, planned_edits="age", patches=[{"op": "replace", "path": "/age", "value": age}]
    )


def new_store():
    return InMemoryStore(index={"dims": 2, "embed": lambda texts: [[1.0, len(text)] for text in texts]})


def memories(store):
    return [item.value["content"] for item in store.search(("memories", "ada"))]


def test_an_invalid_answer_is_patched(thread):
    wrong = call("Person", name="Ada", age="old")
    extractor = create_extractor(
        model(wrong, patch("PatchFunctionErrors", wrong.tool_calls[0]["id"], 36)), tools=[Person]
    )
    assert thread.call(extractor, "Ada is 36")["responses"] == [Person(name="Ada", age=36)]


def test_an_existing_document_is_updated(thread):
    extractor = create_extractor(model(patch("PatchDoc", "Person", 37)), tools=[Person])
    given = {"messages": [HumanMessage("A birthday")], "existing": {"Person": {"name": "Ada", "age": 36}}}
    assert thread.call(extractor, given)["responses"] == [Person(name="Ada", age=37)]


def test_an_extractor_runs_in_a_graph_that_pauses(thread):
    class State(MessagesState):
        person: Person

    extractor = create_extractor(model(call("Person", name="Ada", age=36)), tools=[Person])
    builder = StateGraph(State).add_node("extract", extractor | (lambda found: {"person": found["responses"][0]}))
    builder.add_node("check", lambda state: {"person": state["person"].model_copy(update={"age": interrupt("age?")})})
    graph = builder.add_edge(START, "extract").add_edge("extract", "check").compile()
    thread.send(graph, "Ada is 36")
    assert thread.send(graph, Command(resume=40))["person"] == Person(name="Ada", age=40)


def test_an_agent_keeps_a_memory_once_it_may_and_finds_it(thread):
    store, namespace = new_store(), ("memories", "{user}")
    llm = model(call("manage_memory", content="likes tea"), "kept", call("search_memory", query="drinks"), "tea")
    tools = [create_manage_memory_tool(namespace), create_search_memory_tool(namespace)]
    agent = create_agent(llm, tools, store=store, middleware=[HumanInTheLoopMiddleware({"manage_memory": True})])
    thread.send(agent, "remember")
    assert memories(store) == []
    thread.send(agent, APPROVE)
    assert memories(store) == ["likes tea"]
    assert "likes tea" in said(thread.send(agent, "recall"), "tool")[-1]


def test_memories_are_extracted(thread):
    [found] = thread.call(create_memory_manager(model(call("Person", name="Ada", age=36)), schemas=[Person]), LIKES_TEA)
    assert found.content == Person(name="Ada", age=36)


def test_a_manager_in_a_workflow_uses_the_workflows_store(thread):
    store = new_store()
    manager = create_memory_store_manager(model(call("Memory", content="likes tea")), namespace=("memories", "{user}"))

    async def later(given):
        return len(await manager.ainvoke(given))

    workflow = entrypoint(store=store)(later if thread.asynchronous else lambda given: len(manager.invoke(given)))
    assert thread.send(workflow, LIKES_TEA) == 1
    assert memories(store) == [{"content": "likes tea"}]


def test_reflection_goes_on_after_its_node_has_ended(thread):
    store, futures = new_store(), []
    manager = create_memory_store_manager(model(call("Memory", content="likes tea")), namespace=("memories", "{user}"))
    with ReflectionExecutor(manager, store=store) as executor:

        @entrypoint(store=store)
        def chat(given):
            futures.append(executor.submit(given, after_seconds=0))
            return "noted"

        assert thread.send(chat, LIKES_TEA) == "noted"
        futures[0].result(timeout=50)
    assert memories(store) == [{"content": "likes tea"}]


def test_reflection_outlives_a_node_that_pauses(thread):
    store, futures, started, paused = new_store(), [], Event(), Event()

    def slowly(prompt):
        started.set()
        assert paused.wait(50)
        return call("Memory", content="likes tea")

    manager = create_memory_store_manager(model(slowly), namespace=("memories", "{user}"))
    with ReflectionExecutor(manager, store=store) as executor:

        @entrypoint(store=store)
        def chat(given):
            futures.append(executor.submit(given, after_seconds=0))
            assert started.wait(50)
            return interrupt("more?")

        assert "__interrupt__" in thread.send(chat, LIKES_TEA)
        paused.set()
        futures[0].result(timeout=50)
    assert memories(store) == [{"content": "likes tea"}]


def test_a_running_summary_is_stored(thread):
    class State(MessagesState):
        context: dict
        summarized_messages: list

    limits = {"max_tokens": 4, "max_tokens_before_summary": 2, "max_summary_tokens": 1}
    node = SummarizationNode(model=model("in short"), token_counter=len, **limits)
    graph = StateGraph(State).add_node(node).add_edge(START, "summarization").compile()
    thread.send(graph, {"messages": [("user", "1"), ("ai", "2"), ("user", "3")]})
    assert thread.state(graph).values["context"]["running_summary"].summary == "in short"


def test_a_prompt_is_optimised(thread):
    llm = model(call("GeneralResponse", logic="why", update_prompt=True, new_prompt="Be brief."))
    given = {"trajectories": [(LIKES_TEA["messages"], "too long")], "prompt": "Chat."}
    assert thread.call(create_prompt_optimizer(llm, kind="prompt_memory"), given) == "Be brief."
