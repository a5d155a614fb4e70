"""A node as users hold it, in ``graph.nodes``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from stepgraph._graph.pregel import Pregel
from stepgraph._program.drafts import Draft
from stepgraph._program.nodes import Node
from stepgraph._registry.registry import default_registry
from stepgraph.constants import END, START


class PregelNode(Node):
    """A node of a ``Pregel`` graph. ``NodeBuilder`` is the easier way to make one.

    Its input is the value of the channel that ``channels`` names, or a dict if that is a list.
    """

    def invoke(self, input: Any, config: Mapping[str, Any] | None = None, *, context: Any = None) -> Any:
        """Call the node's code alone, as a unit test does, and return its result. No edge or policy applies."""
        return _result(self._alone().invoke([input], config, context=context))

    async def ainvoke(self, input: Any, config: Mapping[str, Any] | None = None, *, context: Any = None) -> Any:
        """Async ``invoke``."""
        return _result(await self._alone().ainvoke([input], config, context=context))

    def _alone(self) -> Pregel:
        """A graph of this node. Its input and output come in lists, so that None or a Command is just a value."""

        def unpack(given: list[Any]) -> Any:
            return self.mapper(given[0]) if self.mapper and type(given[0]) is dict else given[0]

        node = Node(
            channels=START, triggers=[START], mapper=unpack, bound=self.action, writers=[_write], metadata=self.metadata
        )
        holder = default_registry().get("channels", "LastValue")
        channels = {START: holder(list), END: holder(list)}
        return Pregel(nodes={"node": node}, channels=channels, input_channels=START, output_channels=END)


def _result(output: Any) -> Any:
    return output[0] if isinstance(output, list) else output  # a node that asks a question has no result


def _write(draft: Draft, result: Any) -> None:
    draft.writes.append((END, [result]))
