from hypothesis import strategies as st
from stepgraph_channels import Arrived, Changed, Expiring, PriorityQueue, Quorum, Window

from stepgraph.testing import ChannelConformance, JoinConformance
from stepgraph.types import Overwrite

numbers = st.integers(-2, 2)
lists = st.lists(numbers, max_size=3)
jobs = st.fixed_dictionaries({"rank": numbers, "name": st.sampled_from("xyz")})


class TestWindow(ChannelConformance):
    updates = numbers | lists | st.builds(Overwrite, lists)

    def make(self):
        return Window(int, size=3)


class TestExpiring(ChannelConformance):
    updates = st.none() | numbers | lists

    def make(self):
        return Expiring(object, steps=3)


class TestChanged(ChannelConformance):
    updates = numbers | lists | st.sampled_from([None, True, 1.0, float("nan")])

    def make(self):
        return Changed(object, guard=False)


class TestPriorityQueue(ChannelConformance):
    updates = jobs | st.lists(jobs, max_size=3) | st.fixed_dictionaries({"__pop__": numbers})

    def make(self):
        return PriorityQueue(dict, key="rank", reverse=True)


class TestQuorum(JoinConformance):
    def make(self):
        return Quorum(str, self.sources, k=2)


class TestQuorumOfOne(JoinConformance):
    def make(self):
        return Quorum(str, self.sources, k=1)


class TestArrived(JoinConformance):
    def make(self):
        return Arrived(str, self.sources)
