"""Who is calling, under either driver."""

import sys
from contextlib import suppress
from threading import get_ident
from weakref import ref


def running_in() -> object:
    """A weak reference to the asyncio task of the calling code, or else its thread's id.

    A task that has read a chunk holds its stream, which closes by itself only once nothing does.
    """
    asyncio = sys.modules.get("asyncio")
    with suppress(RuntimeError):
        if asyncio and (task := asyncio.current_task()):
            return ref(task)
    return get_ident()
