"""Exposes a namespace's Services on loopback ports, in place of cluster DNS and kube-proxy."""

import asyncio
import re
import socket
from contextlib import suppress
from itertools import count

# A Service name has no dot, and a database URL omits its port.
SERVICE_ADDRESS = re.compile(r"(?<=://)([a-z][a-z0-9-]*):(\d+)(?![\w@])|(?<=@)([a-z][a-z0-9-]*)(?=/)")
POSTGRES_PORT = 5432


async def copy_stream(reader, writer):
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    writer.close()


class ServiceProxy:
    """A round-robin TCP proxy for each Service.

    Args:
        list_endpoints: An async function from a Service name and port to the local ports of its ready pods.
        create_task: Schedules a coroutine for the lifetime of the proxy.
    """

    def __init__(self, list_endpoints, create_task):
        self._list_endpoints = list_endpoints
        self._create_task = create_task
        self._local_ports = {}
        self._connection_counter = count()

    def rewrite_addresses(self, text):
        """Replace each Service address in `text` with its proxy's. The Service need not exist yet."""

        def replace_address(match):
            return f"127.0.0.1:{self._get_local_port(match[1] or match[3], int(match[2] or POSTGRES_PORT))}"

        return SERVICE_ADDRESS.sub(replace_address, text)

    def _get_local_port(self, service, port):
        if (service, port) not in self._local_ports:
            listener = socket.create_server(("127.0.0.1", 0))
            self._local_ports[service, port] = listener.getsockname()[1]
            self._create_task(self._serve_forever(listener, service, port))
        return self._local_ports[service, port]

    async def _serve_forever(self, listener, service, port):
        async def handle_connection(reader, writer):
            with suppress(OSError, asyncio.CancelledError):
                if pod_ports := await self._list_endpoints(service, port):
                    pod_port = pod_ports[next(self._connection_counter) % len(pod_ports)]
                    pod_reader, pod_writer = await asyncio.open_connection("127.0.0.1", pod_port)
                    await asyncio.gather(copy_stream(reader, pod_writer), copy_stream(pod_reader, writer))
            writer.close()

        server = await asyncio.start_server(handle_connection, sock=listener)
        try:
            await asyncio.Future()
        finally:
            server.close()
