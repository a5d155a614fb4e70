import warnings

import pytest

from stepgraph.channels import DeltaChannel
from stepgraph.errors import StepgraphWarning


def extend(current, writes):
    return [*current, *writes]


def test_a_snapshot_frequency_warns_once_and_the_channel_works():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(3):
            channel = DeltaChannel(extend, snapshot_frequency=5).copy()
        DeltaChannel(extend)
    assert [(one.category, one.filename) for one in caught] == [(StepgraphWarning, __file__)]
    channel.update([1, 2])
    assert channel.get() == [1, 2]


def test_a_snapshot_frequency_below_one_is_refused():
    with pytest.raises(ValueError, match="at least 1"):
        DeltaChannel(extend, snapshot_frequency=0)
