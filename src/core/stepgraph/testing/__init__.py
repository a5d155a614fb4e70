"""The conformance kit: subclass a suite, define ``make``, and run pytest."""

try:
    from stepgraph.testing._channels import ChannelConformance
    from stepgraph.testing._checkpointers import CheckpointerConformance
    from stepgraph.testing._executors import ExecutorConformance
    from stepgraph.testing._joins import JoinConformance
    from stepgraph.testing._reducers import ReducerConformance
except ModuleNotFoundError as error:
    if error.name not in ("pytest", "hypothesis"):
        raise
    raise ModuleNotFoundError(
        "stepgraph.testing needs pytest and Hypothesis. Run `pip install pytest hypothesis`.", name=error.name
    ) from None

__all__ = [
    "ChannelConformance",
    "CheckpointerConformance",
    "ExecutorConformance",
    "JoinConformance",
    "ReducerConformance",
]
