"""HTTP responses to tool calls, including injected failures."""

import math
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from taugrid.schema.episode import LedgerEntry
from taugrid_services.common.app import create_json_response
from taugrid_services.common.server import HeaderLimitProtocol

_STATUS_BY_FAILURE = {None: 200, "unavailable": 503, "rate_limit": 429, "timeout": 504}
_ABORT_KEY = "taugrid.abort"


class DroppableProtocol(HeaderLimitProtocol):
    """Lets an application drop its connection, which ASGI has no message for."""

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope["state"][_ABORT_KEY] = self.transport.abort


class DroppedResponse(Response):
    """Aborts the connection instead of responding. Requires `DroppableProtocol`."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"][_ABORT_KEY]()
        while (await receive())["type"] != "http.disconnect":
            pass


def create_call_response(entry: LedgerEntry, body: Any) -> Response:
    """Return `body` as JSON with the status and headers of `entry.failure`, or drop the connection."""
    if entry.failure == "disconnect":
        return DroppedResponse()
    headers = None
    if entry.retry_after is not None:
        # Retry-After takes whole seconds only.
        headers = {
            "Retry-After": str(math.ceil(entry.retry_after)),
            "Retry-After-Ms": f"{entry.retry_after * 1000:.0f}",
        }
    return create_json_response(body, _STATUS_BY_FAILURE[entry.failure], headers)
