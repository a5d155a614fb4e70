"""Writes the API reference to docs/api, as autodoc directives for the names in tests/api/public.txt.

An object that has several names is described under the first, and a member under the public class that documents it.
"""

import argparse
import inspect
import pkgutil
import re
import sys
import typing
from collections import defaultdict
from functools import cache
from pathlib import Path
from textwrap import indent

from sphinx.addnodes import pending_xref
from sphinx.errors import PycodeError
from sphinx.pycode import ModuleAnalyzer

from stepgraph import Registry
from stepgraph._cli.main import build_parser
from stepgraph._inspect.drawing import Graph
from stepgraph._registry.hooks import Events, Providers

PUBLIC = Path(__file__).parents[2] / "tests/api/public.txt"


def public_names():
    """Each public name with its module, such as ``stepgraph.types.Send``, and the names of its members."""
    names = {}
    for line in PUBLIC.read_text(encoding="utf-8").splitlines():
        if re.fullmatch(r"stepgraph[\w.]+", line):
            owner, _, last = line.rpartition(".")
            if owner in names:
                names[owner].append(last)
            else:
                names[line] = []
    return names


def resolve(path):
    """The object at a dotted path. The colon keeps ``stepgraph.channel`` from being taken for a module."""
    return pkgutil.resolve_name(":".join(path.rsplit(".", 1)))


@cache
def attribute_docs(module):
    """The docstrings that follow assignments in a module, by ``(class name or "", name)``."""
    try:
        return ModuleAnalyzer.for_module(module).find_attr_docs()
    except PycodeError:  # it has no source
        return {}


def constant_doc(name, value):
    for module in sorted(loaded for loaded in sys.modules if loaded.startswith("stepgraph")):
        if vars(sys.modules[module]).get(name) is value and (lines := attribute_docs(module).get(("", name))):
            return "\n".join(lines)
    return ""


def documented_in(kind, member):
    """The class whose description of a member holds for ``kind``: the nearest that has one, or else the furthest."""
    having = [base for base in kind.__mro__ if member in vars(base) and base.__module__.startswith("stepgraph")]
    for base in having:
        value = vars(base)[member]
        has_own = inspect.isroutine(value) or isinstance(value, property)
        if (has_own and value.__doc__) or (base.__name__, member) in attribute_docs(base.__module__):
            return base
    return having[-1] if having else kind


def class_entry(path, kind, members, homes):
    own, inherited, fields = [], defaultdict(list), inspect.get_annotations(kind)
    members = [*fields] if typing.is_typeddict(kind) else members
    # autodoc would take these for methods: a field whose default is a function, or a key such as "values".
    masked = [member for member in members if member in fields and inspect.isroutine(getattr(kind, member, None))]
    for member in (member for member in members if member not in masked):
        below = kind.__mro__[: kind.__mro__.index(documented_in(kind, member)) + 1]
        home = [homes[id(base)] for base in below if id(base) in homes][-1]
        (own if home == path else inherited[home]).append(member)
    yield f".. auto{'exception' if issubclass(kind, BaseException) else 'class'}:: {path.rpartition('.')[2]}"
    if own:
        yield f"   :members: {', '.join(own)}\n   :undoc-members:"
    bases = [base for base in kind.__bases__ if id(base) in homes or issubclass(base, BaseException)]
    for base in bases:
        yield f"\n   A subclass of :py:class:`~{homes.get(id(base), base.__name__)}`."
    for home, names in inherited.items():
        yield f"\n   As in :py:class:`~{home}`: {', '.join(f':py:obj:`~{home}.{name}`' for name in names)}."
    for member in masked:
        annotation = getattr(fields[member], "__forward_arg__", fields[member])
        doc = "\n".join(attribute_docs(kind.__module__).get((kind.__name__, member), ()))
        yield f"\n   .. py:attribute:: {member}\n      :type: {annotation}\n\n{indent(doc, '      ')}"


def entry(path, value, members, homes):
    module, _, name = path.rpartition(".")
    yield f"\n.. currentmodule:: {module}\n"
    if homes[id(value)] != path:
        yield f".. py:data:: {name}\n\n   The same as :py:obj:`{homes[id(value)]}`."
    elif isinstance(value, type):
        yield from class_entry(path, value, members, homes)
    elif inspect.isfunction(value):
        yield f".. autofunction:: {name}"
    else:
        yield f".. py:data:: {name}"
        if isinstance(value, str) or typing.get_origin(value):
            yield "   :value: " + re.sub(r"(\w+\.)+(?=[A-Z])", "", repr(value))
        yield "\n" + indent(constant_doc(name, value), "   ")


def heading(text, line="="):
    return f"\n{text}\n{line * len(text)}\n"


def module_pages():
    names = public_names()
    values = {path: resolve(path) for path in names}
    homes = {id(value): path for path, value in reversed(values.items())}
    pages, seen = defaultdict(list), set()
    for path, members in names.items():
        module = path.rpartition(".")[0]
        page = ".".join(module.split(".")[:2])
        if not pages[page]:
            pages[page].append(heading(page))
        if module not in seen:
            seen.add(module)
            pages[page].append(heading(module, "-") if module != page else "")
            pages[page].append(f".. automodule:: {module}\n   :no-index:")
        pages[page].extend(entry(path, values[path], members, homes))
    return pages


def hooks_page():
    yield heading("Hook specifications")
    for kind in (Providers, Events):
        yield f"{inspect.getdoc(kind)}\n"
        for name, hook in vars(kind).items():
            if name.startswith("stepgraph_"):
                parameters = list(inspect.signature(hook).parameters)[1:]
                yield f".. py:function:: {name}({', '.join(parameters)})\n\n{indent(inspect.getdoc(hook), '   ')}\n"


def plugins_page():
    yield heading("Built-in plugins")
    names = defaultdict(list)
    for status in Registry(installed=False).check():
        names[status.kind].append(f"``{status.name}``")
    yield from (f"{kind}\n   {', '.join(found)}\n" for kind, found in names.items())


def commands_of(parser):
    (commands,) = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    return commands.choices


def commands_page():
    yield heading("Commands and flags")
    parser = build_parser()
    from_contrib = [commands_of(build_parser([name]))[name] for name in ("import", "reencrypt")]
    for command in (parser, *commands_of(parser).values(), *from_contrib):
        yield f"{heading(command.prog, '-')}\n::\n\n{indent(command.format_help(), '   ')}"


def drawing_page():
    members = re.findall(r"^get_graph\(\)\.(\w+)$", PUBLIC.read_text(encoding="utf-8"), re.MULTILINE)
    yield heading("What get_graph() returns")
    yield f".. autoclass:: {Graph.__module__}.Graph()\n   :members: {', '.join(members)}\n   :undoc-members:"


def write_pages(app):
    pages = module_pages()
    pages |= {"hooks": hooks_page(), "plugins": plugins_page(), "commands": commands_page(), "drawing": drawing_page()}
    folder = Path(app.srcdir, "api")
    folder.mkdir(exist_ok=True)
    for stale in folder.glob("*.rst"):
        stale.unlink()
    for name, lines in pages.items():
        (folder / f"{name}.rst").write_text("\n".join(lines) + "\n", encoding="utf-8")


def unlink_type(app, tree):
    """Keep the built-in ``type`` in an annotation from being linked to some class's attribute of that name."""
    for link in list(tree.findall(pending_xref)):
        if link["reftarget"] == "type":
            link.replace_self(link.children)


def setup(app):
    app.connect("doctree-read", unlink_type)
    app.connect("builder-inited", write_pages)
    return {"parallel_read_safe": True}
