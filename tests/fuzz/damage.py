"""Takes any bytes as a script: which thread to damage, how, and in which way to read it."""

from contextlib import suppress

from msgpack import ExtType

from fuzz.subjects import T, body_of, encoded_values, framed, holding, pack, subjects, unpack, zstd
from stepgraph.errors import (
    EmptyInputError,
    GraphChangedError,
    GraphDrained,
    PluginError,
    SerializationError,
    StorageError,
)
from stepgraph.runtime import RunControl

OURS = (StorageError, SerializationError, GraphChangedError, PluginError)
JUNK = [None, True, False, -1, 0, 1, 2**16, 2**28, 2**40 - 2, 2**63, 2**64 - 1, -(2**63), 1.5, float("nan"), 1e300]
JUNK += ["", "x", "~", "é", "\ud800", "a:b|c", "1e99999999", "loop", "update", "fork", "input", "log", "__pregel_tasks"]
JUNK += [b"", b"\xc0", b"\xc1", b"\x90", b"\x80", b"\x01", [], [[]], [0, 1], [[0, 10**9]], {}, {"a": "b"}, {1: 2}]
JUNK += [ExtType(0, b""), ExtType(1, b""), pack([ExtType(1, b""), [None, "a", 0, 2**39]])]
JUNK += [[ExtType(0, b""), "range", 0, 2**28, 1], [ExtType(0, b""), "ipaddress.IPv6Network", "::/0"]]
JUNK += [[ExtType(0, b""), "decimal.Decimal", "1e99999999"], [0, 2**30], [2**30, 0]]
JUNK += [[ExtType(0, b""), f"collections.{kind}", JUNK[-4]] for kind in ("ChainMap", "UserDict", "UserList")]


def begin(graph, value):
    """A run that stops before its first step. A node would fail in its own way on a value of the wrong type."""
    (control := RunControl()).request_drain()
    with suppress(GraphDrained, EmptyInputError):
        graph.invoke(value, T, control=control)
    return graph.get_state(T)


READS = [
    lambda graph: graph.get_state(T, subgraphs=True),
    lambda graph: list(graph.get_state_history(T)),
    lambda graph: list(graph.checkpointer.list(T)),
    lambda graph: (graph.checkpointer.prune(["t"], keep=2), graph.get_state(T)),
    lambda graph: (graph.checkpointer.copy_thread("t", "copy"), graph.checkpointer.get_tuple(T)),
    lambda graph: [graph.get_state(one.config) for one in graph.checkpointer.list(T, limit=3)],
    lambda graph: begin(graph, None),
    lambda graph: begin(graph, {}),
]


class Script:
    """Hands out choices. Once the bytes are used up, each choice is the first."""

    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, count):
        self.at += count
        return self.data[self.at - count : self.at]

    def below(self, bound):
        return int.from_bytes(self.take(1 if bound <= 256 else 2)) % bound

    def pick(self, choices):
        return choices[self.below(len(choices))]

    def some_bytes(self):
        return self.take(self.below(24))


def places(value):
    for place in value if type(value) is dict else range(len(value)) if type(value) is list else ():
        yield value, place
        yield from places(value[place])


def spliced(data, script):
    at = script.below(len(data) + 1)
    return data[:at] + script.some_bytes() + data[at + script.below(8) :]


def varied(old, script, relative):
    """Something of the same type, which a check of types lets through."""
    if type(old) is bytes:
        return edited(old, script, relative) if script.below(4) else spliced(old, script)
    if type(old) is str:
        return spliced(old.encode("utf-8", "surrogatepass"), script).decode("latin-1")
    if type(old) is int:
        return max(-(2**63), min(2**64 - 1, old + script.pick([-1, 1]) * 2 ** script.below(64)))
    if type(old) is list:
        at = script.below(len(old) + 1)
        return old[:at] + old[at : at + 1] * script.pick([0, 2, 3, 300]) + old[at + 1 :]
    return not old


def edited(data, script, relative):
    """MessagePack with one part changed. ``relative()`` gives a document to borrow parts from."""
    try:
        root, donor = [unpack(data)], [unpack(relative())]
        holder, place = script.pick(list(places(root)))
    except (ValueError, TypeError, RecursionError):
        return spliced(data, script)
    move = script.below(8)
    if move < 3:
        holder[place] = varied(holder[place], script, relative)
    elif move == 3 and holder is not root:
        del holder[place]
    else:
        others = [one[key] for one, key in places(donor)] + [key for _, key in places(donor) if type(key) is str]
        alike = [other for other in others if type(other) is type(holder[place])]
        new = script.pick(JUNK if move == 4 else alike or JUNK if move < 7 else others)
        if type(holder) is dict and type(new) is str and script.below(2):
            holder[new] = holder.pop(place)
        else:
            holder[place] = new
    return pack(root[0])


def damaged_thread(script):
    subject = script.pick(list(subjects().values()))
    records, token, names = dict(subject.records), subject.token, list(subject.records)

    def relative():
        return body_of(subject.records[script.pick(names)])

    bodies = {}
    for _ in range(1 + script.below(4)):
        ns, key = name = script.pick(names)
        version, body, move = (
            subject.records[name][0],
            bodies.get(name) or body_of(subject.records[name]),
            script.below(24),
        )
        if move < 17:
            body = bodies[name] = edited(body, script, relative)
        elif move == 17:
            body = spliced(zstd.compress(body), script)
        elif move == 18:
            version = script.below(4)
        elif move == 19:
            ns, key = script.pick(names)
        elif move == 20:
            key = varied(key, script, relative).encode("ascii", "ignore").decode()
        elif move == 21:
            ns = varied(ns, script, relative)
        elif move == 22:
            token = varied(token, script, relative) if script.below(2) else f"{key[2:38]}.0.0"
        records[ns, key] = framed(ns, key, body, version)
        if move == 23:
            del records[name]
    return subject._replace(token=token, records=records)


def damaged_value(script):
    data = script.pick(encoded_values())
    for _ in range(1 + script.below(3)):
        edit = script.below(5)
        data = edited(data, script, lambda: script.pick(encoded_values())) if edit else spliced(data, script)
    return holding(data)


def play(data):
    """Damage a thread and read it. Says whether stepgraph refused; any other error is a finding."""
    script = Script(data)
    if script.below(4):
        read, subject = script.pick(READS), damaged_thread(script)
    else:
        read, subject = READS[0], damaged_value(script)
    try:
        read(subject.stored())
    except OURS as error:
        if isinstance(error.__cause__, MemoryError):
            raise
        return True
    return False
