"""The MCP server that external agents call. Each URL belongs to one handler, and is its only credential."""

import asyncio
import re
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import mcp.types as mcp
import uvicorn
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from taugrid.participants.external.session import CONVERSATION_TOOLS, GUIDE, IsDisconnected, ToolResponse
from taugrid.util.mcp import build_mcp_tool, list_policy_resources, read_policy
from taugrid.util.network import create_listener
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput, Json

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_WILDCARD_ADDRESSES = ("0.0.0.0", "[::]")
_HOST = r"[\w.-]+|\[[0-9a-fA-F:.]+\]"

_HANDLER_SCOPE_KEY = "taugrid.callee"
_OVER_META_KEY = "taugrid/over"

Context = ServerRequestContext[Any]


@dataclass(frozen=True)
class ListenAddress:
    url: str
    names: tuple[str, ...]


@contextmanager
def open_listener(
    address: str | None, public_host: str | None
) -> Iterator[tuple[socket.socket, ListenAddress]]:
    """Listen on `address`, which is HOST, HOST:PORT or :PORT. Agents connect to `public_host`."""
    if (
        not (match := re.fullmatch(rf"({_HOST})?(?::(\d+))?", address or "", re.ASCII))
        or (address or "").isdigit()
    ):
        raise BadInput("--mcp-listen is not an address. Write it like 127.0.0.1:8800, or :8800.")
    if public_host is not None and not re.fullmatch(_HOST, public_host, re.ASCII):
        raise BadInput("--mcp-host is not a host's name. Give it with no port, like host.docker.internal.")
    host, port = match[1] or _LOOPBACK[0], int(match[2] or 0)
    if public_host is None and host in _WILDCARD_ADDRESSES:
        raise BadInput(f"agents cannot call {host}. Add --mcp-host with their name for this machine.")
    with create_listener(host, port, "--mcp-listen") as listener:
        port = listener.getsockname()[1]
        yield (
            listener,
            ListenAddress(f"http://{public_host or host}:{port}", (public_host or host, *_LOOPBACK)),
        )


class CallHandler(Protocol):
    async def handle_call(
        self, name: str, arguments: Json, is_disconnected: IsDisconnected
    ) -> ToolResponse: ...


class AgentEndpoint:
    """An ASGI application. It receives no task, so it cannot leak one."""

    def __init__(self, dataset: Dataset, policy: str, address: ListenAddress) -> None:
        self._address = address
        self._policy = policy
        self._handlers: dict[str, CallHandler] = {}
        functions = [schema["function"] for schema in dataset.get_schemas("agent")]
        self._tools = [
            *(build_mcp_tool(function, read_only=False) for function in CONVERSATION_TOOLS),
            *(
                build_mcp_tool(function, read_only=dataset.kinds[function["name"]] != "write")
                for function in functions
            ),
        ]
        server = Server(
            "taugrid",
            instructions=f"{GUIDE}\n\n{policy}",
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=list_policy_resources,
            on_read_resource=self._read_resource,
            get_tool_input_schema=lambda _: None,  # The tool server validates the arguments.
        )
        hosts = [f"{name}{port}" for name in address.names for port in ("", ":*")]
        security = TransportSecuritySettings(
            allowed_hosts=hosts, allowed_origins=[f"http://{host}" for host in hosts]
        )
        self.manager = StreamableHTTPSessionManager(
            server, stateless=True, json_response=True, security_settings=security
        )

    @contextmanager
    def register_handler(self, handler: CallHandler) -> Iterator[str]:
        path = f"/{secrets.token_urlsafe(24)}/mcp"
        self._handlers[path] = handler
        try:
            yield self._address.url + path
        finally:
            del self._handlers[path]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (handler := self._handlers.get(scope["path"].rstrip("/"))) is None:
            await JSONResponse({"detail": "No episode is at this URL."}, 404)(scope, receive, send)
            return
        scope[_HANDLER_SCOPE_KEY] = handler, Request(scope, receive).is_disconnected
        await self.manager.handle_request(scope, receive, send)

    async def _list_tools(self, context: Context, _: object) -> mcp.ListToolsResult:
        return mcp.ListToolsResult(tools=self._tools)

    async def _read_resource(
        self, context: Context, parameters: mcp.ReadResourceRequestParams
    ) -> mcp.ReadResourceResult:
        return read_policy(parameters, self._policy)

    async def _call_tool(self, context: Context, call: mcp.CallToolRequestParams) -> mcp.CallToolResult:
        assert context.request is not None
        handler, is_disconnected = context.request.scope[_HANDLER_SCOPE_KEY]
        response: ToolResponse = await handler.handle_call(call.name, call.arguments or {}, is_disconnected)
        # A fault is an ordinary failed result here: a bad status or a dropped connection ends a 1.x session.
        return mcp.CallToolResult(
            content=[mcp.TextContent(type="text", text=text) for text in response.texts],
            is_error=response.error,
            _meta={_OVER_META_KEY: response.over},
        )


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The run handles signals.


@asynccontextmanager
async def serve_endpoint(endpoint: AgentEndpoint, listener: socket.socket) -> AsyncIterator[None]:
    config = uvicorn.Config(
        endpoint,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=3600,  # A client whose model thinks for long must not race a closing connection.
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)

    # In a task of its own, or the SDK's task group would wrap the run's errors in an exception group.
    async def run_server() -> None:
        async with endpoint.manager.run():
            await server.serve([listener])

    task = asyncio.create_task(run_server())
    try:
        yield
    finally:
        server.should_exit = True
        await task
