"""A loopback relay in front of a test's server, which can lose a reply."""

import select
import socket
import socketserver
from contextlib import suppress
from threading import Thread


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target = ("127.0.0.1", server.port)
        self.url = server.url.replace(f":{server.port}/", f":{self.server_address[1]}/")
        self.marker, self.lost = None, 0

    def __enter__(self):
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def lose_reply(self, marker, meanwhile=lambda: None):
        """Hang up in place of the reply to the next request that holds ``marker``."""
        self.marker, self.meanwhile = marker, meanwhile


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client, doomed = self.server, self.request, False
        with socket.create_connection(relay.target) as server, suppress(ConnectionError):
            while True:
                sender = select.select([client, server], [], [])[0][0]
                if not (data := sender.recv(1 << 16)):
                    return
                if sender is server and doomed:
                    relay.lost += 1
                    return relay.meanwhile()
                if sender is client and relay.marker and relay.marker in data:
                    relay.marker, doomed = None, True
                (server if sender is client else client).sendall(data)
