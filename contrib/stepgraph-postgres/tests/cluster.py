"""A throwaway PostgreSQL cluster on 127.0.0.1.

    python cluster.py COMMAND...

runs the command with STEPGRAPH_POSTGRES_URL set, and exits with its status. If that variable is
set already it is left alone; otherwise a cluster is started first and removed afterwards.
STEPGRAPH_PGVECTOR_BIN may name the folder of a PostgreSQL that has pgvector, such as conda-forge's,
for the tests that need it. `python cluster.py --pgvector COMMAND...` uses that one.
"""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

VARIABLE = "STEPGRAPH_POSTGRES_URL"
PGVECTOR = os.environ.get("STEPGRAPH_PGVECTOR_BIN")


def programs():
    """The folder that holds initdb and pg_ctl, or None. Debian keeps them off the PATH."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    debian = [initdb.parent for initdb in Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    return max(debian, key=lambda folder: float(folder.parent.name), default=None)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def unprivileged():
    """Options for ``subprocess`` that leave root behind, since the servers refuse to run as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextmanager
def server_folder():
    """A temporary folder that belongs to the user whom ``unprivileged`` names."""
    user = unprivileged()
    # Root's own TMPDIR may be closed to that user.
    with tempfile.TemporaryDirectory(prefix="stepgraph-postgres-", dir="/tmp" if user else None) as folder:
        if user:
            os.chown(folder, user["user"], user["group"])
        yield Path(folder)


class Cluster:
    """One server with default durability settings, behind a random password."""

    def __init__(self, folder, binaries=None):
        self.programs = Path(binaries) if binaries else programs()
        if self.programs is None:
            raise RuntimeError(f"initdb was not found. Install PostgreSQL, or set {VARIABLE} to a spare database.")
        self.folder, self.port, self.password = folder, free_port(), secrets.token_hex(12)
        self.url = f"postgresql://stepgraph:{self.password}@127.0.0.1:{self.port}/postgres"
        (folder / "password").write_text(self.password)
        (folder / "password").chmod(0o644)
        options = "--username=stepgraph --pwfile=password --auth=scram-sha-256 --encoding=UTF8 --no-locale --no-sync"
        self._run("initdb", *options.split())
        with open(folder / "data" / "postgresql.conf", "a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n")

    def _run(self, program, *arguments):
        command = [self.programs / program, "--pgdata", self.folder / "data", *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **unprivileged())
        if done.returncode:
            log = self.folder / "log"
            raise RuntimeError(f"{program} failed: {done.stderr}{log.read_text() if log.exists() else ''}")

    def start(self):
        """Return once the server accepts connections."""
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log")

    def stop(self, mode="immediate"):
        """``immediate`` is a crash, from which the next start recovers; ``fast`` is an orderly shutdown."""
        if (self.folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", "--mode", mode)


@contextmanager
def throwaway(binaries=None):
    """A running ``Cluster``, which is removed afterwards."""
    with server_folder() as folder:
        cluster = Cluster(folder, binaries)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()


@contextmanager
def database_url(binaries=None):
    """The URL in the environment, or else that of a throwaway cluster."""
    if url := os.environ.get(VARIABLE):
        yield url
    else:
        with throwaway(binaries) as cluster:
            yield cluster.url


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the cluster is removed
    wants_vectors = sys.argv[1] == "--pgvector"
    with database_url(PGVECTOR if wants_vectors else None) as url:
        sys.exit(subprocess.call(sys.argv[1 + wants_vectors :], env={**os.environ, VARIABLE: url}))
