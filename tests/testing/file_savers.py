"""A sound saver on a SQLite file, and subclasses that each break it. Other processes import this module."""

import sqlite3
from contextlib import contextmanager
from threading import RLock

from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.errors import ThreadConflictError


def blob(text):
    return text.encode(errors="surrogatepass")


class OnFile(BaseCheckpointSaver):
    def __init__(self, path):
        self.path, self.lock = path, RLock()
        self.db = sqlite3.connect(path, isolation_level=None, check_same_thread=False, timeout=60)
        self.db.executescript(
            "pragma journal_mode = wal; pragma synchronous = off;"
            "create table if not exists heads (thread primary key, token);"
            "create table if not exists rows (thread, ns, key, data, primary key (thread, ns, key));"
        )

    def sql(self, statement, *args):
        with self.lock:
            return self.db.execute(statement, args).fetchall()

    @contextmanager
    def transaction(self):
        with self.lock, self.db:
            self.sql("begin immediate")
            yield

    def head(self, thread):
        return next((token for (token,) in self.sql("select token from heads where thread = ?", blob(thread))), None)

    def read(self, thread, ns, start, stop, limit):
        query = "select key, data from rows where thread = ? and ns = ? and key >= ? and key < ? order by key desc"
        return self.sql(f"{query} limit ?", blob(thread), blob(ns), start, stop, -1 if limit is None else limit)

    def check(self, thread, expect):
        if self.head(thread) != expect:
            raise ThreadConflictError(thread)

    def put(self, thread, ns, pairs):
        for key, data in pairs:
            if data is None:
                self.sql("delete from rows where (thread, ns, key) = (?, ?, ?)", blob(thread), blob(ns), key)
            else:
                self.sql("replace into rows values (?, ?, ?, ?)", blob(thread), blob(ns), key, data)

    def write(self, thread, ns, records, expect, head):
        with self.transaction():
            self.check(thread, expect)
            self.put(thread, ns, records.items())
            self.sql("replace into heads values (?, ?)", blob(thread), head)

    def logs(self, thread=None):
        rows = self.sql(
            "select distinct thread, ns from rows where thread = coalesce(?, thread)", thread and blob(thread)
        )
        return [tuple(name.decode(errors="surrogatepass") for name in row) for row in rows]

    def delete(self, thread):
        with self.transaction():
            for table in ("heads", "rows"):
                self.sql(f"delete from {table} where thread = ?", blob(thread))

    def wipe(self):
        self.db.executescript("delete from heads; delete from rows;")

    def close(self):
        self.db.close()


class WipesOnOpen(OnFile):
    def __init__(self, path):
        super().__init__(path)
        self.wipe()


class WipesOnSetup(OnFile):
    setup = OnFile.wipe


class WipesOnClose(OnFile):
    def close(self):
        super().close()
        with OnFile(self.path) as other:
            other.wipe()


class CommitsInBatches(OnFile):
    def put(self, thread, ns, pairs):
        for count, pair in enumerate(pairs, 1):
            super().put(thread, ns, [pair])
            if count % 500 == 0:
                self.sql("commit")
                self.sql("begin immediate")


class CommitsByWeight(OnFile):
    def put(self, thread, ns, pairs):
        for key, data in pairs:
            super().put(thread, ns, [(key, data)])
            if len(data or b"") >= 1 << 20:
                self.sql("commit")
                self.sql("begin immediate")


class CommitsWhenInterrupted(OnFile):
    @contextmanager
    def transaction(self):
        with self.lock:
            self.sql("begin immediate")
            try:
                yield
            except Exception:
                self.db.rollback()
                raise
            finally:
                self.db.commit()


class ChecksOutsideTheTransaction(OnFile):
    """Its lock is enough for the threads of one process."""

    def write(self, thread, ns, records, expect, head):
        with self.lock:
            self.check(thread, expect)
            records = dict(records)
            with self.transaction():
                self.put(thread, ns, records.items())
                self.sql("replace into heads values (?, ?)", blob(thread), head)


class WritesBehind(OnFile):
    """Holds back a write that leaves the token as it is, until the next one."""

    held = ()

    def write(self, thread, ns, records, expect, head):
        if expect == head:
            self.held = [*self.held, *records.items()]
        else:
            super().write(thread, ns, {**dict(self.held), **records}, expect, head)


class RemembersTokens(OnFile):
    """Asks the database for a thread's token only until it has one."""

    def head(self, thread):
        known = vars(self).setdefault("known", {})
        known[thread] = known.get(thread) or super().head(thread)
        return known[thread]


class RevivesOnOpen(OnFile):
    """Replays a journal that has no entry for a deletion."""

    def __init__(self, path):
        super().__init__(path)
        self.db.executescript(
            "create table if not exists journal as select * from rows;"
            "create trigger if not exists noted after insert on rows"
            " begin insert into journal values (new.thread, new.ns, new.key, new.data); end;"
            "insert or ignore into rows select * from journal;"
        )
