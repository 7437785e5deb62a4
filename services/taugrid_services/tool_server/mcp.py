"""A side's tools over MCP's streamable HTTP, through the official SDK."""

import json
from typing import Any

import mcp.types as mcp
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Message, Receive, Scope, Send

from taugrid.util.mcp import build_mcp_tool
from taugrid_domains.kit.runtime.environment import TaskEnvironment
from taugrid_domains.kit.toolkit import Side
from taugrid_services.tool_server.manager import EpisodeManager
from taugrid_services.tool_server.responses import create_call_response

# In JSON-RPC's range for errors that a server defines.
_TOOL_FAILED_CODE = -32010
# Keys in the ASGI scope.
_CALLER_KEY, _FAILURE_KEY = "taugrid.caller", "taugrid.failure"


def create_session_manager(name: str, **server_options: Any) -> StreamableHTTPSessionManager:
    """Create a stateless MCP server that answers in JSON. `server_options` go to the SDK's `Server`."""
    # Without `get_tool_input_schema`, the SDK lists the tools on every call.
    server = Server(name, get_tool_input_schema=lambda _: None, **server_options)
    return StreamableHTTPSessionManager(server, stateless=True, json_response=True)


def get_request_scope(context: ServerRequestContext[Any]) -> Scope:
    assert context.request is not None  # Every HTTP transport sets it.
    scope: Scope = context.request.scope
    return scope


def list_mcp_tools(environment: TaskEnvironment, side: Side) -> list[mcp.Tool]:
    return [
        build_mcp_tool(function, read_only=environment.tools[side][function["name"]].kind != "write")
        for function in (schema["function"] for schema in environment.schemas[side])
    ]


def build_tool_result(content: str, *, error: bool) -> mcp.CallToolResult:
    return mcp.CallToolResult(content=[mcp.TextContent(type="text", text=content)], is_error=error)


class McpEndpoint:
    """The ASGI endpoint of a side's MCP URL. The URL identifies the episode, so any replica can answer."""

    def __init__(self, episodes: EpisodeManager) -> None:
        self._episodes = episodes
        self.session_manager = create_session_manager(
            "taugrid", on_list_tools=self._list_tools, on_call_tool=self._call_tool
        )

    async def _list_tools(self, context: ServerRequestContext[Any], _: object) -> mcp.ListToolsResult:
        episode, side = get_request_scope(context)[_CALLER_KEY]
        return mcp.ListToolsResult(tools=list_mcp_tools(episode.environment, side))

    async def _call_tool(
        self, context: ServerRequestContext[Any], call: mcp.CallToolRequestParams
    ) -> mcp.CallToolResult:
        scope = get_request_scope(context)
        episode, side = scope[_CALLER_KEY]
        idempotency_key = dict(scope["headers"]).get(b"idempotency-key", b"").decode("latin-1") or None
        body = json.dumps(call.arguments or {}).encode()
        try:
            entry = await self._episodes.call_tool(episode, side, call.name, body, idempotency_key)
        except Exception as error:
            # The SDK would respond with 200, so `__call__` raises it for the app's exception handlers.
            scope[_FAILURE_KEY] = error
            return mcp.CallToolResult(content=[], is_error=True)
        if entry.failure:
            rpc_error = {"code": _TOOL_FAILED_CODE, "message": entry.content}
            scope[_FAILURE_KEY] = create_call_response(
                entry, {"jsonrpc": "2.0", "id": context.request_id, "error": rpc_error}
            )
        return build_tool_result(entry.content or "", error=entry.error)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[_CALLER_KEY] = await self._episodes.get_by_key(scope["path_params"]["key"])

        async def send_unless_failed(message: Message) -> None:
            if _FAILURE_KEY not in scope:
                await send(message)

        # The SDK responds to every call with 200. A fault needs its own status, or no response at all.
        await self.session_manager.handle_request(scope, receive, send_unless_failed)
        if isinstance(failure := scope.get(_FAILURE_KEY), Exception):
            raise failure
        if failure:
            await failure(scope, receive, send)
