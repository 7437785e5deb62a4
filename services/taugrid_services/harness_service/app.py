"""The harness service's FastAPI application."""

import logging
from collections.abc import Sequence

import sqlalchemy as sa
from fastapi import FastAPI, Request, Response

from taugrid.util import sql
from taugrid.util.errors import Outage
from taugrid.util.redaction import redact_secrets
from taugrid_services.common.app import create_base_app, create_json_response, describe_error_responses
from taugrid_services.harness_service.pages import create_view_routes
from taugrid_services.harness_service.routes import create_run_routes
from taugrid_services.harness_service.supervisor import Supervisor

MAX_BODY_BYTES = 32 << 20

log = logging.getLogger(__name__)


async def _handle_store_error(_: Request, error: sa.exc.DBAPIError) -> Response:
    log.error("the run store failed: %s", sql.get_error_reason(error))
    return create_json_response({"detail": "the service's run store failed. Its log says why."}, 503)


async def _handle_outage(_: Request, error: Exception) -> Response:
    return create_json_response({"detail": redact_secrets(str(error))}, 503)


def create_app(supervisor: Supervisor, token: str, *, hosts: Sequence[str] = ()) -> FastAPI:
    """Create the application. Its routes require `token`, and `hosts` are additional allowed host names."""
    app = create_base_app(
        "taugrid harness service", lambda _: supervisor.supervise_runs(), MAX_BODY_BYTES, hosts
    )
    app.add_exception_handler(Outage, _handle_outage)
    app.exception_handler(sa.exc.DBAPIError)(_handle_store_error)
    app.include_router(
        create_run_routes(supervisor, token),
        responses=describe_error_responses({503: "The run store or a tool server is unavailable."}),
    )
    app.include_router(create_view_routes(supervisor.registry, token))

    @app.get("/healthz", name="healthz")
    async def get_health() -> dict[str, str]:
        return {"status": "ok"}

    return app
