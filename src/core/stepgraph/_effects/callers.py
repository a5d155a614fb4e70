"""Who is calling, under either driver."""

import sys
from contextlib import suppress
from threading import get_ident


def running_in() -> object:
    """The asyncio task of the calling code, or else its thread's id."""
    asyncio = sys.modules.get("asyncio")
    with suppress(RuntimeError):
        if asyncio and (task := asyncio.current_task()):
            return task
    return get_ident()
