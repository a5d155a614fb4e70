"""Codecs with one fault each, which the kit must find."""

import importlib
import itertools
import pickle
from functools import cache

from hypothesis import strategies as st

from stepgraph import Codec
from stepgraph.testing import CodecConformance
from testing.rejection import laws, laws_proved, rejects


class Bag:
    __hash__ = None

    def __init__(self, items, label=""):
        self.items, self.label = list(items), label


BAGS = st.builds(Bag, st.lists(st.integers(0, 9), max_size=3), st.sampled_from(["", "x"]))
CLOCK, TABLE = itertools.count(), {}


def encode(bag):
    return tuple(bag.items), bag.label


def decode(stored):
    return Bag(*stored[:2])


def codec(law, made, saying, **attributes):
    return rejects(CodecConformance, law, lambda: made, saying, values=BAGS, examples=40, **attributes)


class TestTheSoundCodecPasses(CodecConformance):
    values, examples, covers = BAGS, 20, f"{__name__.partition('.')[0]}.Bag"

    def make(self):
        return Codec(lambda bag: encode(bag) if type(bag) is Bag else NotImplemented, decode, subclasses=True)


def drain(bag):
    return [bag.items.pop(0) for _ in list(bag.items)], bag.label


def by_reference(bag):
    TABLE[id(bag)] = bag
    return id(bag)


def by_import(stored):
    return importlib.import_module(stored[2]).Bag(*stored[:2])


TestNotACodec = codec("values_come_back", (encode, decode), "must return a stepgraph.Codec")
TestTakesNothing = codec("values_come_back", Codec(lambda bag: NotImplemented, decode), "Nothing was checked")
TestDropsAField = codec("values_come_back", Codec(lambda bag: bag.items, Bag), "'label': 'x'")
TestWrongType = codec("values_come_back", Codec(vars, dict), "is a dict, not a Bag")
TestUnstorable = codec("values_come_back", Codec(lambda bag: iter(bag.items), Bag), "Cannot store")
TestMisnamed = codec("it_is_named_after_its_type", Codec(encode, decode), r"sought as '\w+\.Bag'", covers="Bag")
TestEditsTheValue = codec("encoding_changes_nothing", Codec(drain, decode), "after it was encoded")
TestStamps = codec("encoding_changes_nothing", Codec(lambda bag: (*encode(bag), next(CLOCK)), decode), "second")
TestSharesReadings = codec("each_reading_is_its_own", Codec(encode, cache(decode)), "same object")
TestFlattensSubclasses = codec("subclasses_keep_their_type", Codec(encode, decode, subclasses=True), "back as a Bag")
TestPickles = codec(
    "decoding_runs_no_stored_code",
    Codec(lambda bag: pickle.dumps(encode(bag)), lambda data: decode(pickle.loads(data))),
    "called pickle.loads",
)
TestIsPickle = codec("decoding_runs_no_stored_code", Codec(lambda bag: pickle.dumps(bag.items), pickle.loads), "pickle")
TestEvaluates = codec(
    "decoding_runs_no_stored_code", Codec(lambda bag: repr(encode(bag)), lambda text: decode(eval(text))), "eval"
)
TestImports = codec("decoding_runs_no_stored_code", Codec(lambda bag: (*encode(bag), __name__), by_import), "imported")
TestKeepsItInMemory = codec("another_process_can_read_it", Codec(by_reference, TABLE.__getitem__), "KeyError")


def test_every_law_has_a_broken_plugin():
    assert laws_proved(globals(), CodecConformance) == laws(CodecConformance)
