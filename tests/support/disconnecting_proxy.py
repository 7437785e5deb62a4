"""A proxy on loopback that closes TCP connections during tool calls."""

import re
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import httpx

_IDEMPOTENCY_KEY_PATTERN = re.compile(rb"idempotency-key: (\S+)", re.IGNORECASE)


class _RelayHandler(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, disconnect_point = self.server, None
        with socket.create_connection(proxy.target) as upstream, suppress(OSError):
            while True:
                source = select.select([self.request, upstream], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if source is self.request and (key := _IDEMPOTENCY_KEY_PATTERN.search(data)):
                    proxy.keys.append(key[1].decode())
                    disconnect_point = proxy.disconnect_points.pop(0) if proxy.disconnect_points else None
                if disconnect_point == ("request" if source is self.request else "reply"):
                    return
                (upstream if source is self.request else self.request).sendall(data)


class _Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target, disconnect_points):
        super().__init__(("127.0.0.1", 0), _RelayHandler)
        self.target = target.host, target.port
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.disconnect_points = list(disconnect_points)
        self.keys = []
        """The idempotency key of each tool call that was sent."""


@contextmanager
def start_disconnecting_proxy(url, disconnect_points):
    """Proxy `url`. Tool call N is disconnected at `disconnect_points[N]`: "request" or "reply"."""
    with _Proxy(httpx.URL(url), disconnect_points) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
