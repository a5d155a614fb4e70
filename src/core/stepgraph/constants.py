"""Names with a fixed meaning in every graph."""

from typing import Final

__all__ = ["END", "START", "TAG_HIDDEN", "TAG_NOSTREAM", "TASKS"]

START: Final = "__start__"
"""The node that receives a run's input."""
END: Final = "__end__"
"""The target that means "nothing follows"."""
TASKS: Final = "__pregel_tasks"
"""The channel in which Sends wait for the next step."""
TAG_NOSTREAM: Final = "nostream"
"""Tag a model with this to keep its tokens out of the ``messages`` stream."""
TAG_HIDDEN: Final = "langsmith:hidden"
"""Tag a node with this to keep it out of streams."""
