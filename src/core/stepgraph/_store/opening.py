"""What stores and caches have in common: they open by URL, close, and may be reopened by another process."""

from __future__ import annotations

from collections.abc import Callable
from inspect import isawaitable
from typing import Any, Self, SupportsIndex


class Openable:
    """Every method here is optional."""

    @classmethod
    def from_url(cls, url: str, **options: Any) -> Self:
        """Called by ``stepgraph.open_store`` or ``open_cache``. This default takes a URL that is only a name."""
        require_bare(url)
        return cls(**options)

    def setup(self) -> Any:
        """Create whatever the database needs, now rather than on first use."""

    def close(self) -> Any:
        """Release the connections that were opened here."""

    def opener(self) -> Callable[[], Any] | None:
        """A picklable function that opens the same data in another process, or None if none can.

        With one, this object can be pickled, and nodes on remote workers can use it.
        """
        return None

    def __reduce_ex__(self, protocol: SupportsIndex, /) -> Any:
        opener = type(self).opener(self)  # an older plugin may have an attribute of that name
        return super().__reduce_ex__(protocol) if opener is None else (opener, ())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        if isawaitable(closing := self.close()):
            await closing


def require_bare(url: str) -> None:
    """Refuse an address that the plugin would pass over. It is not repeated, as it may hold a password."""
    name, _, address = url.partition(":")
    if address.strip("/"):
        raise ValueError(f"The plugin {name!r} takes no address. Open it as {name!r}, with any options as keywords.")
