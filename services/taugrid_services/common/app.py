"""The FastAPI set-up of both services: request limits, error responses and bearer-token routers."""

import secrets
from collections.abc import Callable, Coroutine, Sequence
from enum import Enum
from importlib import metadata
from typing import Any

import orjson
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field
from starlette.datastructures import MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import Lifespan

from taugrid.util.redaction import redact_secrets
from taugrid_domains.kit.inputs import BadInput, Json
from taugrid_services.common.hosts import AllowedHostsMiddleware

_MAX_DETAIL_LENGTH = 4000

_BEARER = HTTPBearer(auto_error=False)


class NotFoundError(Exception):
    """The requested resource does not exist. The message becomes the `detail` of a 404 response."""


class Problem(BaseModel):
    detail: str = Field(description="The cause of the error and how to fix it.")


def describe_error_responses(descriptions: dict[int, str]) -> dict[int | str, Json]:
    """Return OpenAPI `responses` with a `Problem` body, from a description of each status."""
    # A `model` entry would inherit the route's media type, which may be an event stream.
    schema = Problem.model_json_schema()
    return {
        status: {"description": description, "content": {"application/json": {"schema": schema}}}
        for status, description in descriptions.items()
    }


_COMMON_ERROR_RESPONSES = describe_error_responses(
    {403: "The Origin is not allowed.", 421: "The Host is not allowed."}
) | {
    400: {
        "description": "The request is not valid HTTP, or its headers are too long.",
        "content": {"text/plain": {}},
    },
    413: {"description": "The body is too large.", "content": {"text/plain": {}, "application/json": {}}},
}


def create_json_response(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(orjson.dumps(body), status, headers, "application/json")


def _format_validation_error(error: Json) -> str:
    if error["type"] == "json_invalid":
        return f"the body is not JSON: {error['ctx']['error']}"
    return f"{'.'.join(map(str, error['loc']))}: {error['msg']}"


async def _handle_client_error(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = BadInput("; ".join(map(_format_validation_error, error.errors())))
    detail = redact_secrets(str(error)).encode(errors="replace").decode()
    if len(detail) > _MAX_DETAIL_LENGTH:  # The middle may quote the request, and the end has the fix.
        detail = f"{detail[: _MAX_DETAIL_LENGTH // 2]}…{detail[-_MAX_DETAIL_LENGTH // 2 :]}"
    return create_json_response({"detail": detail}, 404 if isinstance(error, NotFoundError) else 422)


def create_base_app(
    title: str, lifespan: Lifespan[FastAPI], max_body_bytes: int, hosts: Sequence[str]
) -> FastAPI:
    """Create an app with the shared middleware and error handlers, and no routes.

    Args:
        title: The title of the OpenAPI document.
        lifespan: The app's start-up and shutdown context.
        max_body_bytes: A larger request body is rejected with 413.
        hosts: Additional host names to allow. See `AllowedHostsMiddleware`.
    """
    app = FastAPI(
        title=title, version=metadata.version("taugrid"), lifespan=lifespan, responses=_COMMON_ERROR_RESPONSES
    )
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=max_body_bytes)
    app.add_middleware(AllowedHostsMiddleware, allowed_hosts=hosts)
    for error_type in (NotFoundError, BadInput, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(error_type, _handle_client_error)
    return app


class _JsonRequest(Request):
    async def json(self) -> Any:
        # Unlike the standard library, orjson rejects what cannot be stored: NaN and invalid Unicode.
        return orjson.loads(await self.body())


def create_authenticated_router(token: str, *, tags: list[str | Enum]) -> APIRouter:
    """Create a router whose routes require `token` as a bearer token and parse every body as JSON."""

    class AuthenticatedRoute(APIRoute):
        """A dependency would check the token too late: FastAPI reads and validates the body first."""

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle_request = super().get_route_handler()

            async def authenticate_and_handle(request: Request) -> Response:
                bearer = await _BEARER(request)
                if bearer is None or not secrets.compare_digest(bearer.credentials.encode(), token.encode()):
                    detail = "Send the server's control token as 'Authorization: Bearer TOKEN'."
                    raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
                # `curl -d` labels JSON as a form.
                MutableHeaders(scope=request.scope)["Content-Type"] = "application/json"
                return await handle_request(_JsonRequest(request.scope, request.receive))

            return authenticate_and_handle

    responses = describe_error_responses(
        {401: "The token is missing or wrong.", 422: "The request is invalid."}
    )
    # The dependency only documents the token in OpenAPI.
    return APIRouter(
        tags=tags, route_class=AuthenticatedRoute, dependencies=[Depends(_BEARER)], responses=responses
    )
