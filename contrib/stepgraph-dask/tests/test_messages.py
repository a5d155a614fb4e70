from langchain_core.language_models import GenericFakeChatModel

from stepgraph.graph import START, MessagesState, StateGraph


def test_a_models_tokens_stream_once_as_in_a_local_run(dask, invoke):
    def chat(state):
        return {"messages": [GenericFakeChatModel(messages=iter(["one two"])).invoke(state["messages"])]}

    def heard(executor):
        graph = StateGraph(MessagesState).add_node(chat).add_edge(START, "chat").compile(executor=executor)
        chunks = invoke(graph, {"messages": ["hello"]}, stream_mode="messages")
        return [(message.content, metadata["langgraph_node"]) for message, metadata in chunks]

    assert heard(dask) == heard("threads") == [("one", "chat"), (" ", "chat"), ("two", "chat")]
