"""The client that an executor makes for itself from an address.

Dask's client fails an assertion if any message reaches it together with the scheduler's greeting. When that
happens as it reconnects, it stays "connecting" for good, and cannot be closed either.
"""

from __future__ import annotations

from contextlib import suppress
from traceback import clear_frames

from distributed import Client

_ATTEMPTS = 5


class OwnClient(Client):
    """Lasts for one connection: it closes when that is lost, which fails its tasks."""

    def __init__(self, address: str | None) -> None:
        try:
            super().__init__(address, set_as_default=False, name="stepgraph")  # type: ignore[no-untyped-call]
        except (OSError, AssertionError) as error:
            clear_frames(error.__traceback__)  # only they hold the half-made connection, which closes with them
            self.discard()
            raise

    async def _reconnect(self) -> None:
        await self._close()

    def discard(self) -> None:
        """Close it and end its thread, which ``close`` leaves running if the client has closed by itself."""
        with suppress(OSError):
            self.close()  # type: ignore[no-untyped-call]
        self._loop_runner.stop()


def connect(address: str | None) -> OwnClient:
    """Raises ``OSError`` if the scheduler cannot be reached."""
    for _ in range(_ATTEMPTS):
        with suppress(AssertionError):
            return OwnClient(address)
    raise ConnectionError(f"The Dask client could not read the scheduler's greeting in {_ATTEMPTS} attempts.")
