"""Everything that needs langchain-core: messages, tools, the agent, and callbacks."""

from stepgraph.types import Command

try:
    from langchain_core.messages.tool import ToolOutputMixin
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "LangChain messages, tools and Runnables need stepgraph's `langchain` extra: pip install langchain-core",
        name=error.name,
    ) from error

# LangChain turns a tool's result into text unless it inherits this empty marker class, which is not
# an ABC that one could register with. The core cannot name it, so the base is added here. That also
# serves nodes that call tools themselves, which wrapping the tools inside ToolNode would not.
if ToolOutputMixin not in Command.__bases__:
    Command.__bases__ += (ToolOutputMixin,)
