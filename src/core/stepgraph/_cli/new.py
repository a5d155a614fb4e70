"""``stepgraph new``: writes a working plugin package to start from."""

from __future__ import annotations

import argparse
import json
import keyword
import re
from pathlib import Path
from string import Template
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import importlib_metadata

from stepgraph._cli.errors import UsageError
from stepgraph._inspect.words import visible
from stepgraph._registry.entries import OWN, built_in


class _Kind(NamedTuple):
    group: str
    """Of its entry point and hook."""
    symbol: str
    """The name of its class or function."""
    usage: str
    """A line that uses the plugin."""
    entry: str = "{name}"
    """The name that it is offered under."""


_KINDS = {
    "channel": _Kind("channels", "{camel}Channel", 'values: Annotated[list, stepgraph.channel("{name}", size=3)]'),
    "join": _Kind("channels", "{camel}Join", 'builder.add_edge(["a", "b"], "c", join=stepgraph.channel("{name}"))'),
    "reducer": _Kind("reducers", "reduce_{snake}", 'total: Annotated[int, stepgraph.reducer("{name}", limit=10)]'),
    "checkpointer": _Kind(
        "checkpointers", "{camel}Saver", 'graph = builder.compile(checkpointer=stepgraph.checkpointer("{name}://"))'
    ),
    "executor": _Kind("executors", "{camel}Executor", 'graph = builder.compile(executor="{name}")'),
    "store": _Kind("stores", "{camel}Store", 'graph = builder.compile(store=stepgraph.open_store("{name}://"))'),
    "cache": _Kind("caches", "{camel}Cache", 'graph = builder.compile(cache=stepgraph.open_cache("{name}://"))'),
    "codec": _Kind("codecs", "{camel}", 'graph.invoke({{"length": {camel}(3, "m")}}, thread)', "{module}.{camel}"),
    "observer": _Kind(
        "observers", "{camel}Observer", 'graph = builder.compile(observers=[stepgraph.observer("{name}")])'
    ),
}
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*(?:[-_][A-Za-z0-9]+)*")
_LONGEST = 64
_TAKEN = ("plugins", "channels", "postgres", "dask", "otel", "base", "base_checkpoint")
"""Names whose package or class would be called what one of stepgraph's own is."""
_IN_TEMPLATES = ("Any", "Codec", "CodecConformance", "TestConformance")
"""A codec's class is called just what the user says, and must not hide one of these."""
_REMEDY = "Say where to get it with --stepgraph: a clone's folder, a wheel, an sdist or a git+ URL."


def add_commands(commands: Any) -> None:
    """Add ``new``."""
    summary = "write a working plugin package, with its entry point, conformance test and tox.ini"
    parser = commands.add_parser("new", help=summary, description=f"W{summary[1:]}.")
    parser.add_argument("kind", choices=list(_KINDS), help="what the package provides")
    parser.add_argument("name", metavar="NAME", help="the name by which graphs ask for it; for a codec, its class")
    parser.add_argument("--directory", metavar="DIR", type=Path, help="a new or empty folder (default: ./NAME)")
    parser.add_argument(
        "--stepgraph",
        metavar="PATH_OR_URL",
        help="where the package's tests get stepgraph (default: where this copy came from)",
    )
    parser.set_defaults(handler=_new)


def _new(args: argparse.Namespace) -> int:
    fields, folder = _fields(args.kind, args.name), args.directory or Path(args.name)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{str(folder)!r} already exists. Choose another name, or an empty folder with --directory.")
    source = _given(args.stepgraph) if args.stepgraph else _origin()
    source = source.replace("+file:///", "+file://localhost/", 1)  # older pip refuses a git URL that has no host
    # pip records a git URL with its spaces. Quoting also keeps out tox's braces, and to tox a bare # starts a comment.
    fields["requirement"] = f"{OWN} @ {quote(source, safe='%/:@+#=&?[]!,')}".replace("#", r"\#")
    code = f"src/{fields['module']}/__init__.py"
    templates = {name: name for name in ("pyproject.toml", "tox.ini", "README.md")}
    templates |= {".gitignore": "gitignore", code: f"{args.kind}.py"}
    templates[f"tests/test_{fields['snake']}.py"] = f"test_{args.kind}.py"
    try:
        for name, template in templates.items():
            text = Path(__file__).with_name("templates").joinpath(f"{template}.tmpl").read_text("utf-8")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(Template(text).substitute(fields), "utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {str(folder)!r}: {error.strerror}. Choose another --directory.") from error
    print(visible(f"Wrote the package {fields['distribution']} to {folder}. Its code is in {code}."))
    print("In that folder, `tox` proves it and `pip install .` installs it.")
    return 0


def _fields(kind: str, name: str) -> dict[str, str]:
    if len(name) > _LONGEST or not _NAME.fullmatch(name):
        raise UsageError(
            f"{name[: _LONGEST + 1]!r} cannot name a plugin. Use up to {_LONGEST} ASCII letters and digits, "
            "starting with a letter, with single - or _ between words."
        )
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|-", "_", name).split("_")
    if len(words) > 1 and words[0].lower() == OWN:
        words = words[1:] if words[1][0].isalpha() else words
    snake, camel = "_".join(words).lower(), "".join(word[0].upper() + word[1:] for word in words)
    module, group = f"{OWN}_{snake}", _KINDS[kind].group
    _, symbol, usage, entry = (text.format(name=name, snake=snake, camel=camel, module=module) for text in _KINDS[kind])
    if snake in _TAKEN or symbol in _IN_TEMPLATES or any((own.kind, own.name) == (group, entry) for own in built_in()):
        raise UsageError(f"stepgraph uses the name {name!r} itself. Choose another.")
    if keyword.iskeyword(symbol):
        raise UsageError(f"Python uses the name {symbol!r} itself. Choose another.")
    return {
        "kind": kind,
        "name": name,
        "snake": snake,
        "symbol": symbol,
        "usage": usage,
        "module": module,
        "group": group,
        "entry": entry,
        "distribution": f"{OWN}-{snake.replace('_', '-')}",
    }


def _given(source: str) -> str:
    if re.fullmatch(r"[a-z+]+://[!-~]+", source):
        return source
    if not Path(source).exists():
        raise UsageError(f"{source!r} is neither a URL nor a path that exists. {_REMEDY}")
    return Path(source).resolve().as_uri()


def _origin() -> str:
    """The URL that this copy was installed from. The bare name would have pip ask an index, where it is not ours."""
    from urllib.request import url2pathname

    origin = json.loads(importlib_metadata.distribution(OWN).read_text("direct_url.json") or "{}")
    if "url" not in origin:
        raise UsageError(f"stepgraph is not on PyPI, and this copy does not record where it came from. {_REMEDY}")
    url: str = origin["url"]
    if url.startswith("file:") and not Path(path := url2pathname(urlsplit(url).path)).exists():
        raise UsageError(f"This stepgraph was installed from {path}, which is gone, and it is not on PyPI. {_REMEDY}")
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"{url}#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else url
