"""Teams within teams. A person answers a question two levels down, then goes back and tries another brief."""

from typing import Annotated, TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt


def merge(current, update):
    return current | update


class Project(TypedDict):
    brief: str
    work: Annotated[dict, merge]


class Desk(TypedDict):
    draft: str
    verdict: str


def in_a_row(schema, **nodes):
    return StateGraph(schema).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def main(caller):
    editors = in_a_row(
        Desk,
        proofread=caller.node(lambda state: {"draft": state["draft"].capitalize()}),
        sign_off=caller.node(lambda state: {"verdict": interrupt(f"Publish {state['draft']!r}?")}),
    ).compile()

    def edit(state: Project):
        return {"work": editors.invoke({"draft": state["work"]["draft"]})}

    async def async_edit(state: Project):
        return {"work": await editors.ainvoke({"draft": state["work"]["draft"]})}

    research = in_a_row(Project, search=lambda state: {"work": {"notes": f"notes on {state['brief']}"}})
    writing = in_a_row(
        Project,
        write=lambda state: {"work": {"draft": f"an essay from {state['work']['notes']}"}},
        edit=async_edit if caller.is_async else edit,
    )
    graph = in_a_row(Project, research=research.compile(), writing=writing.compile()).compile(InMemorySaver())
    caller.note("teams", [name for name, _ in caller.call(graph, "get_subgraphs", recurse=True)])

    config = {"configurable": {"thread_id": "1"}}
    caller.run(graph, {"brief": "owls"}, config)
    desk = caller.call(graph, "get_state", config, subgraphs=True).tasks[0].state.tasks[0].state
    caller.note("desk", caller.call(graph, "get_state_history", desk.config))
    caller.run(graph, Command(resume="yes"), config)

    history = caller.call(graph, "get_state_history", config)
    start, handover = (next(past for past in history if past.next == (team,)) for team in ("research", "writing"))
    caller.run(graph, None, handover.config)
    caller.run(graph, Command(resume="no"), config)
    caller.run(graph, None, caller.call(graph, "update_state", start.config, {"brief": "bees"}))
    caller.run(graph, Command(resume="yes"), config)
