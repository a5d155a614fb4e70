"""Reserved names that several layers share."""

from typing import Final

INTERRUPT: Final = "__interrupt__"
PRIVATE: Final = "__private__"
ROOT: Final = "__root__"
RETURN: Final = "__return__"
PREVIOUS: Final = "__previous__"
WRITTEN: Final = "__written__"
PULL: Final = "__pregel_pull"
PUSH: Final = "__pregel_push"
TASK_KEY: Final = "__pregel_task"
BRANCH: Final = "branch:to:"
JOIN: Final = "join:"
UNNAMED: Final = "LangGraph"
"""The name of a graph that was given none."""
