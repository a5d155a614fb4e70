"""Small graphs that use node policies. Each function that takes a caller is one case."""

import asyncio
import operator
from datetime import timedelta
from typing import Annotated, TypedDict

from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.errors import GraphDrained, NodeCancelledError, NodeError, NodeTimeoutError
from langgraph.graph import START, StateGraph
from langgraph.runtime import RunControl, Runtime
from langgraph.types import CachePolicy, Command, RetryPolicy, Send, TimeoutPolicy, interrupt

THREAD = {"configurable": {"thread_id": "t"}}
EMPTY = {"log": []}


class State(TypedDict):
    log: Annotated[list, operator.add]


class Busy(Exception):
    pass


class Broken(ValueError):
    pass


def retry(**options):
    return RetryPolicy(initial_interval=0.001, jitter=False, **options)


def says(word):
    return lambda state: {"log": [word]}


def failing(*errors):
    """A node that raises each error in turn, and then succeeds."""
    left = list(errors)

    def work(state, runtime: Runtime):
        get_stream_writer()(f"attempt {runtime.execution_info.node_attempt}")
        if left:
            raise left.pop(0)
        return {"log": [f"worked at attempt {runtime.execution_info.node_attempt}"]}

    return work


def recover(state, error: NodeError):
    return {"log": [f"{error.node} failed with {type(error.error).__name__} after {state['log']}"]}


def chain(caller, work, **policies):
    builder = StateGraph(State).add_node("work", caller.node(work), **policies).add_node("after", says("after"))
    return builder.add_edge(START, "work").add_edge("work", "after")


def retry_until_it_works(caller):
    caller.run(chain(caller, failing(Busy(1), Busy(2)), retry_policy=retry()).compile(InMemorySaver()), EMPTY, THREAD)


def retries_run_out_and_the_thread_resumes(caller):
    graph = chain(caller, failing(Busy(1), Busy(2)), retry_policy=retry(max_attempts=2)).compile(InMemorySaver())
    caller.run(graph, EMPTY, THREAD, raises=Busy)
    caller.run(graph, None, THREAD)


def a_bug_is_not_retried(caller):
    caller.run(chain(caller, failing(Broken("bug")), retry_policy=retry()).compile(), EMPTY, raises=Broken)


def the_first_matching_policy_counts_all_attempts(caller):
    policies = [retry(retry_on=Broken, max_attempts=3), retry(retry_on=[Busy, Broken], max_attempts=9)]
    graph = chain(caller, failing(Busy(1), Busy(2), Broken(3)), retry_policy=policies).compile()
    caller.run(graph, EMPTY, raises=Broken)


def a_predicate_decides_on_retries(caller):
    policy = retry(retry_on=lambda error: error.args[0] < 2, max_attempts=9)
    caller.run(chain(caller, failing(Busy(1), Busy(2)), retry_policy=policy).compile(), EMPTY, raises=Busy)


def a_retry_keeps_the_answer_to_an_interrupt(caller):
    flaky = failing(Busy(1))

    def work(state, runtime: Runtime):
        return {"log": [interrupt("sure?"), *flaky(state, runtime)["log"]]}

    graph = chain(caller, work, retry_policy=retry()).compile(InMemorySaver())
    caller.run(graph, EMPTY, THREAD)
    caller.run(graph, Command(resume="yes"), THREAD)


def a_handler_takes_over(caller):
    graph = chain(caller, failing(Broken("no")), error_handler=caller.node(recover)).compile(InMemorySaver())
    caller.run(graph, {"log": ["in"]}, THREAD)


def a_handler_routes_after_the_retries(caller):
    def handler(state, error: NodeError):
        return Command(update={"log": [repr(error.error)]}, goto="after")

    builder = chain(caller, failing(Busy(1), Busy(2)), retry_policy=retry(max_attempts=2), error_handler=handler)
    caller.run(builder.compile(InMemorySaver()), EMPTY, THREAD)


def updates(caller, graph, value):
    """For runs that stop inside a handler, whose snapshots and task events are a listed difference."""
    caller.note("updates", caller.call(graph, "stream", value, THREAD, stream_mode=["updates", "values"]))


def a_handler_fails_and_the_thread_resumes(caller):
    builder = chain(caller, failing(Broken("node")), error_handler=caller.node(failing(Busy("handler"))))
    graph = builder.compile(InMemorySaver())
    try:
        updates(caller, graph, EMPTY)
    except Busy as error:
        caller.note("error", error)
    updates(caller, graph, None)


def a_handler_asks_a_question(caller):
    def handler(state, error: NodeError):
        return {"log": [interrupt(f"{error.node} failed. What now?")]}

    graph = chain(caller, failing(Broken("once")), error_handler=handler).compile(InMemorySaver())
    updates(caller, graph, EMPTY)
    updates(caller, graph, Command(resume="skip"))


def a_handler_gets_the_input_of_a_send(caller):
    builder = StateGraph(State).add_node("work", caller.node(failing(Broken("no"))), error_handler=recover)
    builder.add_conditional_edges(START, lambda state: [Send("work", {"log": ["sent"]})])
    caller.run(builder.compile(InMemorySaver()), EMPTY, THREAD)


def a_handler_ignores_interrupts(caller):
    graph = chain(caller, lambda state: {"log": [interrupt("?")]}, error_handler=recover).compile(InMemorySaver())
    caller.run(graph, EMPTY, THREAD)
    caller.run(graph, Command(resume="!"), THREAD)


def a_handler_catches_a_subgraph(caller):
    inner = chain(caller, failing(Broken("deep"))).compile()
    builder = StateGraph(State).add_node("team", inner, error_handler=recover).add_edge(START, "team")
    caller.run(builder.compile(InMemorySaver()), EMPTY, THREAD)


def defaults_serve_nodes_and_handlers(caller):
    outages = [Busy("handler")]

    def handler(state, runtime: Runtime):
        if outages:
            raise outages.pop()
        return {"log": [runtime.execution_info.node_attempt]}

    builder = chain(caller, failing(Busy(1), Broken(2)))
    builder.set_node_defaults(retry_policy=retry()).set_node_defaults(error_handler=handler)
    caller.run(builder.compile(InMemorySaver()), EMPTY, THREAD)


def own_policies_beat_defaults(caller):
    builder = chain(caller, failing(Busy(1)), retry_policy=retry(max_attempts=1), error_handler=recover)
    builder.set_node_defaults(retry_policy=retry(), error_handler=says("default"))
    caller.run(builder.compile(), EMPTY)


def a_cache_skips_the_node_until_cleared(caller):
    calls = []

    def work(state):
        calls.append(state)
        return {"log": [len(calls)]}

    graph = chain(caller, work, cache_policy=CachePolicy(ttl=600)).compile(InMemorySaver(), cache=InMemoryCache())
    for thread, value in enumerate([EMPTY, EMPTY, {"log": ["other"]}]):
        caller.run(graph, value, {"configurable": {"thread_id": str(thread)}})
    caller.call(graph, "clear_cache", ["work"])
    caller.run(graph, EMPTY, THREAD)


def a_cached_command_still_routes(caller):
    calls = []

    def work(state):
        calls.append(state)
        return Command(update={"log": [len(calls)]}, goto=Send("after", {"log": []}))

    builder = StateGraph(State).add_node(caller.node(work), cache_policy=CachePolicy(key_func=lambda state: "same"))
    graph = builder.add_node("after", says("after")).add_edge(START, "work").compile(cache=InMemoryCache())
    caller.run(graph, {"log": ["a"]})
    caller.run(graph, {"log": ["b"]})


def failures_are_not_cached(caller):
    builder = chain(caller, failing(Broken("once")), error_handler=recover)
    graph = builder.set_node_defaults(cache_policy=CachePolicy()).compile(cache=InMemoryCache())
    caller.run(graph, EMPTY)
    caller.run(graph, EMPTY)


def drain(state, runtime: Runtime):
    before = runtime.drain_requested
    runtime.control.request_drain("deploy")
    return {"log": [before, runtime.drain_requested, runtime.drain_reason]}


def a_drained_run_resumes(caller):
    graph = chain(caller, drain).compile(InMemorySaver())
    caller.note("reason", caller.run(graph, EMPTY, THREAD, control=RunControl(), raises=GraphDrained).reason)
    caller.run(graph, None, THREAD)


def a_run_drained_before_it_starts(caller):
    control = RunControl()
    control.request_drain()
    graph = chain(caller, says("work")).compile(InMemorySaver())
    caller.run(graph, EMPTY, THREAD, control=control, raises=GraphDrained)
    caller.run(graph, None, THREAD)


def a_drain_in_the_last_step_lets_the_run_end(caller):
    graph = StateGraph(State).add_node(caller.node(drain)).add_edge(START, "drain").compile()
    caller.run(graph, EMPTY, control=RunControl())


def a_node_drains_a_run_that_was_given_no_control(caller):
    caller.run(chain(caller, drain).compile(), EMPTY, raises=GraphDrained)


def a_drain_stops_a_subgraph(caller):
    control = RunControl()
    builder = StateGraph(State).add_node("team", chain(caller, lambda state: control.request_drain()).compile())
    graph = builder.add_edge(START, "team").compile(InMemorySaver())
    caller.run(graph, EMPTY, THREAD, control=control, raises=GraphDrained)
    caller.run(graph, None, THREAD)


def execution_info_names_the_task(caller):
    def work(state, runtime: Runtime):
        caller.note("info", runtime.execution_info.patch(node_first_attempt_time=None))
        caller.note("time", type(runtime.execution_info.node_first_attempt_time))

    config = {**THREAD, "run_id": "00000000-0000-0000-0000-000000000001"}
    caller.run(chain(caller, work).compile(InMemorySaver()), EMPTY, config)


async def hang(state):
    await asyncio.Event().wait()


def facts(error):
    return error.node, error.kind, error.timeout, error.run_timeout, error.idle_timeout


def alone(work, **policies):
    return StateGraph(State).add_node("work", work, **policies).add_edge(START, "work")


def async_timeouts_say_which_limit_fired(caller):
    for timeout in (0.01, timedelta(milliseconds=10), TimeoutPolicy(run_timeout=60, idle_timeout=0.01)):
        graph = alone(hang, timeout=timeout).compile()
        caller.note("facts", facts(caller.run(graph, EMPTY, raises=NodeTimeoutError)))


def async_timeouts_are_retried_and_handled(caller):
    async def work(state, runtime: Runtime):
        runtime.stream_writer(runtime.execution_info.node_attempt)
        await hang(state)

    builder = alone(work, retry_policy=retry(max_attempts=2), error_handler=recover, timeout=0.1)
    caller.run(builder.compile(), EMPTY)


def async_timeout_of_a_send_beats_that_of_the_node(caller):
    builder = StateGraph(State).add_node("work", hang, timeout=60)
    builder.add_conditional_edges(START, lambda state: Send("work", state, timeout=0.01))
    caller.note("facts", facts(caller.run(builder.compile(), EMPTY, raises=NodeTimeoutError)))


def async_node_that_cancels_itself_fails(caller):
    async def work(state):
        raise asyncio.CancelledError

    caller.note("node", caller.run(alone(work).compile(), EMPTY, raises=NodeCancelledError).node)
    caller.run(alone(work, error_handler=recover).compile(), EMPTY)
