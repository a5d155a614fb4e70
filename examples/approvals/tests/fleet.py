"""The service's processes on 127.0.0.1, over a throwaway PostgreSQL cluster."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import httpx
import psycopg

APP = Path(__file__).parents[1]
sys.path.append(str(APP.parents[1] / "contrib/stepgraph-postgres/tests"))
import cluster  # noqa: E402

PATIENCE = 180

# While the test holds a lock that is named for a claim, the bank keeps whoever pays that claim waiting.
GATE = """
CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN PERFORM pg_advisory_xact_lock_shared(1, hashtext(NEW.reference)); RETURN NEW; END';
CREATE TRIGGER gate BEFORE INSERT ON payments FOR EACH ROW EXECUTE FUNCTION gate()
"""
AT_THE_GATE = """
SELECT application_name FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid)) ORDER BY backend_start
"""


def until(what, found):
    """The first true result of ``found``."""
    deadline = time.monotonic() + PATIENCE
    while not (result := found()):
        assert time.monotonic() < deadline, f"Waited in vain for {what}."
        time.sleep(0.1)
    return result


def events(response):
    """The (name, data) of each server-sent event."""
    blocks = (block.split("\n") for block in response.text.split("\n\n") if block)
    return [(name.removeprefix("event: "), json.loads(data.removeprefix("data: "))) for name, data in blocks]


class Member:
    """A server or a worker, which can be started again."""

    def __init__(self, name, arguments, environment, log, url=None):
        self.name, self.url, self.log = name, url, log
        self._command, self._environment = [sys.executable, "-m", *arguments], environment | {"PGAPPNAME": name}
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self._command, cwd=APP, env=self._environment, stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def kill_and_restart(self):
        self.kill()
        self.start()

    @contextmanager
    def suspended(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


class Fleet:
    def __init__(self, database, logs, stack, lease):
        self.database, self._logs, self._stack = database, logs, stack
        self._environment = os.environ | {"DATABASE_URL": database.url, "LEASE_SECONDS": str(lease)}
        self._environment.pop("CHECKPOINTER_URL", None)
        self.http = stack.enter_context(httpx.Client(timeout=PATIENCE, trust_env=False))
        self.servers, self.workers = [], []
        subprocess.run([sys.executable, "bank.py"], cwd=APP, env=self._environment, check=True)
        self.sql(GATE)

    def add_server(self):
        port = cluster.free_port()
        arguments = f"uvicorn service:app --host 127.0.0.1 --port {port} --no-access-log"
        self.servers.append(self._add(f"server-{len(self.servers)}", arguments, f"http://127.0.0.1:{port}"))

    def add_worker(self):
        arguments = "stepgraph worker claims:graph --interval 0.5 --jobs 2"
        self.workers.append(self._add(f"worker-{len(self.workers)}", arguments))

    def _add(self, name, arguments, url=None):
        member = Member(name, arguments.split(), self._environment, self._logs / f"{name}.log", url)
        self._stack.callback(member.kill)
        return member

    def wait_for(self, server):
        def answers():
            assert server.process.poll() is None, server.log.read_text()
            with suppress(httpx.TransportError):
                return self.http.get(f"{server.url}/inbox?limit=1").is_success

        until(f"{server.name} to answer", answers)

    def sql(self, query, *parameters):
        with psycopg.connect(self.database.url, autocommit=True) as connection:
            cursor = connection.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def gate(self, claim_id):
        return closing(Gate(self, claim_id))


class Gate:
    """Keeps whoever pays one claim waiting at the bank, until ``close`` lets them all through."""

    def __init__(self, fleet, claim_id):
        self._members = {member.name: member for member in fleet.servers + fleet.workers}
        self._holder, self._claim_id = psycopg.connect(fleet.database.url, autocommit=True), claim_id
        self._holder.execute("SELECT pg_advisory_lock(1, hashtext(%s))", (claim_id,))

    def payer(self, number):
        """Wait for that many requests, and give the process that made the last."""

        def waiting():
            return self._holder.execute(AT_THE_GATE, (self._holder.info.backend_pid,)).fetchall()[number - 1 :]

        return self._members[until(f"request {number} to pay {self._claim_id}", waiting)[0][0]]

    def close(self):
        self._holder.close()


@contextmanager
def running(logs, *, servers, workers, lease):
    """A ``Fleet`` whose servers answer. Each process logs to a file in the folder ``logs``."""
    with cluster.throwaway() as database, ExitStack() as stack:
        fleet = Fleet(database, logs, stack, lease)
        for add, count in ((fleet.add_server, servers), (fleet.add_worker, workers)):
            for _ in range(count):
                add()
        for server in fleet.servers:
            fleet.wait_for(server)
        yield fleet
