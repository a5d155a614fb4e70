"""Makes the run for one call of a graph: by itself, or inside the attempt that is calling it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from itertools import product
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from stepgraph._complaints import refuse_langgraphs
from stepgraph._names import TASK_KEY
from stepgraph._program.dialect import Keys
from stepgraph._program.program import Breakpoints, Program, View, check_breakpoints
from stepgraph._run.config import merge, stored_metadata, thread_id_in
from stepgraph._run.output.streams import Sink
from stepgraph._run.run import Nesting, Options, Run
from stepgraph._run.tasks.attempt import CURRENT, Attempt
from stepgraph._types.namespace import Namespace
from stepgraph._types.policies import IfBusy, check_if_busy
from stepgraph.errors import StepgraphWarning

if TYPE_CHECKING:
    from stepgraph._run.persist.lease import Lease

Durability = Literal["sync", "async", "exit"]
"""When a run stores its steps: each before the next starts, or with "exit" only at a pause, a failure or the end."""


class CallOptions(NamedTuple):
    """The options of one call, as ``invoke`` takes them."""

    output_keys: Keys | None
    context: Any
    before: Breakpoints | None
    after: Breakpoints | None
    durability: Durability | None
    control: Any
    if_busy: IfBusy | None = None


def new_run(
    program: Program,
    value: Any,
    config: Mapping[str, Any] | None,
    call: CallOptions,
    sink: Sink | None,
    *,
    asynchronous: bool,
    streaming: bool,
) -> Run:
    """A run that has not started."""
    keys, _, before, after, durability, _, if_busy = call
    if durability not in (None, "sync", "async", "exit"):
        raise ValueError(f"durability must be 'sync', 'async' or 'exit', not {durability!r}.")
    if type(value) is not dict:
        refuse_langgraphs(value, "The input", ["Command"])
    for names in (before, after):
        if names:
            check_breakpoints(names, program.nodes)
    view = program.view(keys) if keys is not None else program.state_view if streaming else program.output_view
    sinks: tuple[Sink, ...]
    caller, sinks, nesting = _enclosing(program, config), (sink,) if sink else (), None
    if caller is None:
        if program.checkpointer is True:
            raise RuntimeError("checkpointer=True is for subgraphs. Give the outermost graph a saver.")
        options = _own_options(program)
        if durability is not None and options.saver is None:
            message = "durability has no effect, as the graph has no checkpointer. Leave it out, or compile with one."
            warnings.warn(message, StepgraphWarning, stacklevel=3)
        config = merge(program.config, config) if config is not None or program.config else {}
    else:
        program = program.within(caller.run.options.heritage)
        options, base = _inherited_options(program, caller), caller.inherited_config
        config = merge(base, program.config, config) if config is not None or program.config else base
        nesting = _nest(program, value, caller, view)
        if outer := caller.run.streams:
            sinks = (*(one for one in outer.sinks if one.subgraphs), *sinks)
    if if_busy or program.if_busy:
        options.lease = options.lease if caller else _lease(program, options, config, call)
        if options.lease is None or (caller and if_busy):
            cause = "in a subgraph. Give it to the outermost graph" if caller else "without a checkpointer. Add one"
            warnings.warn(f"if_busy has no effect {cause}, or leave it out.", StepgraphWarning, stacklevel=3)
    _take_from_call(options, program, call)
    return Run(
        program,
        value,
        config,
        options,
        asynchronous=asynchronous,
        view=view,
        sinks=sinks,
        own_sink=sink,
        nesting=nesting,
    )


def _take_from_call(options: Options, program: Program, call: CallOptions) -> None:
    """What the call gives replaces what the run has from its graph, or from the run around it."""
    options.before, options.after = call.before or program.interrupt_before, call.after or program.interrupt_after
    if (context := call.context) is not None:
        schema = program.context_schema
        build = isinstance(context, dict) and isinstance(schema, type) and not issubclass(schema, dict)
        options.context = schema(**context) if build and schema else context
    if call.durability is not None:
        options.at_exit = call.durability == "exit"
    if call.control is not None:
        options.control = call.control


def _own_options(program: Program) -> Options:
    executor = program.executor or program.default_executor
    saver = program.checkpointer or None
    return Options(executor=executor, saver=saver, store=program.store, cache=program.cache, heritage=program.heritage)


def _lease(program: Program, options: Options, config: Mapping[str, Any], call: CallOptions) -> Lease | None:
    if_busy = check_if_busy(call.if_busy) or program.if_busy
    if options.saver is None or if_busy is None:
        return None
    from stepgraph._run.persist.lease import Lease
    from stepgraph._storage.formats.records import LeaseRecord

    limits = {key: config[key] for key in ("recursion_limit", "max_concurrency") if key in config}
    before, after = (names if isinstance(names, str) else list(names or ()) for names in (call.before, call.after))
    configurable, metadata = (stored_metadata({part: config.get(part)}) for part in ("configurable", "metadata"))
    return Lease(if_busy, program.lease, LeaseRecord(0.0, program.name, configurable, metadata, limits, before, after))


def _inherited_options(program: Program, caller: Attempt) -> Options:
    outer = caller.run.options
    return Options(
        executor=program.executor or caller.executor,
        saver=None if program.checkpointer is False else outer.saver,
        store=outer.store if program.store is None else program.store,
        cache=outer.cache if program.cache is None else program.cache,
        context=outer.context,
        control=outer.control,
        at_exit=outer.at_exit,
        lease=outer.lease,
        heritage=outer.heritage,
    )


def _nest(program: Program, value: Any, caller: Attempt, view: View) -> Nesting:
    outer, depth = caller.run, caller.deeper(f"The graph {program.name!r}")
    caller.allow(view.names)
    place = caller.strands.place("subgraph", value)
    ns = caller.ns.numbered(f"{place.strand}{place.number}")
    return Nesting(
        caller=caller,
        scope=caller,
        ns=_home(caller, ns.without_ids()) if program.checkpointer is True else ns,
        parents={**outer.parents, outer.ns.text: outer.checkpoint_id},
        depth=depth,
        notes=[*caller.task.notes(), *place.notes],
    )


def _home(caller: Attempt, ns: Namespace) -> Namespace:
    """Where a persistent subgraph is stored. If a node on the way to it has been renamed, it stays where it was."""
    runs, migrations = [caller.run], []
    while nesting := runs[-1].nesting:
        runs.append(nesting.caller.run)
    for run in runs:
        migrations += [one for one in (*run.program.migrations, *run.program.inherited) if one.nodes]
    if not migrations or (history := caller.history) is None:
        return ns
    choices = [[name] for name in ns.parts]
    for migration in reversed(migrations):
        for names in choices:
            names += [old for old, new in migration.nodes.items() if new in names and old not in names]
    return Namespace(next(filter(history.remembered, map("|".join, product(*choices))), ns.text))


def _enclosing(program: Program, config: Mapping[str, Any] | None) -> Attempt | None:
    """The attempt that this call is part of. A call that names a thread of its own stands alone."""
    given = merge(config).get("configurable", {}) if config else {}
    caller: Attempt | None = CURRENT.get() or _named_in(given)
    if caller is None or caller.succeeded:  # work that a node left running has outlived it
        return None
    if "thread_id" not in given:
        return caller
    own_saver = program.checkpointer not in (None, True, False)
    if thread_id_in({"configurable": given}) != thread_id_in(caller.run.config):
        if own_saver and TASK_KEY in given:
            message = (
                f"{caller.label!r} passes its config on with another thread_id, so {program.name!r} runs by itself on "
                "that thread: its questions will not pause this run. To make it a subgraph, as LangGraph would, leave "
                "the thread_id as it is. To keep it apart, give it a new config."
            )
            warnings.warn(message, StepgraphWarning, stacklevel=4)
        return None if own_saver else caller
    elsewhere = own_saver and program.checkpointer is not caller.run.options.saver
    return None if elsewhere and TASK_KEY not in given else caller


def _named_in(configurable: Mapping[str, Any]) -> Attempt | None:
    """The attempt whose config this is. A framework that replaces an adapter's entry has made the config its own."""
    attempt: Attempt | None = configurable.get(TASK_KEY)
    if attempt and any(configurable.get(key, own) is not own for key, own in attempt.local_entries.items()):
        return None
    return attempt
