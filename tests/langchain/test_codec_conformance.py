from hypothesis import strategies as st
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage

from stepgraph import Registry
from stepgraph.testing import CodecConformance

contents = st.text() | st.lists(st.fixed_dictionaries({"type": st.just("text"), "text": st.text()}), max_size=2)
calls = st.fixed_dictionaries({"name": st.text(), "args": st.just({"n": 1}), "id": st.text()})


class TestMessages(CodecConformance):
    covers = "langchain_core.BaseMessage"
    values = st.one_of(
        st.builds(HumanMessage, contents, id=st.none() | st.text(), undeclared=st.integers()),
        st.builds(AIMessage, contents, tool_calls=st.lists(calls, max_size=2)),
        st.builds(AIMessageChunk, contents),
        st.builds(ToolMessage, contents, tool_call_id=st.text(), artifact=st.tuples(st.integers())),
    )

    def make(self):
        return Registry().get("codecs", self.covers)
