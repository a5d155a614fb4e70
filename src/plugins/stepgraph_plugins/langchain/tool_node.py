"""The node that runs the tools which a model asked for."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from langchain_core.messages import AIMessage, ToolCall
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ContextThreadPoolExecutor, ensure_config
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as make_tool
from pydantic import ValidationError

from stepgraph.config import get_state, strand
from stepgraph.errors import GraphInterrupt, ParentCommand
from stepgraph.runtime import Runtime, get_runtime
from stepgraph_plugins.langchain.injection import Injection, ToolRuntime
from stepgraph_plugins.langchain.inputs import are_calls, completed, conversation, is_sent_call
from stepgraph_plugins.langchain.tool_errors import (
    ErrorPolicy,
    Handling,
    ToolInvocationError,
    failed,
    report_bad_arguments,
)
from stepgraph_plugins.langchain.tool_results import Result, checked, combined

_MOST_THREADS = 64


@dataclass
class ToolCallRequest:
    """One call, as ``wrap_tool_call`` gets it. ``tool`` is None if the node has none of that name."""

    tool_call: ToolCall
    tool: BaseTool | None
    state: Any
    runtime: ToolRuntime[Any, Any]

    def override(self, **overrides: Any) -> ToolCallRequest:
        """A copy with some fields changed. A new ``state`` is also the runtime's."""
        if "state" in overrides and isinstance(self.runtime, ToolRuntime):
            overrides.setdefault("runtime", replace(self.runtime, state=overrides["state"]))
        return replace(self, **overrides)


Wrapper = Callable[[ToolCallRequest, Callable[[ToolCallRequest], Any]], Any]
AsyncWrapper = Callable[[ToolCallRequest, Callable[[ToolCallRequest], Awaitable[Any]]], Awaitable[Any]]


def tools_condition(state: Any, messages_key: str = "messages") -> Literal["tools", "__end__"]:
    """A router: to the node "tools" if the last message calls any, and otherwise to END."""
    return "tools" if getattr(conversation(state, messages_key)[-1], "tool_calls", None) else "__end__"


class ToolNode(Runnable[Any, Any]):
    """Runs the tool calls of the last ``AIMessage`` in parallel, and returns their answers in order.

    The input is a state with messages, a list of messages, or a list of tool calls. ``tags`` go on
    each tool's run. ``handle_tool_errors`` says which failures become answers: by default bad
    arguments; all (True, or the text to answer with); none (False); some exception classes; or those
    that a function's parameter is annotated with. ``wrap_tool_call(request, execute)`` stands around
    each call, and ``awrap_tool_call`` takes its place in async runs.
    """

    name: str

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        *,
        name: str = "tools",
        tags: list[str] | None = None,
        handle_tool_errors: Handling = report_bad_arguments,
        messages_key: str = "messages",
        wrap_tool_call: Wrapper | None = None,
        awrap_tool_call: AsyncWrapper | None = None,
    ) -> None:
        self.name, self.tags = name, tags
        made = [tool if isinstance(tool, BaseTool) else make_tool(tool) for tool in tools]
        self.tools_by_name: dict[str, BaseTool] = {tool.name: tool for tool in made}
        self._injections = {tool.name: Injection(tool, messages_key) for tool in made}
        self.handle_tool_errors, self._errors = handle_tool_errors, ErrorPolicy(handle_tool_errors)
        self._messages_key = messages_key
        self._wrap, self._awrap = wrap_tool_call, awrap_tool_call

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Run the input's tool calls side by side, and give their results in the order asked."""
        if self._awrap and not self._wrap:
            raise TypeError(
                f"{self.name!r} has only awrap_tool_call, which invoke() and stream() cannot run. "
                "Use ainvoke() or astream(), or give wrap_tool_call too."
            )
        requests, key, limit = self._requests(input, config, **kwargs)
        if len(requests) <= 1:
            return combined([self._run(key, request) for request in requests], key)

        def run(place: int) -> Result:
            with _apart(place) as part:
                request = requests[place]
                return _keep(part, request, _kept(part, request) or self._run(key, request))

        with ContextThreadPoolExecutor(limit or _MOST_THREADS) as pool:
            futures = [pool.submit(run, place) for place in range(len(requests))]
        return combined(_settled([future.exception() or future.result() for future in futures]), key)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """The async twin of ``invoke``."""
        requests, key, limit = self._requests(input, config, **kwargs)
        slots = asyncio.Semaphore(limit or len(requests))

        async def run(place: int) -> Result:
            async with slots:
                with _apart(place) if len(requests) > 1 else nullcontext(_Unkept()) as part:
                    request = requests[place]
                    return _keep(part, request, _kept(part, request) or await self._arun(key, request))

        return combined(_settled(await asyncio.gather(*map(run, range(len(requests))), return_exceptions=True)), key)

    def stepgraph_complete(self, sent: Any, read_state: Callable[[], Any]) -> Any:
        """The engine asks for this node's input here when a ``Send`` started it."""
        return completed(sent, read_state)

    def _requests(
        self, input: Any, config: RunnableConfig | None, *, runtime: Runtime[Any] | None = None
    ) -> tuple[list[ToolCallRequest], str | None, int | None]:
        """The calls, the key that their answers go under, and how many may run at once."""
        config = ensure_config(config)
        config.pop("run_id", None)  # it would be the id of every tool's run
        config.pop("run_name", None)
        config["tags"] = [*config["tags"], *(self.tags or ())]
        runtime = runtime or _graph_runtime() or Runtime()
        calls, state, key = self._read(input)
        requests = [self._request(call, state, config, runtime) for call in calls]
        return requests, key, config.get("max_concurrency")

    def _request(self, call: ToolCall, state: Any, config: RunnableConfig, runtime: Runtime[Any]) -> ToolCallRequest:
        around = ToolRuntime(
            state=state,
            context=runtime.context,
            config={**config, "metadata": {**config["metadata"], "lc_tool_call_id": call["id"]}},
            stream_writer=runtime.stream_writer,
            tool_call_id=call["id"],
            store=runtime.store,
            tools=list(self.tools_by_name.values()),
            execution_info=runtime.execution_info,
            server_info=runtime.server_info,
        )
        return ToolCallRequest(call, self.tools_by_name.get(call["name"]), state, around)

    def _read(self, input: Any) -> tuple[Sequence[ToolCall], Any, str | None]:
        key = self._messages_key
        if is_sent_call(input):
            return [input["tool_call"]], completed(input, get_state)["state"], key
        if are_calls(input):
            wanted = self._wrap or self._awrap or any(one.markers for one in self._injections.values())
            return input, get_state() if wanted and _graph_runtime() else {}, key
        messages = conversation(input, key)
        asking = next((message for message in reversed(messages) if isinstance(message, AIMessage)), None)
        if asking is None:
            raise ValueError(f"{self.name!r} found no AIMessage to take tool calls from. Run it after the model.")
        return asking.tool_calls, input, None if input is messages else key

    def _run(self, key: str | None, request: ToolCallRequest) -> Result:
        if self._wrap is None:
            return self._execute(key, request)
        try:
            return self._wrap(request, partial(self._execute, key))  # type: ignore[no-any-return]
        except Exception as error:
            return self._errors.answer(request.tool_call, error)

    async def _arun(self, key: str | None, request: ToolCallRequest) -> Result:
        execute = partial(self._aexecute, key)
        try:
            if self._awrap:
                return await self._awrap(request, execute)  # type: ignore[no-any-return]
            if self._wrap:
                return await _on_thread(self._wrap, request, execute)  # type: ignore[no-any-return]
        except Exception as error:
            return self._errors.answer(request.tool_call, error)
        return await execute(request)

    def _execute(self, key: str | None, request: ToolCallRequest) -> Result:
        if request.tool is None:
            return self._unknown(request.tool_call)
        injection, call = self._injected(request.tool, request)
        try:
            with _blaming_the_model(injection, call):
                result = request.tool.invoke(call, request.runtime.config)
            return checked(result, call, key)
        except Exception as error:
            return self._errors.answer(call, error)

    async def _aexecute(self, key: str | None, request: ToolCallRequest) -> Result:
        if request.tool is None:
            return self._unknown(request.tool_call)
        injection, call = self._injected(request.tool, request)
        try:
            with _blaming_the_model(injection, call):
                result = await request.tool.ainvoke(call, request.runtime.config)
            return checked(result, call, key)
        except Exception as error:
            return self._errors.answer(call, error)

    def _unknown(self, call: ToolCall) -> Result:
        return failed(
            call, f"Error: there is no tool {call['name']!r}. The tools are: {', '.join(self.tools_by_name)}."
        )

    def _injected(self, tool: BaseTool, request: ToolCallRequest) -> tuple[Injection, ToolCall]:
        injection = self._injections.get(tool.name)
        if injection is None or injection.tool is not tool:  # a wrapper brought its own
            injection = Injection(tool, self._messages_key)
        args = injection.from_model(request.tool_call["args"]) | injection.values(request.state, request.runtime)
        return injection, {**request.tool_call, "args": args, "type": "tool_call"}


@contextmanager
def _blaming_the_model(injection: Injection, call: ToolCall) -> Iterator[None]:
    """Reword a validation error without the injected values, which the model must not see and cannot fix."""
    try:
        yield
    except ValidationError as error:
        faults = [fault for fault in error.errors() if not (fault["loc"] and fault["loc"][0] in injection.markers)]
        if not faults:
            names = ", ".join(sorted({f"{fault['loc'][0]} ({fault['msg']})" for fault in error.errors()}))
            raise TypeError(f"What the graph injects does not fit the tool {call['name']!r}: {names}.") from error
        raise ToolInvocationError(call["name"], error, injection.from_model(call["args"]), faults) from error


async def _on_thread(wrap: Wrapper, request: ToolCallRequest, execute: Callable[[ToolCallRequest], Any]) -> Any:
    """Run a sync wrapper without blocking the event loop, on which its tool still runs."""
    loop = asyncio.get_running_loop()
    # Not the loop's own pool: wrappers that wait there would leave no thread for their sync tools.
    pool = ContextThreadPoolExecutor(1)
    try:
        return await loop.run_in_executor(
            pool, wrap, request, lambda request: asyncio.run_coroutine_threadsafe(execute(request), loop).result()
        )
    finally:
        pool.shutdown(wait=False)


def _graph_runtime() -> Runtime[Any] | None:
    """None outside a graph, as in a unit test."""
    try:
        return get_runtime()
    except RuntimeError:
        return None


class _Unkept:
    """Stands in for a strand where there is none."""

    result = None

    def keep(self, result: Any) -> None:
        pass


def _apart(place: int) -> AbstractContextManager[Any]:
    """Keeps a call's interrupts its own, so that a quicker tool cannot take another's approval on resume."""
    return strand(place) if _graph_runtime() else nullcontext(_Unkept())


def _keep(part: Any, request: ToolCallRequest, result: Result) -> Result:
    """A call that has finished is not made again when a sibling pauses or fails."""
    part.keep([request.tool_call["id"], request.tool_call["name"], result])
    return result


def _kept(part: Any, request: ToolCallRequest) -> Result | None:
    """None also if the update that came with a resume has put another call in this place."""
    call = request.tool_call
    return part.result[2] if part.result and part.result[:2] == [call["id"], call["name"]] else None


def _settled(outcomes: Sequence[Any]) -> Sequence[Result]:
    """Every call has ended by now. The first failure in call order counts, and after that all questions at once."""
    errors = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
    for error in errors:
        if not isinstance(error, (GraphInterrupt, ParentCommand)):
            raise error
    if pauses := [error for error in errors if isinstance(error, GraphInterrupt)]:
        raise GraphInterrupt([question for pause in pauses for question in pause.args[0]])
    if not errors:
        return outcomes
    # A graph that a tool called has left through a command for this one.
    return [outcome.args[0] if isinstance(outcome, ParentCommand) else outcome for outcome in outcomes]
