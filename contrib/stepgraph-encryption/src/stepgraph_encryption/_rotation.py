"""Re-encrypting a thread while it may be running.

Writing under the thread's token is not enough: a run makes some writes that keep the token, and one of those could be
overwritten with what was read before it. Taking the token would end the run. So the token is *flagged* with a random
suffix, before the records are read, and they are written only if that flag still stands.

Runs never see a flag. A write that one has stopped is sent again, and takes the flag away, so it is the re-encryption
that starts over. A flag that a crash leaves behind is just as harmless.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from stepgraph.errors import ThreadConflictError
from stepgraph_encryption._calls import Steps
from stepgraph_encryption._keys import DecryptionError, Keyring

_FLAG = re.compile(r"\^[0-9a-f]{0,8}\Z")
"""Also one that a saver has cut short."""
_AFTER_ALL_KEYS = "\x7f"
_PAGE = 32
"""Records to a write. The fewer, the sooner it is done between two writes of a run."""
_ATTEMPTS = 50
_MOST_NAMED = 5


def unflagged(token: str) -> str:
    """The token as runs know it."""
    return _FLAG.sub("", token)


def write_past_flags(
    thread: str, ns: str, records: Mapping[str, bytes | None], expect: str | None, head: str
) -> Steps[None]:
    """A saver's write, to which a flag on the token makes no difference."""
    stored = expect
    for _ in range(_ATTEMPTS):
        try:
            yield "write", thread, ns, records, stored, head
            return
        except ThreadConflictError:
            stored = yield "head", thread
            if stored is None or unflagged(stored) != expect:
                raise
    yield "write", thread, ns, records, stored, head


def reencrypt(keyring: Keyring, thread_ids: Iterable[object] | None) -> Steps[int]:
    """Bring the threads' records under the first key, and count them. One thread's failure does not stop the rest."""
    if isinstance(thread_ids, str):
        raise TypeError(f"reencrypt takes a list of thread ids: write [{thread_ids!r}].")
    if thread_ids is None:
        thread_ids = sorted({thread for thread, _ in (yield "logs", None)})
    count, failures = 0, dict[str, Exception]()
    for thread in map(str, thread_ids):
        try:
            for _, ns in (yield "logs", thread):
                count += yield from _namespace(keyring, thread, ns)
        except (DecryptionError, ThreadConflictError) as error:
            failures[thread] = error
    if failures:
        first = next(iter(failures.values()))
        named = ", ".join(map(repr, list(failures)[:_MOST_NAMED])) + ", ..." * (len(failures) > _MOST_NAMED)
        raise type(first)(f"Keep the old keys: {len(failures)} of the threads are not re-encrypted ({named}). {first}")
    return count


def _namespace(keyring: Keyring, thread: str, ns: str) -> Steps[int]:
    count, stop = 0, _AFTER_ALL_KEYS
    while rows := (yield "read", thread, ns, "", stop, _PAGE):
        start = rows[-1][0]
        if old := [row for row in rows if not keyring.is_current(row[1])]:
            keyring.decrypt(thread, ns, old)  # a thread that cannot be read is left untouched
            count += yield from _page(keyring, thread, ns, start, stop)
        stop = start
    return count


def _page(keyring: Keyring, thread: str, ns: str, start: str, stop: str) -> Steps[int]:
    for _ in range(_ATTEMPTS):
        if (stored := (yield "head", thread)) is None:
            return 0  # it has been deleted
        token = unflagged(stored)
        # The records' write ends on a flag too: a saver that has lost a reply may take its own `head` for proof.
        before, after = (f"{token}^{os.urandom(4).hex()}" for _ in range(2))
        try:
            yield "write", thread, ns, {}, stored, before
            rows = yield "read", thread, ns, start, stop, None
            old = keyring.decrypt(thread, ns, [row for row in rows if not keyring.is_current(row[1])])
            yield "write", thread, ns, keyring.encrypt(thread, ns, dict(old)), before, after
        except ThreadConflictError:
            continue
        with suppress(ThreadConflictError):  # a run has taken the flag away
            yield "write", thread, ns, {}, after, token
        return len(old)
    raise ThreadConflictError(f"Thread {thread!r} is written to without a pause. Re-encrypt it again later.")
