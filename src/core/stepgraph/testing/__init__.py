"""The conformance kit: subclass a suite, define ``make``, and run pytest."""

import sys

try:
    from stepgraph.testing._caches import CacheConformance
    from stepgraph.testing._channels import ChannelConformance
    from stepgraph.testing._checkpointers import CheckpointerConformance
    from stepgraph.testing._codecs import CodecConformance
    from stepgraph.testing._executors import ExecutorConformance
    from stepgraph.testing._joins import JoinConformance
    from stepgraph.testing._observers import ObserverConformance
    from stepgraph.testing._reducers import ReducerConformance
    from stepgraph.testing._stores import StoreConformance
except ModuleNotFoundError as error:
    if error.name not in ("pytest", "hypothesis"):
        raise
    _NEEDS = "stepgraph.testing needs pytest and Hypothesis. Run `pip install pytest hypothesis`."
    if sys.argv[:1] == ["-m"] and __name__ in sys.orig_argv:  # it is being run as a command
        raise SystemExit(_NEEDS) from None
    raise ModuleNotFoundError(_NEEDS, name=error.name) from None

__all__ = [
    "CacheConformance",
    "ChannelConformance",
    "CheckpointerConformance",
    "CodecConformance",
    "ExecutorConformance",
    "JoinConformance",
    "ObserverConformance",
    "ReducerConformance",
    "StoreConformance",
]
