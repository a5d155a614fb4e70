"""Records with valid checksums that no writer makes are refused, and small ones take little memory."""

import random
import tracemalloc
from contextlib import contextmanager

import pytest
from msgpack import ExtType

from fuzz import damage
from fuzz.subjects import T, body_of, framed, holding, pack, subjects, unpack, zstd
from stepgraph._storage.values.freezing import Freezer
from stepgraph.errors import SerializationError, StorageError

MIB = 2**20
FIRST_PACK = "i/a/0000000000"


@contextmanager
def within(most):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()


def manifest(*parts):
    return pack([ExtType(1, b""), *parts])


def newest(subject):
    return f"c/{subject.token.split('.')[0]}"


def fields_of(subject, key):
    return unpack(body_of(subject.records["", key]))


def with_bodies(subject, bodies):
    return subject._replace(records=subject.records | {("", key): framed("", key, bodies[key]) for key in bodies})


def with_deltas(base, deltas):
    """A thread in which each delta has a checkpoint."""
    subject = holding(base)
    key, bodies = newest(subject), {}
    fields = fields_of(subject, key)
    for number, delta in enumerate(deltas):
        fields[0], fields[12], fields[13] = key[2:], 1, {"item": delta}
        bodies[key := f"{newest(subject)}{number:04}"] = pack(fields)
    return with_bodies(subject, bodies)._replace(token=f"{key[2:]}.0.0")


@pytest.mark.parametrize("name", ["approval-1", "approval-2", "large-2", "pruned-2", "reviewed-2", "upgraded"])
def test_the_fuzzer_starts_from_threads_that_can_be_read(name):
    for read in damage.READS:
        assert read(subjects()[name].stored())


def test_the_fuzzer_does_damage_that_is_noticed_and_damage_that_is_not():
    scripts = [b"\0" + random.Random(seed).randbytes(24) for seed in range(60)]
    assert {damage.play(script) for script in scripts} == {True, False}


@pytest.mark.parametrize("piece", [{}, {"a": "b"}, "text", None, [0], [0.0, 1.0], [0, "1"]], ids=repr)
def test_a_delta_with_a_piece_of_the_wrong_type(piece):
    with pytest.raises(StorageError, match="is damaged"):
        with_deltas(pack("text"), [[piece]]).stored().get_state(T)


@pytest.mark.parametrize("length", [-(2**40), float("nan")])
def test_a_length_that_hides_how_much_a_delta_copies(length):
    graph = with_deltas(bytes(MIB), [[[1, MIB - 1]] * 300 + [[0, length]]]).stored()
    with within(20 * MIB), pytest.raises(StorageError, match="larger than any value"):
        graph.get_state(T)


def test_values_along_a_chain_of_deltas_are_not_built():
    text, copies = bytes(2**16), [[1, 2**16 - 1]] * 200
    graph = with_deltas(text, [copies, [text]] * 10 + [[pack("end")]]).stored()
    with within(20 * MIB):
        assert graph.get_state(T).values == {"item": "end"}


def test_a_manifest_that_repeats_a_run_too_often():
    graph = holding(manifest(*[[None, "a", 0, 2**14]] * 2**12), {FIRST_PACK: [b"\x01"] * 2**14}).stored()
    with within(20 * MIB), pytest.raises(StorageError, match="larger than any value"):
        graph.get_state(T)


def test_a_manifest_of_many_tiny_items():
    head = b"\xc6" + (2**20).to_bytes(4)
    graph = holding(manifest(head, *[[None, "a", 0, 2**10]] * 2**10), {FIRST_PACK: [b"x"] * 2**10}).stored()
    with within(40 * MIB):
        assert graph.get_state(T).values == {"item": b"x" * 2**20}


def test_pruning_a_manifest_with_an_endless_run():
    saver = holding(manifest([None, "a", 0, 2**25 + 1])).stored().checkpointer
    with within(20 * MIB), pytest.raises(StorageError, match="larger than any value"):
        saver.prune(["t"])


def test_packs_that_inflate_to_items_which_nothing_needs():
    body = zstd.compress(pack([[b"x", bytes(16 * MIB)]]))
    subject = holding(manifest(b"\xc4\x18", *[[None, "a", 2 * n, 1] for n in range(24)]))
    graph = with_bodies(subject, {f"i/a/{2 * n:010x}": body for n in range(24)}).stored()
    with within(200 * MIB):
        assert graph.get_state(T).values == {"item": b"x" * 24}


@pytest.mark.parametrize(
    "body",
    [lambda: pack([[bytes(64 * MIB)]]), lambda: (b"\xdd" + MIB.to_bytes(4)) * 100 + bytes(MIB)],
    ids=["too many bytes", "lists that claim to be long"],
)
def test_a_frame_that_inflates_to(body):
    graph = with_bodies(holding(manifest([None, "a", 0, 1])), {FIRST_PACK: zstd.compress(body())}).stored()
    with within(200 * MIB), pytest.raises(StorageError, match="is damaged"):
        graph.get_state(T)


def test_a_frame_that_inflates_to_too_many_dicts():
    subject = holding(pack(1))
    fields = fields_of(subject, newest(subject))
    fields[7] = {"many": [{}] * 9 * MIB}
    with pytest.raises(StorageError, match="is damaged"):
        with_bodies(subject, {newest(subject): zstd.compress(pack(fields))}).stored().get_state(T)


def test_a_checkpoint_whose_key_has_a_slash():
    subject = with_deltas(pack(1), [[pack(2)]])
    key = newest(subject) + "/x"
    saver = with_bodies(subject, {key: body_of(subject.records["", newest(subject)])}).stored().checkpointer
    with pytest.raises(StorageError, match="not that of a checkpoint"):
        saver.prune(["t"])


def test_the_search_for_a_successor_ends_though_an_id_has_no_time():
    subject = subjects()["forked-2"]
    last = max(key for _, key in subject.records if key[0] == "c" and len(fields_of(subject, key)[11]) == 1)
    records = {name: data for name, data in subject.records.items() if name[1] <= last}
    damaged = with_bodies(subject._replace(records=records, token="z.0.0"), {"c/z": body_of(records["", last])})
    with pytest.raises(StorageError, match="does not start with a time"):
        damaged.stored().get_state({"configurable": {"thread_id": "t", "checkpoint_id": last[2:]}})


def test_a_task_whose_subgraph_is_the_graph_itself():
    subject, bodies = subjects()["approval-2"], {}
    for ns, key in subject.records:
        if not ns and key[0] == "t" and (fields := fields_of(subject, key))[0] == "inner":
            fields[4] = fields[5] = {"": newest(subject)[2:]}
            bodies[key] = pack(fields)
    with pytest.raises(StorageError, match="not inside it"):
        with_bodies(subject, bodies).stored().get_state(T, subgraphs=True)


@pytest.mark.parametrize("ns", ["¹", "1.", "1.²", "9" * 5000], ids=["raised", "dot", "raised later", "long"])
def test_a_namespace_that_only_looks_like_the_number_of_a_call(ns):
    subject = holding(pack(1))
    key = newest(subject)
    moved = {(ns, key): framed(ns, key, body_of(subject.records["", key]))}
    graph = subject._replace(records=subject.records | moved).stored()
    assert graph.get_state({"configurable": {"thread_id": "t", "checkpoint_ns": ns}}).values == {"item": 1}


def test_a_token_whose_count_is_too_long_for_int():
    subject = holding(pack(1))
    with pytest.raises(StorageError, match="head is damaged"):
        subject._replace(token=f"{newest(subject)[2:]}.{'9' * 5000}.0").stored().get_state(T)


def test_a_structured_array_that_is_nearly_all_padding_is_neither_read_nor_stored():
    np = pytest.importorskip("numpy")

    def coded(dtype, data):
        return [ExtType(0, b""), "codec", "numpy.ndarray", {"dtype": dtype, "shape": [2], "data": data}]

    def holding_items_of(size):
        dtype = {"fields": [["a", "|i1", 0]], "itemsize": size, "aligned": False, "record": False}
        return holding(pack(coded(dtype, [coded("|i1", b"\1\2")]))).stored()

    assert holding_items_of(64).get_state(T).values["item"]["a"].tolist() == [1, 2]
    graph = holding_items_of(2**29)
    with within(MIB), pytest.raises(SerializationError, match="structured array takes more than 256 MiB"):
        graph.get_state(T)
    padded = np.broadcast_to(np.zeros(1, {"names": ["a"], "formats": ["i1"], "itemsize": MIB}), 257)
    with pytest.raises(SerializationError, match="repack_fields"):
        holding_items_of(64).update_state(T, {"item": padded}, as_node="put")


@pytest.mark.parametrize("writes", [[], [["__return__", [[0, 1]]]]], ids=["none", "a delta"])
def test_a_finished_call_that_has_no_result(writes):
    subject = subjects()["passed-on-2"]
    key = next(key for ns, key in subject.records if not ns and key[0] == "t" and fields_of(subject, key)[0] == "echo")
    fields = fields_of(subject, key)
    fields[1] = writes
    with pytest.raises(StorageError, match="has no result"):
        with_bodies(subject, {key: pack(fields)}).stored().get_state(T)


@pytest.mark.parametrize("count", [-1, -(2**41), 2**40, 2**63])
def test_a_lane_whose_count_no_key_can_hold(count):
    subject = subjects()["pruned-2"]
    fields = fields_of(subject, key := newest(subject))
    fields[21] = dict.fromkeys(fields[21], count)
    with pytest.raises(StorageError, match="its fields are not those of a record"):
        with_bodies(subject, {key: pack(fields)}).stored().invoke({"log": ["more " * 100]}, T)


@pytest.mark.parametrize("place", [2, 12, 14], ids=["step", "depth", "versions"])
def test_a_counter_that_cannot_be_raised(place):
    subject = subjects()["approval-2"]
    fields = fields_of(subject, key := newest(subject))
    fields[place] = {"__start__": 2**64 - 1} if place == 14 else 2**64 - 1
    with pytest.raises(StorageError, match="its fields are not those of a record"):
        with_bodies(subject, {key: pack(fields)}).stored().invoke({}, T)


def test_a_value_that_many_commands_have_written_is_encoded_once_on_a_resume(monkeypatch):
    subject, encoded = subjects()["large-2"], []
    key = next(key for ns, key in subject.records if not ns and key.endswith("/resume"))
    fields = fields_of(subject, key)
    fields[1] *= 300
    freeze = Freezer.freeze
    monkeypatch.setattr(Freezer, "freeze", lambda *args: encoded.append(args[3]) or freeze(*args))
    state = damage.begin(with_bodies(subject, {key: pack(fields)}).stored(), None)
    assert len(state.values["log"]) > 300
    assert encoded.count("'log'") == 1
