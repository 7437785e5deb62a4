"""Running a service with uvicorn."""

import signal
import socket
import sys
from collections.abc import Callable
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from taugrid.cli.output import print_json

MAX_HEAD_BYTES = 64 << 10
"""The limit on a request's URL and headers together."""


class HeaderLimitProtocol(HttpToolsProtocol):
    """Enforces `MAX_HEAD_BYTES`. uvicorn alone would buffer an endless header before any token is checked."""

    _remaining_bytes = MAX_HEAD_BYTES

    def data_received(self, data: bytes | memoryview) -> None:
        while data and not self.transport.is_closing():
            chunk, data = data[: self._remaining_bytes], data[self._remaining_bytes :]
            self._remaining_bytes -= len(chunk)
            super().data_received(chunk)
            if not self._remaining_bytes and not self.transport.is_closing():
                self.send_400_response(f"The URL and headers are longer than {MAX_HEAD_BYTES >> 10} KiB.")

    def on_headers_complete(self) -> None:
        self._remaining_bytes = MAX_HEAD_BYTES
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._remaining_bytes = MAX_HEAD_BYTES
        super().on_body(body)


def run_server(
    app: ASGIApp,
    listener: socket.socket,
    *,
    protocol: type[HeaderLimitProtocol] = HeaderLimitProtocol,
    on_ready: Callable[[], None],
    on_shutdown: Callable[[], None],
    **uvicorn_options: Any,
) -> None:
    """Serve `app` until SIGTERM or SIGINT.

    Args:
        app: The application to serve.
        listener: A socket that is already listening.
        protocol: The HTTP protocol class.
        on_ready: Called just before serving, once SIGTERM is handled.
        on_shutdown: Called in the event loop before uvicorn waits for open requests, to end long ones.
        **uvicorn_options: Additional arguments for `uvicorn.Config`.
    """

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            on_shutdown()
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app,
        http=protocol,
        ws="none",
        log_level="warning",
        access_log=False,  # A tool server's URLs contain credentials.
        server_header=False,
        **uvicorn_options,
    )
    server = Server(config)
    # uvicorn raises the signal again after stopping, which by default would exit before the database closes.
    signal.signal(signal.SIGTERM, server.handle_exit)
    on_ready()
    server.run([listener])


def print_server_address(listener: socket.socket, generated_token: str | None, *, as_json: bool) -> None:
    """Print the service's URL, and its token if the service generated one."""
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    if as_json:
        print_json({"url": url, "token": generated_token})
    else:
        print(f"Serving at {url}")
        if generated_token:
            print(f"Control token: {generated_token}  (set TAUGRID_TOKEN to use a fixed token)")
    sys.stdout.flush()
