import runpy
from pathlib import Path
from uuid import uuid4

import psycopg
import pytest

CLUSTER = Path(__file__).parents[3] / "stepgraph-postgres" / "tests" / "cluster.py"


@pytest.fixture(autouse=True)
def _empty_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def new_schema():
    """Gives a URL whose search_path is a new, empty schema, on a server that the tests start."""
    with runpy.run_path(str(CLUSTER))["database_url"]() as server, psycopg.connect(server, autocommit=True) as admin:
        made = []

        def make():
            made.append(f"test_{uuid4().hex}")
            admin.execute(f"CREATE SCHEMA {made[-1]}")
            return f"{server}{'&' if '?' in server else '?'}options=-csearch_path%3D{made[-1]}"

        yield make
        for schema in made:
            admin.execute(f"DROP SCHEMA {schema} CASCADE")
