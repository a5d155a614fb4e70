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


@pytest.fixture
def url(server_url, schema):
    """A connection string whose search_path is a new, empty schema."""
    with psycopg.connect(server_url, autocommit=True) as conn:
        conn.execute(f"CREATE SCHEMA {schema}")
        yield make_conninfo(server_url, options=f"-csearch_path={schema}")
        conn.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")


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
