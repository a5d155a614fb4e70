"""A chat that trims what the model sees, folds old turns into a summary, and remembers facts across threads."""

from dataclasses import dataclass

from langchain_core.messages import HumanMessage, RemoveMessage, SystemMessage, trim_messages
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.runtime import Runtime
from langgraph.store.memory import InMemoryStore

from oracle.programs.scripted import Scripted


class State(MessagesState):
    summary: str


@dataclass
class User:
    name: str


def main(caller):
    model = Scripted(replies=["Hello Ann.", "Noted.", "Ann likes tea.", "Tea, of course.", "Welcome back."])

    def respond(state: State, runtime: Runtime[User]):
        facts, latest = ("facts", runtime.context.name), state["messages"][-1].content
        if latest.startswith("Remember"):
            runtime.store.put(facts, "drink", {"text": latest})
        known = SystemMessage(f"{state.get('summary')} {[item.value for item in runtime.store.search(facts)]}")
        prompt = [known, *trim_messages(state["messages"], max_tokens=2, token_counter=len, start_on="human")]
        runtime.stream_writer([message.content for message in prompt])
        return {"messages": model.invoke(prompt)}

    def summarise(state: State):
        summary = model.with_config(tags=["nostream"]).invoke([*state["messages"], HumanMessage("Sum up.")])
        return {"summary": summary.content, "messages": [RemoveMessage(id=old.id) for old in state["messages"][:-1]]}

    builder = StateGraph(State, context_schema=User).add_node(respond).add_node(summarise)
    builder.add_edge(START, "respond")
    builder.add_conditional_edges("respond", lambda state: "summarise" if len(state["messages"]) > 3 else END)
    graph = builder.compile(checkpointer=InMemorySaver(), store=InMemoryStore())

    config = {"configurable": {"thread_id": "monday"}}
    for said in ("I am Ann.", "Remember that I like tea.", "What do I like?"):
        caller.run(graph, {"messages": said}, config, context=User("ann"))
    caller.call(graph, "update_state", config, {"messages": [RemoveMessage(id=REMOVE_ALL_MESSAGES)]})
    caller.look(graph, config)
    caller.run(graph, {"messages": "Me again."}, {"configurable": {"thread_id": "tuesday"}}, context={"name": "ann"})
