"""The conformance kit, on each way of reaching the server."""

import asyncio
import os
import shutil
import subprocess
from contextlib import ExitStack
from functools import partial

import cluster
import psycopg
import pytest
from programs import THREAD, both_ways, chain
from psycopg.conninfo import make_conninfo
from psycopg.rows import dict_row, namedtuple_row
from psycopg_pool import ConnectionPool
from stepgraph_postgres import AsyncPostgresSaver, PostgresSaver

from stepgraph.testing import CheckpointerConformance


class OnPostgres(CheckpointerConformance):
    __test__ = False
    patience = 600  # one law syncs thousands of writes, on a machine that may be busy

    def __init_subclass__(cls):
        cls.__test__ = True

    @pytest.fixture
    def saver(self, url, schema):
        self.url, self.schema = url, schema
        with ExitStack() as self.stack, self.make() as made:
            yield made

    def reopen(self, saver):
        return self.make()


class TestUrl(OnPostgres):
    def make(self):
        return PostgresSaver(self.url)

    def reopen_elsewhere(self, saver):
        return partial(PostgresSaver, self.url)


class TestConnectionWithoutAutocommit(OnPostgres):
    def make(self):
        return PostgresSaver(self.stack.enter_context(psycopg.connect(self.url, row_factory=dict_row)))


class TestSerializablePool(OnPostgres):
    def make(self):
        def configure(conn):
            conn.isolation_level = psycopg.IsolationLevel.SERIALIZABLE

        options = {"row_factory": namedtuple_row, "cursor_factory": psycopg.ClientCursor}
        pool = ConnectionPool(self.url, min_size=1, max_size=3, kwargs=options, configure=configure, open=False)
        return PostgresSaver(self.stack.enter_context(pool))


class TestAsyncConnection(OnPostgres):
    def make(self):
        conn = asyncio.run(
            psycopg.AsyncConnection.connect(self.url, autocommit=True, cursor_factory=psycopg.AsyncRawCursor)
        )
        self.stack.callback(lambda: asyncio.run(conn.close()))
        return AsyncPostgresSaver(conn, schema=self.schema)


@pytest.fixture(scope="module")
def bouncer(server_url):
    """PgBouncer in transaction mode, with two server connections that it hands out in turn."""
    program = shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if program is None:
        pytest.skip("pgbouncer is not installed")
    with psycopg.connect(server_url) as conn:
        info, port = conn.info, cluster.free_port()
        target, user, password = f"host={info.host} port={info.port}", info.user, info.password
    with cluster.server_folder() as folder:
        (folder / "users").write_text(f'"{user}" "{password}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = {target}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n"
            f"unix_socket_dir =\nauth_type = {'scram-sha-256' if password else 'trust'}\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\nlog_connections = 0\n"
            "log_disconnections = 0\nlog_stats = 0\nserver_reset_query = DISCARD ALL\nserver_reset_query_always = 1\n"
        )
        options = {"cwd": folder, "stderr": subprocess.PIPE, "text": True, **cluster.unprivileged()}
        with subprocess.Popen([program, "pgbouncer.ini"], **options) as process:
            try:
                assert any("process up" in line for line in process.stderr), "PgBouncer did not start"
                yield make_conninfo(server_url, host="127.0.0.1", port=port, sslmode="disable")
            finally:
                process.kill()


class TestPgBouncer(OnPostgres):
    @pytest.fixture
    def saver(self, url, schema, bouncer):
        self.url, self.schema = bouncer, schema
        with self.make() as made:
            yield made

    def make(self):
        return PostgresSaver(self.url, schema=self.schema)


@both_ways
def test_a_connection_that_prepares_everything_works_behind_pgbouncer(url, schema, bouncer, run):
    with psycopg.connect(bouncer, autocommit=True, prepare_threshold=0) as conn:
        graph = chain(PostgresSaver(conn, schema=schema))
        assert run(graph, {"log": []}) == graph.get_state(THREAD).values == {"log": [*"abc"]}
