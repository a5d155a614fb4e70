"""Runs code that imports LangGraph on stepgraph. The work is done by the package stepgraph-langgraph."""

__all__ = ["install"]


def install() -> None:
    """From here on, in this process and those that it starts, ``import langgraph...`` gives stepgraph's objects.

    Raises ``RuntimeError`` if LangGraph has been imported already. A second call does nothing.
    """
    try:
        import stepgraph_langgraph
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "stepgraph.compat needs stepgraph-langgraph: `pip install ./contrib/stepgraph-langgraph` in a clone.",
            name=error.name,
        ) from error
    stepgraph_langgraph.install()
