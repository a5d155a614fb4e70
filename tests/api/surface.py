"""Lists everything that stepgraph promises to keep: ``python tests/api/surface.py > tests/api/public.txt``."""

import argparse
import dataclasses
import enum
import importlib
import inspect
import pkgutil
import typing

import stepgraph

# Attributes that the engine's layers share with each other, and that are promised to nobody else.
INTERNAL = {
    "Node": {"destinations", "edges", "handler", "joins", "limit_to", "limiter", "routers", "trace_policy"},
    "CacheConformance": {"cache", "ns", "run"},
    "ObserverConformance": {"observer", "run"},
    "StoreConformance": {"run", "store"},
    "TaskHandle": {"__init__"},
    "ToolNode": {"stepgraph_complete"},
    "_Cell": {"value"},
    "LastValueAfterFinish": {"finished", "value"},
    "NamedBarrierValueAfterFinish": {"finished"},
}


def public_modules():
    found = pkgutil.walk_packages(stepgraph.__path__, "stepgraph.")
    contrib = [f"stepgraph_{name}" for name in ("channels", "dask", "encryption", "otel", "postgres", "redis")]
    return ["stepgraph", *(module.name for module in found if "._" not in module.name), *contrib]


def parameters(name, function):
    """One line for each parameter, so that a new optional one only adds a line."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        return
    for place, parameter in enumerate(p for p in signature.parameters.values() if p.name not in ("self", "cls")):
        default = parameter.default
        plain = isinstance(default, (str, int, float, type(None))) or (isinstance(default, tuple) and not default)
        shown = "" if default is parameter.empty else f"={default!r}" if plain else "=..."
        where = {parameter.KEYWORD_ONLY: "*, ", parameter.VAR_KEYWORD: "**", parameter.VAR_POSITIONAL: "*"}
        yield f"{name}({where.get(parameter.kind, f'{place}: ')}{parameter.name}{shown})"


def members(name, kind):
    if typing.is_typeddict(kind):
        yield from (f"{name}[{key!r}]" for key in kind.__annotations__)
        return
    ours = [base for base in kind.__mro__ if base.__module__.startswith("stepgraph")]
    if not issubclass(kind, enum.Enum) and any({"__init__", "_fields"} & vars(base).keys() for base in ours):
        made_by_users = not getattr(kind, "_is_protocol", False) and "__init__" not in INTERNAL.get(kind.__name__, ())
        yield from parameters(name, kind) if made_by_users else ()
    fields = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for member in sorted(fields.union(*map(vars, ours))):
        if not member.startswith(("_", "test_")) and not any(member in INTERNAL.get(b.__name__, ()) for b in ours):
            yield f"{name}.{member}"
            if inspect.isroutine(method := getattr(kind, member, None)) and callable(method):
                yield from parameters(f"{name}.{member}", method)


def names():
    described = set()
    for module in map(importlib.import_module, public_modules()):
        for name in sorted(getattr(module, "__all__", ())):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield path
            if id(value) not in described:
                described.add(id(value))
                if isinstance(value, type):
                    yield from members(path, value)
                elif inspect.isfunction(value):
                    yield from parameters(path, value)


def hooks():
    from stepgraph._registry.hooks import Events, Providers

    for name, hook in (vars(Providers) | vars(Events)).items():
        if name.startswith("stepgraph_"):
            yield f"hook {name}"
            yield from parameters(f"hook {name}", hook)
    for status in stepgraph.Registry(installed=False).check():
        yield f"plugin {status.kind} {status.name}"


def flags(parser, path="stepgraph"):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from flags(command, f"{path} {name}")
        else:
            yield from (f"command {path} {flag}" for flag in action.option_strings or [action.dest.upper()])


def surface():
    from stepgraph._cli.main import build_parser
    from stepgraph._inspect.drawing import Graph

    drawn = [line for line in members("get_graph()", Graph) if line.startswith("get_graph().")]
    parsers = [build_parser(), build_parser(["import"]), build_parser(["reencrypt"])]
    return [*names(), *drawn, *hooks(), *dict.fromkeys(flag for parser in parsers for flag in flags(parser))]


if __name__ == "__main__":
    print("\n".join(surface()))
