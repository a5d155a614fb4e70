"""What LangGraph's modules hold here. Each path is the part of a module's name after ``langgraph.``."""

SHARED = frozenset(
    "cache channels checkpoint config constants errors func graph managed prebuilt pregel runtime store types".split()  # noqa: SIM905
)
"""Every public module at or below these has the public names of its namesake in stepgraph."""

_AGENTS = "stepgraph_langgraph._names.agents"
_CALLABLES = "stepgraph_langgraph._names.callables"
_CONFIGS = "stepgraph_langgraph._names.configs"
_CONSTANTS = "stepgraph_langgraph._names.constants"
_HINTS = "stepgraph_langgraph._names.hints"
_REFUSED = "stepgraph_langgraph._names.refused"

_RUNNABLES = {_CALLABLES: "RunnableCallable", "langchain_core.runnables.base": "RunnableLike"}

ADDED: dict[str, dict[str, str]] = {
    "_internal._config": {_CONFIGS: "ensure_config merge_configs patch_config patch_configurable"},
    "_internal._constants": {
        _CONSTANTS: "CONF CONFIG_KEY_CHECKPOINT_ID CONFIG_KEY_CHECKPOINT_MAP CONFIG_KEY_CHECKPOINT_NS CONFIG_KEY_READ "
        "CONFIG_KEY_RUNTIME CONFIG_KEY_SEND CONFIG_KEY_THREAD_ID INTERRUPT NS_END NS_SEP",
        "stepgraph.constants": "TASKS",
    },
    "_internal._runnable": _RUNNABLES,
    "_internal._typing": {_HINTS: "DeprecatedKwargs"},
    "config": {_CONFIGS: "get_config get_store get_stream_writer", "langchain_core.runnables": "RunnableConfig"},
    "constants": {_CONSTANTS: "CONF INTERRUPT", "stepgraph.types": "Interrupt Send"},
    "checkpoint.base": {"stepgraph.errors": "EmptyChannelError"},
    "errors": {"stepgraph.types": "Interrupt"},
    "graph.message": {"langchain_core.messages": "AnyMessage BaseMessage RemoveMessage"},
    "graph.state": {"stepgraph.types": "Command Send", "langchain_core.runnables": "RunnableConfig"},
    "prebuilt": {_REFUSED: "ToolCallTransformer"},
    "prebuilt.chat_agent_executor": {
        _AGENTS: "AgentStatePydantic AgentStateWithStructuredResponse AgentStateWithStructuredResponsePydantic "
        "Prompt StateSchema StateSchemaType StructuredResponse StructuredResponseSchema _should_bind_tools"
    },
    "prebuilt.interrupt": {_HINTS: "ActionRequest HumanInterrupt HumanInterruptConfig HumanResponse"},
    "prebuilt.tool_node": {_AGENTS: "AsyncToolCallWrapper ToolCallWithContext ToolCallWrapper"},
    "pregel.main": {"stepgraph.pregel": "NodeBuilder Pregel"},
    "pregel.remote": {_REFUSED: "RemoteException RemoteGraph"},
    "runtime": {_CONFIGS: "get_runtime"},
    "store.base.embed": {"stepgraph.store.base": "Embeddings ensure_embeddings get_text_at_path tokenize_path"},
    "stream": {_REFUSED: "AsyncSubgraphRunStream StreamChannel StreamTransformer SubgraphRunStream SubgraphStatus"},
    "stream.run_stream": {_REFUSED: "AsyncSubgraphRunStream SubgraphRunStream"},
    "stream.stream_channel": {_REFUSED: "StreamChannel"},
    "stream.transformers": {_REFUSED: "SubgraphStatus _TasksLifecycleBase"},
    "typing": {_HINTS: "ContextT InputT OutputT StateT StateT_co StateT_contra"},
    "utils.config": {_CONFIGS: "ensure_config get_config get_store patch_configurable"},
    "utils.runnable": _RUNNABLES,
    "version": {_CONSTANTS: "__version__"},
    "warnings": {_HINTS: "LangGraphDeprecatedSinceV05 LangGraphDeprecatedSinceV10 LangGraphDeprecationWarning"},
}
"""``{path: {the module that has them: names}}``. These add to a shared module's names, or take their place."""

PREPARED = {"": "prepare_engine", "prebuilt": "prepare_tool_node"}
"""The function of ``_members`` that is called when a module is imported."""
