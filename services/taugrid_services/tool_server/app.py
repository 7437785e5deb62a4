"""The tool server's FastAPI application."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import sqlalchemy as sa
from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from taugrid.util import sql
from taugrid_services.common.app import NotFoundError, create_base_app, create_json_response
from taugrid_services.tool_server.manager import (
    FULL_RECOUNT_INTERVAL_SECONDS,
    CapacityExceededError,
    EpisodeManager,
)
from taugrid_services.tool_server.routes import SIDE_RESPONSES, create_control_routes, create_side_routes

MAX_BODY_BYTES = 1 << 20
_MAX_EXPIRY_INTERVAL_SECONDS = 60

log = logging.getLogger(__name__)


def log_database_error(reason: str) -> None:
    log.error("the database failed: %s", reason)


def create_app(
    manager: EpisodeManager,
    token: str,
    *,
    mcp: bool = True,
    sandbox: bool = False,
    expire_after: float = 0,
    hosts: Sequence[str] = (),
    on_database_error: Callable[[str], None] = log_database_error,
) -> FastAPI:
    """Create the tool server's application.

    Args:
        manager: Holds the episodes.
        token: The bearer token of the control routes.
        mcp: Whether to serve each side's tools over MCP as well as HTTP.
        sandbox: Whether to serve the unscored sandbox at /mcp. Requires `mcp`.
        expire_after: Delete an episode after this many idle seconds. 0 disables expiry.
        hosts: Additional host names to allow.
        on_database_error: Called with the driver's message when a request fails in the database.
    """
    mcp_endpoints: dict[str, Any] = {}
    if mcp:  # The SDK is slow to import.
        from taugrid_services.tool_server.mcp import McpEndpoint
        from taugrid_services.tool_server.sandbox import Sandbox

        mcp_endpoints["/sides/{key}/mcp"] = McpEndpoint(manager)
        if sandbox:
            mcp_endpoints["/mcp"] = Sandbox(manager.datasets)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for endpoint in mcp_endpoints.values():
                await stack.enter_async_context(endpoint.session_manager.run())
            if expire_after:
                stack.callback(asyncio.create_task(_expire_periodically(manager, expire_after)).cancel)
            yield

    app = create_base_app("taugrid tool server", lifespan, MAX_BODY_BYTES, hosts)
    app.add_exception_handler(CapacityExceededError, _handle_capacity_exceeded)
    app.include_router(create_side_routes(manager), responses=SIDE_RESPONSES)
    for path, endpoint in mcp_endpoints.items():
        app.add_route(path, endpoint)
    if "/mcp" not in mcp_endpoints:
        app.add_route("/mcp", _reject_sandbox_request, ["GET", "POST"])
    app.include_router(create_control_routes(manager, token))

    @app.exception_handler(sa.exc.DBAPIError)
    async def handle_database_error(_: Request, error: sa.exc.DBAPIError) -> Response:
        on_database_error(sql.get_error_reason(error))
        return create_json_response({"detail": "The tool server's database failed. Its log says why."}, 500)

    @app.get("/healthz", name="healthz")
    async def get_health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics", name="metrics", response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        return Response(generate_latest(manager.telemetry.registry), media_type=CONTENT_TYPE_LATEST)

    return app


async def _handle_capacity_exceeded(_: Request, error: Exception) -> Response:
    headers = {"Retry-After": str(FULL_RECOUNT_INTERVAL_SECONDS)}
    return create_json_response({"detail": str(error)}, 503, headers)


async def _reject_sandbox_request(_: Request) -> Response:
    raise NotFoundError(
        "The sandbox is off. Use an episode's mcp_url, or start the server with --sandbox on."
    )


async def _expire_periodically(manager: EpisodeManager, idle_seconds: float) -> None:
    while True:
        await asyncio.sleep(min(idle_seconds, _MAX_EXPIRY_INTERVAL_SECONDS))
        try:
            await manager.expire_episodes(time.time() - idle_seconds)
        except sa.exc.DBAPIError as error:
            log.warning("cannot expire episodes now: %s", sql.get_error_reason(error))
