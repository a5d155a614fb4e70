from contextlib import contextmanager
from uuid import uuid4

import cluster
import psycopg
import pytest
from proxy import Proxy
from psycopg.conninfo import make_conninfo
from stepgraph_postgres import PostgresSaver


@pytest.fixture(scope="session")
def server_url():
    with cluster.database_url() as url:
        yield url


@pytest.fixture
def schema():
    return f"test_{uuid4().hex}"


@contextmanager
def in_new_schema(server_url, schema):
    with psycopg.connect(server_url, autocommit=True) as conn:
        conn.execute(f"CREATE SCHEMA {schema}")
        yield make_conninfo(server_url, options=f"-csearch_path={schema}")
        conn.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")


@pytest.fixture
def url(server_url, schema):
    """A connection string whose search_path is a new, empty schema."""
    with in_new_schema(server_url, schema) as url:
        yield url


@pytest.fixture(scope="session")
def vector_server_url():
    """A server with pgvector. Where one is named, as in CI, nothing is skipped."""
    with cluster.database_url(cluster.PGVECTOR) as url:
        with psycopg.connect(url) as conn:
            available = conn.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'").fetchall()
        if not (available or cluster.PGVECTOR):
            pytest.skip("set STEPGRAPH_PGVECTOR_BIN to the programs of a PostgreSQL that has pgvector")
        yield url


@pytest.fixture
def vector_url(vector_server_url, schema):
    with in_new_schema(vector_server_url, f"{schema}_v") as url:
        yield url


@pytest.fixture
def db(url):
    """A connection for looking at, or meddling with, what is stored."""
    with psycopg.connect(url, autocommit=True) as conn:
        yield conn


@pytest.fixture
def saver(url):
    with PostgresSaver(url) as made:
        yield made


@pytest.fixture
def proxy(url):
    with Proxy(url) as running:
        yield running


@pytest.fixture
def own_cluster():
    """A server that the test may stop."""
    if cluster.programs() is None:
        pytest.skip("initdb is not installed")
    with cluster.throwaway() as running:
        yield running
