"""The threads in ``format-2-gathered.db.xz``, which Python 3.11 wrote: what must be known again on any other version.

    cd tests && python -m golden.gathered golden/format-2-gathered.db && xz golden/format-2-gathered.db

The file is never written again, and these graphs never change.
"""

import asyncio
import dataclasses
import enum
import sqlite3
import sys
from collections import OrderedDict
from contextlib import closing
from typing import Generic, Optional, TypeVar

import attrs
import pydantic

from durability.support import thread
from history.samples import holder
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.func import entrypoint, task
from stepgraph.runtime import get_runtime
from stepgraph.types import interrupt

Item = TypeVar("Item")
Letter = enum.Enum("Letter", "a b")
ARGUMENTS = {
    "slots": dataclasses.make_dataclass("Order", ["id"], slots=True),
    "attrs": attrs.make_class("Order", ["id"], slots=True),
    "model": lambda name: pydantic.create_model("Order", id=(str, name))(),
    "enum": Letter.__getitem__,
    "set": lambda name: {name, "x", "y", "z"},
    "ordered dict": lambda name: OrderedDict(id=name),
    "dict keys": lambda name: {name: True},
    "wide dict": lambda name: {**dict.fromkeys(range(20), 0), "id": name},
    "long list": lambda name: [*range(100), name],
    "long text": lambda name: "prompt " * 10_000 + name,
    "new emoji": lambda name: "\U0001fa77" + name,
}
STARTS = {
    "plainly": lambda work, name: work(name),
    "beside the runtime": lambda work, name: work(name, get_runtime()),
    "inside wait_for": lambda work, name: asyncio.wait_for(work(name), 60),
}
FLOWS = [*ARGUMENTS, *STARTS]


def flow(saver, how, names, calls):
    """Starts a coroutine for each name, and pauses."""

    @task
    async def charge(item):
        calls.append(item)
        return item

    @entrypoint(checkpointer=saver)
    async def gathering(_):
        arguments = [*map(ARGUMENTS.get(how, str), names)]

        async def work(argument, context=None):
            return await charge(names[arguments.index(argument)])

        parts = await asyncio.gather(*(STARTS.get(how, STARTS["plainly"])(work, one) for one in arguments))
        return {**dict(zip(names, parts, strict=True)), "own": await charge("own"), "answer": interrupt("ok?")}

    return gathering


class Page(pydantic.BaseModel, Generic[Item]):
    pass


def verdicts():
    """Classes of one name and with the same fields, which differ in a base or in an annotation."""

    def made(base, hint):
        return pydantic.create_model("Verdict", __base__=pydantic.create_model(base), why=(hint, None))

    hints = [Optional[str], list[str] | None, Page[int] | None, Page[str] | None]  # noqa: UP045
    return [made("Approved", hints[0]), *(made("Rejected", hint) for hint in hints)]


def write(saver):
    for how in FLOWS:
        asyncio.run(flow(saver, how, "ab", []).ainvoke(1, thread(how)))
    holder(saver, [kind() for kind in verdicts()]).invoke({"item": None}, thread("verdicts"))


if __name__ == "__main__":
    from golden.gathered import write as write_by_name  # a stored class must not be in __main__

    with closing(sqlite3.connect(sys.argv[1], check_same_thread=False)) as connection:
        write_by_name(SqliteSaver(connection))
        connection.execute("VACUUM")
        connection.execute("PRAGMA journal_mode=DELETE")
