"""Classification of the exceptions that HTTP and model clients raise inside a custom agent."""

import traceback
from collections.abc import Iterator

from taugrid.models.provider import (
    ContextOverflowError,
    ModelOutageError,
    RequestRejectedError,
    build_provider_error,
)
from taugrid.util.errors import Outage
from taugrid.util.http import parse_retry_after
from taugrid_domains.kit.inputs import format_error_line

# Matched by name, so that no client library has to be installed or imported.
_CONNECTION_ERRORS = frozenset(
    {
        *("ConnectionError", "gaierror", "URLError"),  # The standard library and requests.
        *(
            "APIConnectionError",
            "Timeout",
            "ChunkedEncodingError",
        ),  # openai, anthropic, litellm and requests.
        *("NetworkError", "TimeoutException", "RemoteProtocolError", "ProxyError"),  # httpx.
        *("ClientConnectionError", "ClientPayloadError"),  # aiohttp.
    }
)
_ACCOUNT_STATUSES = (401, 402, 403, 429)
_MAX_CHAIN_LENGTH = 20


class ClientOutageError(ModelOutageError):
    """An outage that a custom agent's own client reported."""


def _iterate_causes(error: BaseException) -> Iterator[BaseException]:
    """Yield `error` and the exceptions behind it, since frameworks wrap their client's exceptions."""
    pending = [error]
    for _ in range(_MAX_CHAIN_LENGTH):
        if not pending:
            return
        yield (current := pending.pop(0))
        if isinstance(current, BaseExceptionGroup):
            pending += current.exceptions
        elif cause := current.__cause__ or current.__context__:
            pending.append(cause)


def _get_http_status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    candidates = (
        getattr(error, "status_code", None),
        getattr(response, "status_code", None),
        getattr(error, "status", None),
    )
    return next((status for status in candidates if isinstance(status, int) and 400 <= status < 600), None)


def _is_connection_error(error: BaseException) -> bool:
    if type(error) is TimeoutError:  # aiohttp has no class of its own for a request's total timeout.
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        return bool(frames) and frames[-1].f_globals.get("__package__") == "aiohttp"
    return any(base.__name__ in _CONNECTION_ERRORS for base in type(error).__mro__)


def classify_client_error(error: BaseException) -> Outage | ContextOverflowError | None:
    """Return the outage or overflow behind `error`, or None if it is the agent's own failure."""
    for cause in _iterate_causes(error):
        message = format_error_line(cause)
        if (status := _get_http_status(cause)) is not None:
            headers = getattr(getattr(cause, "response", cause), "headers", None) or {}
            classified = build_provider_error(status, message, parse_retry_after(headers))
            if isinstance(classified, RequestRejectedError):
                return classified if status in _ACCOUNT_STATUSES else None
            if isinstance(classified, ModelOutageError):
                return ClientOutageError(
                    classified.cause, str(classified), retry_after=classified.retry_after
                )
            return classified if isinstance(classified, ContextOverflowError) else None
        if _is_connection_error(cause):
            return ClientOutageError("connection", message)
    return None
