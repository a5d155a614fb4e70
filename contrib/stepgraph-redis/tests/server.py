"""A throwaway redis-server on 127.0.0.1.

    python server.py COMMAND...

runs the command with STEPGRAPH_REDIS_URL set, and exits with its status.
"""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import redis

DURABLE = {"appendonly": "yes", "appendfsync": "always"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    """One server, behind a random password. Each start finds the files that the last one left."""

    def __init__(self, folder, settings):
        self.folder, self.port, self.password = folder, free_port(), secrets.token_hex(12)
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"
        own = {"bind": "127.0.0.1", "port": self.port, "requirepass": self.password, "save": '""', "logfile": "log"}
        (folder / "redis.conf").write_text("".join(f"{name} {value}\n" for name, value in (own | settings).items()))
        self.client = redis.Redis.from_url(self.url)

    def start(self):
        """Return once the server has loaded its data."""
        self.process = subprocess.Popen(["redis-server", "redis.conf"], cwd=self.folder)
        while self.process.poll() is None:
            with suppress(redis.ConnectionError):
                self.client.ping()
                return
            time.sleep(0.01)
        raise RuntimeError(f"redis-server did not start: {(self.folder / 'log').read_text()}")

    def kill(self):
        """kill -9."""
        self.process.kill()
        self.process.wait()
        self.client.close()


@contextmanager
def throwaway(settings=DURABLE):
    """A running ``Server``, which is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="stepgraph-redis-") as folder:
        server = Server(Path(folder), settings)
        server.start()
        try:
            yield server
        finally:
            server.kill()


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the server is removed
    with throwaway() as running:
        sys.exit(subprocess.call(sys.argv[1:], env={**os.environ, "STEPGRAPH_REDIS_URL": running.url}))
