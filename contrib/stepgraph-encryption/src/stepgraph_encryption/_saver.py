"""The saver that wraps another."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MethodType
from typing import Any, Self

import stepgraph
from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph_encryption._calls import Steps, arun, has_index, has_twin, run
from stepgraph_encryption._keys import Keyring, keys_from_environment
from stepgraph_encryption._rotation import reencrypt, unflagged, write_past_flags

_METHODS = ("head", "read", "write", "logs", "delete")
_WITH_TWINS = (*_METHODS, "tokens_by_mark", "vacuum")


class EncryptedSaver(BaseCheckpointSaver):
    """Encrypts every record that ``saver`` stores, with AES-256-GCM. Closing this closes ``saver``.

    ``keys`` are 32 random bytes each. The first encrypts, and any of them decrypts. A record that is under another key,
    was altered, or was moved from another thread, namespace or key, raises ``DecryptionError``. So does one that is not
    encrypted, unless ``allow_plaintext`` is true. Thread ids, namespaces, statuses, times and sizes stay visible.
    """

    def __init__(self, saver: BaseCheckpointSaver, *, keys: Sequence[bytes], allow_plaintext: bool = False) -> None:
        if isinstance(saver, type) or not all(hasattr(saver, name) for name in _METHODS):
            raise TypeError(
                f"EncryptedSaver wraps a saver, such as stepgraph.checkpointer(url), not a {type(saver).__name__}."
            )
        self._saver, self._keyring = saver, Keyring(keys, allow_plaintext)

    @classmethod
    def from_url(
        cls, url: str, *, keys: Sequence[bytes] | None = None, allow_plaintext: bool = False, **options: Any
    ) -> Self:
        """Open ``encrypted:URL``. Other options are for that URL's saver, and keys default to the environment's."""
        if not (inner := url.partition(":")[2].removeprefix("//")):
            raise ValueError("Put the URL of a saver after 'encrypted:', as in encrypted:sqlite:///runs.db.")
        keys = keys_from_environment() if keys is None else keys
        Keyring(keys, allow_plaintext)  # refuses bad keys before anything is opened
        return cls(stepgraph.checkpointer(inner, **options), keys=keys, allow_plaintext=allow_plaintext)

    def reencrypt(self, thread_ids: Iterable[object] | None = None) -> int:
        """Bring the records of these threads, or of all, under the first key, and say how many were not.

        Threads may run meanwhile. Once every process has the same first key and this has returned, the other keys are
        no longer needed. It does all that it can before it raises ``DecryptionError`` or ``ThreadConflictError``.
        """
        return run(self._saver, reencrypt(self._keyring, thread_ids))

    async def areencrypt(self, thread_ids: Iterable[object] | None = None) -> int:
        """Async ``reencrypt``."""
        return await arun(self._saver, reencrypt(self._keyring, thread_ids))

    def head(self, thread: str) -> str | None:
        return run(self._saver, self._head(thread))

    def read(self, thread: str, ns: str, start: str, stop: str, limit: int | None) -> Sequence[tuple[str, bytes]]:
        return run(self._saver, self._read(thread, ns, start, stop, limit))

    def write(self, thread: str, ns: str, records: Mapping[str, bytes | None], expect: str | None, head: str) -> None:
        run(self._saver, self._write(thread, ns, records, expect, head))

    def logs(self, thread: str | None = None) -> Sequence[tuple[str, str]]:
        return run(self._saver, self._logs(thread))

    def delete(self, thread: str) -> None:
        run(self._saver, self._delete(thread))

    def tokens_by_mark(self, mark: str, before: str, limit: int) -> Sequence[tuple[str, str]] | None:
        return run(self._saver, self._tokens_by_mark(mark, before, limit))

    def setup(self) -> Any:
        return self._saver.setup()

    def close(self) -> None:
        self._saver.close()

    async def __aexit__(self, *exception: object) -> None:
        await self._saver.__aexit__(*exception)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """``vacuum`` or an async twin, which this saver has only if the wrapped one does."""
        if name == "vacuum" and hasattr(self._saver, name):
            return lambda: run(self._saver, self._vacuum())
        if name.startswith("a") and name[1:] in _WITH_TWINS and has_twin(self._saver, name[1:]):

            async def twin(self: EncryptedSaver, *args: Any, **options: Any) -> Any:
                return await arun(self._saver, getattr(self, f"_{name[1:]}")(*args, **options))

            return MethodType(twin, self)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _head(self, thread: str) -> Steps[str | None]:
        token = yield "head", thread
        return None if token is None else unflagged(token)

    def _read(self, thread: str, ns: str, start: str, stop: str, limit: int | None) -> Steps[list[tuple[str, bytes]]]:
        return self._keyring.decrypt(thread, ns, (yield "read", thread, ns, start, stop, limit))

    def _write(
        self, thread: str, ns: str, records: Mapping[str, bytes | None], expect: str | None, head: str
    ) -> Steps[None]:
        sealed = self._keyring.encrypt(thread, ns, {key: data for key, data in records.items() if data is not None})
        return write_past_flags(thread, ns, {**records, **sealed}, expect, head)

    def _logs(self, thread: str | None = None) -> Steps[list[tuple[str, str]]]:
        return list((yield "logs", thread))

    def _delete(self, thread: str) -> Steps[None]:
        yield "delete", thread

    def _tokens_by_mark(self, mark: str, before: str, limit: int) -> Steps[list[tuple[str, str]] | None]:
        rows = (yield "tokens_by_mark", mark, before, limit) if has_index(self._saver) else None
        return None if rows is None else [(thread, unflagged(token)) for thread, token in rows]

    def _vacuum(self) -> Steps[None]:
        yield ("vacuum",)
