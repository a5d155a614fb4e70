"""A loopback relay in front of the test's database, which can lose a request or its reply."""

import select
import socket
import socketserver
from contextlib import suppress
from threading import Thread

import psycopg
from psycopg.conninfo import make_conninfo

READY = b"Z\0\0\0\x05"
"""The server's last message of an exchange, but for one byte of transaction status."""


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), Relay)
        with psycopg.connect(url) as conn:
            self.host, self.port = conn.info.host, conn.info.port
        port = self.server_address[1]
        self.url = make_conninfo(url, host="127.0.0.1", port=port, sslmode="disable", gssencmode="disable")
        self.round_trips = self.lost = 0
        self._marker = None

    def __enter__(self):
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def lose(self, what, marker, skip=0, meanwhile=lambda: None):
        """Hang up on the "request" that holds ``marker``, or on its "reply", after letting ``skip`` pass."""
        self.what, self._marker, self._skip, self.meanwhile = what, marker, skip, meanwhile

    def is_doomed(self, request):
        if self._marker is None or self._marker not in request:
            return False
        self._skip -= 1
        if self._skip < 0:
            self._marker = None
        return self._skip < 0

    def dial(self):
        if not self.host.startswith("/"):
            return socket.create_connection((self.host, self.port))
        local = socket.socket(socket.AF_UNIX)
        local.connect(f"{self.host}/.s.PGSQL.{self.port}")
        return local


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, client = self.server, self.request
        with proxy.dial() as server, suppress(ConnectionError):
            while True:
                sender = select.select([client, server], [], [])[0][0]
                if not (data := sender.recv(1 << 16)):
                    return
                if sender is client and proxy.is_doomed(data):
                    return self.lose(server, data)
                proxy.round_trips += sender is server and data[:-1].endswith(READY)
                (server if sender is client else client).sendall(data)

    def lose(self, server, request):
        if self.server.what == "reply":
            server.sendall(request)
            reply = b""
            while not reply[:-1].endswith(READY):
                reply += server.recv(1 << 16)
        self.server.lost += 1
        self.server.meanwhile()
