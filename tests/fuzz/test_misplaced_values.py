"""A value that decodes well, but is not what its place in a record calls for, is refused."""

from collections import ChainMap, UserDict, UserList, UserString
from ipaddress import IPv4Network

import pytest
from msgpack import ExtType

from fuzz.damage import begin
from fuzz.subjects import T, body_of, framed, holding, pack, subjects, unpack
from history.samples import reloaded
from stepgraph.channels import NamedBarrierValue, Topic
from stepgraph.errors import GraphChangedError, SerializationError, StorageError

MARK = ExtType(0, b"")
WRONG = [None, 1, [[]], ["text"], [[MARK, "stepgraph.Interrupt", 1, [], None]], [[MARK, "stepgraph.Send", [], 1, None]]]


def edited(name, prefix, edit):
    """The graph of a thread whose root records with that prefix have had their fields edited."""
    subject, records = subjects()[name], {}
    for (ns, key), data in subject.records.items():
        if not ns and key.startswith(prefix):
            edit(fields := unpack(body_of(data)))
            records[ns, key] = framed(ns, key, pack(fields), data[0])
    return subject._replace(records=subject.records | records).stored()


@pytest.mark.parametrize("name", ["approval-1", "approval-2"])
@pytest.mark.parametrize("wrong", WRONG)
def test_questions_that_are_not_interrupts(name, wrong):
    def edit(fields):
        if fields[0] == "twice":
            fields[3] = pack(wrong)

    with pytest.raises(SerializationError, match="not a list of interrupts"):
        edited(name, "t/", edit).get_state(T)


@pytest.mark.parametrize("name", ["approval-1", "approval-2"])
@pytest.mark.parametrize("wrong", WRONG)
def test_a_queue_that_is_not_of_sends(name, wrong):
    with pytest.raises(StorageError, match="not a list of Sends"):
        edited(name, "c/", lambda fields: fields[13].update(__pregel_tasks=pack(wrong))).get_state(T)


@pytest.mark.parametrize("name", ["failing-1", "failing-2"])
@pytest.mark.parametrize("wrong", [[], [1] * 5, [["builtins", "KeyError"], "", [MARK, "range", 0, 10**6, 1], {}]])
def test_a_handled_error_that_is_not_one(name, wrong):
    def edit(fields):
        if len(fields) > 7 and fields[7]:
            fields[7] = pack(wrong)

    with pytest.raises(SerializationError, match="the error of a handled node"):
        begin(edited(name, "t/", edit), None)


def test_pruning_drops_a_key_that_is_no_record():
    subject = holding(pack(1))
    saver = subject._replace(records=subject.records | {("", "stray"): b"x"}).stored().checkpointer
    saver.prune(["t"])
    assert [key[:2] for key, _ in saver.read("t", "", "", "~", None)] == ["c/"]


LONG = [MARK, "range", 0, 10**6, 1]


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (["int", [MARK, "range", 0, 9, 1]], "bytes-like"),
        (["fractions.Fraction", "1e99999", None], "integer"),
        (["enum", LONG, "BLUE"], "wrong types"),
        (["namedtuple", ["history.samples", "Point"], LONG], "wrong types"),
        (["model", ["history.samples", "Order"], {}, LONG, None, None], "wrong types"),
    ],
)
def test_a_small_part_that_stands_for_a_great_deal(parts, cause):
    with pytest.raises(SerializationError, match=cause):
        holding(pack([MARK, *parts])).stored().get_state(T)


@pytest.mark.parametrize("channel", [Topic(int), NamedBarrierValue(str, ["a", "b"])], ids=["topic", "barrier"])
@pytest.mark.parametrize("snapshot", [range(10**6), IPv4Network("10.0.0.0/12")], ids=["range", "network"])
def test_a_channel_does_not_spell_its_snapshot_out(channel, snapshot):
    with pytest.raises(TypeError, match="expected a list or a set"):
        channel.from_checkpoint(snapshot)


def test_a_range_in_a_wrapper_is_not_spelled_out():
    graph = holding(pack([MARK, "collections.UserList", LONG])).stored()
    assert type(graph.get_state(T).values["item"].data) is range


NETWORK = [MARK, "ipaddress.IPv4Network", "10.0.0.0/16"]


@pytest.mark.parametrize("endless", [LONG, NETWORK, [MARK, "collections.UserList", LONG]], ids=lambda part: part[1])
@pytest.mark.parametrize("wrapper", ["UserDict", "UserString", "ChainMap"])
def test_a_mapping_or_a_text_that_wraps_a_great_deal(wrapper, endless):
    """Whatever takes it for a dict of names would go through all of that."""
    namespace = [MARK, "types.SimpleNamespace", [MARK, f"collections.{wrapper}", endless]]
    with pytest.raises(SerializationError, match="wrong types"):
        holding(pack(namespace)).stored().get_state(T)


@pytest.mark.parametrize("held", [range(10**6), IPv4Network("10.0.0.0/8"), UserList([1])], ids=repr)
def test_a_wrapper_that_can_be_stored_opens_whatever_it_holds(held):
    wrappers = [UserDict(), UserString("")]
    for wrapper in wrappers:
        wrapper.data = held
    *found, chain = reloaded([*wrappers, ChainMap(held)])
    assert [wrapper.data for wrapper in found] + chain.maps == [held] * 3


@pytest.mark.parametrize(
    ("library", "name", "payload"),
    [
        ("langchain_core", "langchain_core.BaseMessage", LONG),
        ("langchain_core", "langchain_core.BaseMessage", ["AIMessage", NETWORK]),
        ("langchain_core", "langchain_core.BaseMessage", ["AIMessage", {"content": ""}, NETWORK, None]),
        ("pydantic", "pydantic_core.ValidationError", {"errors": [NETWORK]}),
        ("pandas", "pandas.DataFrame", LONG),
        ("pandas", "pandas.ExtensionDtype", LONG),
        ("pandas", "pandas.ExtensionArray", {"dtype": "O", "items": LONG}),
        ("pandas", "pandas.Index", {"names": [None], "levels": [LONG], "codes": [[0]]}),
        ("pandas", "pandas.ExtensionDtype", {"categories": NETWORK, "ordered": False}),
        ("pandas", "pandas.Series", {"attrs": [MARK, "collections.UserDict", NETWORK]}),
        ("pandas", "pandas.BaseOffset", {"options": [MARK, "collections.UserDict", NETWORK]}),
        ("pandas", "pandas.Interval", [MARK, "collections.ChainMap", NETWORK]),
    ],
)
def test_a_great_deal_in_the_place_of_a_codecs_part(library, name, payload):
    pytest.importorskip(library)
    with pytest.raises(SerializationError, match="wrong types"):
        holding(pack([MARK, "codec", name, payload])).stored().get_state(T)


def test_an_array_that_claims_more_rows_than_its_fields_have():
    field = [MARK, "codec", "numpy.ndarray", {"dtype": "|i1", "shape": [1], "data": b"x"}]
    dtype = {"fields": [["a", "|i1", 0]], "itemsize": 1, "aligned": False, "record": False}
    array = [MARK, "codec", "numpy.ndarray", {"dtype": dtype, "shape": [10**6], "data": [field]}]
    with pytest.raises(SerializationError, match="do not have its shape"):
        holding(pack(array)).stored().get_state(T)


def test_a_command_that_queued_something_other_than_a_send():
    def edit(fields):
        if type(fields[0]) is dict:
            fields[1].append([["__pregel_tasks", pack("text")]])

    with pytest.raises(StorageError, match="not a list of Sends"):
        edited("approval-2", "t/", edit).get_state(T)


def test_a_masked_array_whose_mask_is_a_range():
    data = [MARK, "codec", "numpy.ndarray", {"dtype": "|i1", "shape": [1], "data": b"x"}]
    masked = [MARK, "codec", "numpy.MaskedArray", {"data": data, "mask": LONG, "fill_value": 0, "hard_mask": False}]
    with pytest.raises(SerializationError, match="wrong type"):
        holding(pack(masked)).stored().get_state(T)


def test_more_items_than_could_have_been_stored():
    count = 2**25 + 1
    with pytest.raises(SerializationError, match="exceeds"):
        holding(b"\xdd" + count.to_bytes(4) + b"\x90" * count).stored().get_state(T)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (["codec", "numpy.generic", [MARK, "range", 0, 9, 1]], "'bytes' object"),
        (["exception", ["builtins", "KeyError"], {}, "KeyError", {}, LONG], "wrong types"),
        (["exception", ["builtins", "ExceptionGroup"], {}, "", {"message": "", "exceptions": LONG}, {}], "not a tuple"),
    ],
)
def test_a_range_inside_a_scalar_or_an_exception(parts, cause):
    with pytest.raises(SerializationError, match=cause):
        holding(pack([MARK, *parts])).stored().get_state(T)


def test_a_command_whose_write_its_channel_refuses():
    def edit(fields):
        if type(fields[0]) is dict:
            fields[1].append([["log", pack(1)]])

    with pytest.raises(GraphChangedError, match="what a Command wrote to 'log'"):
        edited("approval-2", "t/", edit).get_state(T)


def test_a_range_index_that_no_column_could_fill_is_neither_read_nor_stored():
    pd = pytest.importorskip("pandas")
    assert len(reloaded(pd.RangeIndex(0, 2**29, 2))) == 2**28
    with pytest.raises(SerializationError, match="more than 268,435,456 rows"):
        reloaded(pd.RangeIndex(2**28 + 1))
    with pytest.raises(SerializationError, match="more than 268,435,456 rows"):
        holding(pack([MARK, "codec", "pandas.Index", {"name": None, "range": [0, 2**49, 1]}])).stored().get_state(T)


def test_a_frame_whose_index_is_longer_than_its_columns():
    pytest.importorskip("pandas")
    index, columns = ([MARK, "codec", "pandas.Index", {"name": None, "range": [0, n, 1]}] for n in (10**6, 1))
    column = [MARK, "codec", "numpy.ndarray", {"dtype": "|i1", "shape": [1], "data": b"x"}]
    frame = {"columns": columns, "values": [column], "index": index, "attrs": {}, "duplicates": True}
    with pytest.raises(SerializationError, match="not as long as its index"):
        holding(pack([MARK, "codec", "pandas.DataFrame", frame])).stored().get_state(T)
