"""A codec plugin stores a type that stepgraph does not know."""

import pytest

from durability.support import T
from history.samples import holder, reloaded
from stepgraph import Codec, Registry, hookimpl
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import PluginError, SerializationError

NAME = f"{__name__.partition('.')[0]}.Money"


class Money:
    def __init__(self, amount):
        self.amount = amount


class Tip(Money):
    pass


def offering(codec):
    class Plugin:
        @hookimpl
        def stepgraph_codecs(self):
            return {NAME: codec}

    return Registry([Plugin()])


PLAIN = Codec(lambda money: (money.amount,), lambda parts: Money(*parts))


def test_a_codec_serves_its_type_at_any_depth_and_may_return_anything_storable():
    (found,) = reloaded({"paid": [Money(Money({1}))]}, registry=offering(PLAIN))["paid"]
    assert (type(found), type(found.amount), found.amount.amount) == (Money, Money, {1})


def test_subclasses_are_refused_unless_the_codec_takes_them_on():
    with pytest.raises(SerializationError, match=r"'item'.*Tip"):
        reloaded(Tip(1), registry=offering(PLAIN))
    family = Codec(lambda money: type(money) is Tip, lambda tip: (Tip if tip else Money)(1), subclasses=True)
    assert list(map(type, reloaded([Tip(1), Money(1)], registry=offering(family)))) == [Tip, Money]


def test_reading_without_the_codec_names_it():
    saver = InMemorySaver()
    holder(saver, Money(1), registry=offering(PLAIN)).invoke({"item": 0}, T)
    with pytest.raises(PluginError, match=NAME):
        holder(saver).get_state(T)


@pytest.mark.parametrize(
    ("codec", "message"),
    [
        (Codec(lambda money: 1 / 0, Money), f"store 'item'.*{NAME}.*ZeroDivisionError"),
        (Codec(lambda money: 0, lambda zero: 1 / zero), "read 'item'.*ZeroDivisionError"),
        (Codec(lambda money: Money(0), Money), "store 'item'.*256 levels"),
    ],
)
def test_a_faulty_codec_is_reported_by_key(codec, message):
    with pytest.raises(SerializationError, match=message):
        reloaded(Money(1), registry=offering(codec))
