"""Classes that libraries import, extend or pass to ``isinstance``, but whose features stepgraph does not have."""

from types import GenericAlias
from typing import Any

SubgraphStatus = str


class RemoteGraph:
    """A graph on a LangGraph server."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            "RemoteGraph is not supported by stepgraph, which stands in for LangGraph in this process. "
            "Call the server from a node, with the client in langgraph_sdk."
        )


class RemoteException(Exception):
    """What a ``RemoteGraph`` would raise."""


class _PartOfV3:
    """Only ``stream_events(version="v3")`` would make one of these."""

    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            f'{type(self).__name__} serves stream_events(version="v3"), which is not supported by stepgraph. '
            'Use stream(stream_mode=[...], version="v2").'
        )


class StreamTransformer(_PartOfV3): ...


class ToolCallTransformer(StreamTransformer): ...


class _TasksLifecycleBase(StreamTransformer): ...


class StreamChannel(_PartOfV3): ...


class SubgraphRunStream(_PartOfV3): ...


class AsyncSubgraphRunStream(_PartOfV3): ...
