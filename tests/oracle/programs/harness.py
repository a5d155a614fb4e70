"""Runs one source file under both packages, and records all that its user could see."""

import asyncio
import dataclasses
import functools
import inspect
import re
import sys
from difflib import unified_diff
from itertools import islice
from pathlib import Path
from types import ModuleType

from langchain_core.messages import convert_to_messages
from pydantic import BaseModel

HERE = Path(__file__).parent
DRIVERS = ["sync", "async"]
MODES = ["values", "updates", "custom", "tasks", "checkpoints", "debug", "messages", "tools"]
VIEWS = {
    "invoke": ("invoke", {}),
    "invoke-v2": ("invoke", {"version": "v2"}),
    "default": ("stream", {}),
    **{mode: ("stream", {"stream_mode": mode}) for mode in MODES},
    "all": ("stream", {"stream_mode": MODES, "subgraphs": True}),
    "all-v2": ("stream", {"stream_mode": MODES, "subgraphs": True, "version": "v2"}),
}
"""The ways in which a caller can ask for a run."""

ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?:-0)?|[0-9a-f]{32}")
TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+\+00:00")


@functools.cache
def load(path, package):
    """The program at ``path``, with ``package`` in its imports and nothing else changed."""
    file = HERE / f"{path}.py"
    source = re.sub(r"^from langgraph\b", f"from {package}", file.read_text(), flags=re.MULTILINE)
    module = ModuleType(f"{file.stem}_on_{package}")
    sys.modules[module.__name__] = module
    module.__file__ = str(file)
    exec(compile(source, file, "exec"), vars(module))
    return module


def cases(path):
    """Each function of a file that takes a ``Caller``, with each driver that it is for."""
    names = re.findall(r"^def (\w+)\(caller\):", (HERE / f"{path}.py").read_text(), flags=re.MULTILINE)
    return [(name, driver) for name in names for driver in DRIVERS if driver == "async" or not name.startswith("async")]


def plain(value):
    """Data that is equal across the packages if the objects are alike. Types are kept, by name."""
    kind = type(value).__name__
    if isinstance(value, BaseException):
        # The packages word their own errors differently.
        return f"{kind}: {value}" if "_on_" in type(value).__module__ else kind
    if isinstance(value, dict):
        return {key: plain(value[key]) for key in sorted(value, key=str)}
    if kind == "PregelTask" and value.result is not None and value.error:
        # A listed difference: LangGraph goes on showing the error of a task that has since succeeded.
        return plain(value._replace(error=None))
    if kind == "PregelTask" and value.name == "__start__" and "messages" in (value.result or ()):
        # Another: LangGraph shows the input's messages as its reducer later converts them.
        given = value.result["messages"]
        said = [message.content for message in convert_to_messages(given if isinstance(given, list) else [given])]
        value = value._replace(result={**value.result, "messages": said})
    if hasattr(value, "_asdict"):
        return {kind: plain(value._asdict())}
    if isinstance(value, (list, tuple)):
        return type(value)(map(plain, value))
    if isinstance(value, BaseModel):
        return {kind: plain(dict(value))}
    if kind in ("Item", "SearchItem"):
        return {kind: plain(value.dict())}
    if kind == "Send":
        return {kind: plain([value.node, value.arg])}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {kind: plain({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})}
    return value


def text(value):
    return TIME.sub("<time>", repr(plain(value)))


class Caller:
    """Uses a graph through one driver and one view, and keeps a transcript."""

    def __init__(self, driver, view):
        self.is_async = driver == "async"
        self.method, self.options = VIEWS[view]
        self.entries = []
        self.parallel = False
        """Set by a program whose tasks overlap: they may then finish in any order."""
        self.hands_off = None
        """A subgraph that leaves through a command. A listed difference: LangGraph streams none of its messages."""

    def node(self, function):
        """The function as it is for the sync driver, and as a coroutine function for the async one."""

        @functools.wraps(function)
        async def coroutine(*args, **kwargs):
            await asyncio.sleep(0)
            return function(*args, **kwargs)

        return coroutine if self.is_async else function

    def call(self, target, method, *args, **kwargs):
        """Call a method, or its async twin, and read to the end whatever it yields."""
        if not self.is_async:
            result = getattr(target, method)(*args, **kwargs)
            return list(result) if inspect.isgenerator(result) else result

        async def main():
            result = getattr(target, f"a{method}")(*args, **kwargs)
            return await result if inspect.isawaitable(result) else [item async for item in result]

        return asyncio.run(main())

    def note(self, label, value):
        self.entries.append(f"{label}: {text(value)}")
        return value

    def run(self, graph, value, config=None, *, raises=(), **options):
        """Run the graph, then look at the thread. ``raises`` is the error that the run must end in."""
        self.entries.append(f"== run {ID.sub('<id>', text(value))}")
        chunks, failure, options = [], None, self.options | options

        async def read():
            async for chunk in graph.astream(value, config, **options):
                chunks.append(text(chunk))

        try:
            if self.method == "invoke":
                self.note("result", self.call(graph, "invoke", value, config, **options))
            elif self.is_async:
                asyncio.run(read())
            else:
                chunks.extend(map(text, graph.stream(value, config, **options)))
        except raises as error:
            failure = self.note("error", error)
        assert failure or not raises, f"The run did not raise {raises}."
        chunks = [chunk for chunk in chunks if not self._is_handed_off(chunk)]
        self.entries += self._settled(chunks) if self.parallel else chunks
        if graph.checkpointer:
            self.look(graph, {"configurable": {"thread_id": config["configurable"]["thread_id"]}})
        return failure

    def _is_handed_off(self, chunk):
        from_the_node = f"'langgraph_node': {self.hands_off!r}" in chunk and "'checkpoint_ns'" not in chunk
        return from_the_node and re.search(r"\(\{'\w+Message': ", chunk) is not None

    def _settled(self, chunks):
        """Chunks in an order that timing cannot change. Those that mark the root's steps stay in place."""
        if self.options.get("stream_mode") in ("values", "checkpoints"):
            return chunks
        steps = [[]]
        for chunk in chunks:
            if chunk.startswith("((), 'checkpoints'") or chunk.endswith("'ns': (), 'type': 'checkpoints'}"):
                steps += [[chunk], []]
            else:
                steps[-1].append(ID.sub("<id>", chunk))
        return [chunk for step in steps for chunk in sorted(step)]

    def look(self, graph, config):
        self.note("state", self.call(graph, "get_state", config, subgraphs=True))
        if not self.options:  # history does not depend on the view, and is long
            for snapshot in self.call(graph, "get_state_history", config):
                self.note("history", snapshot)

    def transcript(self):
        """Each id becomes the number of its first appearance, so links between them are compared too."""
        numbers = {}
        return ID.sub(lambda found: f"<id {numbers.setdefault(found[0], len(numbers))}>", "\n".join(self.entries))


def transcript(path, function, package, driver, view):
    caller = Caller(driver, view)
    getattr(load(path, package), function)(caller)
    assert caller.entries
    return caller.transcript()


def assert_alike(path, function, driver, view):
    """Fail with a diff unless the function sees the same under both packages."""
    packages = ("langgraph", "stepgraph")
    theirs, ours = (transcript(path, function, package, driver, view).splitlines() for package in packages)
    difference = "\n".join(islice(unified_diff(theirs, ours, *packages, n=1, lineterm=""), 20))
    assert not difference, difference


def assert_case_alike(path, function, driver):
    """Compare one small case in the views that together show everything."""
    for view in ("invoke", "invoke-v2", "all", "all-v2"):
        assert_alike(path, function, driver, view)
