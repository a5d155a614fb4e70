"""The agent of react_agent.py, with LangChain. Needs `pip install langchain-openai`.

    export OPENAI_BASE_URL=http://127.0.0.1:8000/v1 OPENAI_MODEL=my-model
    python examples/react_agent_langchain.py "What is 6 times 7?"

It talks to the OpenAI-compatible endpoint that you name, and has no default. Set OPENAI_API_KEY if
the endpoint wants one. scripted_server.py stands in for a model.
"""

from collections.abc import Iterator

from agent_support import converse, endpoint
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.prebuilt import ToolNode, tools_condition


@tool
def multiply(a: int | float, b: int | float) -> float:
    """Multiply two numbers."""
    return a * b


def model(state: MessagesState) -> MessagesState:
    where = endpoint()
    chat = ChatOpenAI(base_url=where.url, model=where.model, api_key=where.key, use_responses_api=False)
    return {"messages": [chat.bind_tools([multiply]).invoke(state["messages"])]}


builder = StateGraph(MessagesState).add_node(model).add_node(ToolNode([multiply]))
builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
# Each round costs money, so a model that never stops calling tools is cut off early.
graph = builder.compile().with_config(recursion_limit=25)


def ask(question: dict) -> Iterator[str]:
    """The model's tokens. The node calls invoke(); reading the messages mode is what makes it stream."""
    for message, metadata in graph.stream({"messages": [question]}, stream_mode="messages"):
        if metadata["langgraph_node"] == "model":
            yield message.text


if __name__ == "__main__":
    converse(ask)
