"""The tool server's client: opening episodes, and calling their tools over HTTP or MCP."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from typing import Any, Literal, NamedTuple

import orjson
from pydantic import TypeAdapter
from yarl import URL

from taugrid.schema.episode import LedgerEntry
from taugrid.schema.messages import Result, ToolCall, format_invalid_arguments_error
from taugrid.util.errors import Outage, ServerUnreachableError
from taugrid.util.http import JSON_HEADERS, HttpClient, HttpResponse, parse_url, strip_credentials
from taugrid.util.retry import RetryPolicy
from taugrid_domains.kit.dataset import render_template
from taugrid_domains.kit.inputs import BadInput, Json
from taugrid_domains.kit.runtime.environment import Measurement, StateComparison
from taugrid_domains.kit.toolkit import Side

TransportName = Literal["http", "mcp"]

_MCP_VERSION = "2026-07-28"
_MCP_META = {
    "io.modelcontextprotocol/protocolVersion": _MCP_VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
}
_MCP_HEADERS = JSON_HEADERS | {
    "Accept": "application/json, text/event-stream",
    "MCP-Protocol-Version": _MCP_VERSION,
    "Mcp-Method": "tools/call",
}

_TIMEOUT_SECONDS, _CLOSE_TIMEOUT_SECONDS = 120.0, 5.0
_VALID_TOOL_NAME = re.compile(r"[\w-]{1,128}", re.ASCII)
_MAX_ARGUMENT_BYTES = 500_000


class ToolRequest(NamedTuple):
    url: str
    headers: dict[str, str]
    body: bytes


class Transport(NamedTuple):
    """How a tool call is encoded, and how its response is decoded."""

    build_request: Callable[[Json, str, Json], ToolRequest]
    """Takes a side's URLs, the tool's name and the arguments."""
    parse_response: Callable[[Json], tuple[str, bool]]
    """Returns the result's content and error flag."""


def _build_http_request(urls: Json, tool: str, arguments: Json) -> ToolRequest:
    return ToolRequest(f"{urls['url']}/tools/{tool}", JSON_HEADERS, orjson.dumps(arguments))


def _build_mcp_request(urls: Json, tool: str, arguments: Json) -> ToolRequest:
    # This revision has no handshake, so a call is one POST. The SDK's client would cost a connection for each
    # episode, and hides the status and the dropped connections that trigger a ledger lookup.
    params = {"name": tool, "arguments": arguments, "_meta": _MCP_META}
    body = orjson.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    return ToolRequest(urls["mcp_url"], _MCP_HEADERS | {"Mcp-Name": tool}, body)


TRANSPORTS: dict[TransportName, Transport] = {
    "http": Transport(_build_http_request, lambda body: (body["content"], body["error"])),
    "mcp": Transport(
        _build_mcp_request, lambda body: (body["result"]["content"][0]["text"], body["result"]["isError"])
    ),
}


@dataclass(frozen=True, slots=True)
class EpisodeOutcome(Measurement):
    """The parts of an episode's outcome that a run keeps."""

    idle: StateComparison
    calls: list[LedgerEntry]


@cache
def _get_outcome_adapter() -> TypeAdapter[EpisodeOutcome]:
    return TypeAdapter(EpisodeOutcome)


def _get_error_detail(response: HttpResponse) -> str:
    with suppress(ValueError, LookupError, TypeError):
        return str(orjson.loads(response.content)["detail"])
    return f"HTTP {response.status}"


class ToolServerClient:
    """A client for the control routes of the tool server at `address`, authenticated by `token`."""

    def __init__(self, address: str, token: str, http: HttpClient, retry: RetryPolicy) -> None:
        self.address = strip_credentials(parse_url(address, "--server")).rstrip("/")
        self.http = http
        self.retry = retry
        self._headers = JSON_HEADERS | {"Authorization": f"Bearer {token}"}

    async def send_control_request(
        self, method: str, path: str, body: Json | None = None, timeout_seconds: float = _TIMEOUT_SECONDS
    ) -> bytes:
        """Send one request to a control route, without retries, and return the response body.

        Raises:
            BadInput: The server rejected the token or `body`.
            Outage: Any other failure. It is permanent for a 4xx status.
        """
        content = b"" if body is None else orjson.dumps(body)
        url = URL(self.address + path)
        response = await self.http.send_request(
            method, url, headers=self._headers, content=content, timeout_seconds=timeout_seconds
        )
        if response.ok:
            return response.content
        if response.status == HTTPStatus.UNAUTHORIZED:
            raise BadInput(
                f"the tool server at {self.address} rejected the token. Set TAUGRID_TOKEN to its token."
            )
        if response.status == HTTPStatus.UNPROCESSABLE_ENTITY:
            raise BadInput(_get_error_detail(response))
        raise Outage(_get_error_detail(response), permanent=400 <= response.status < 500)

    async def get_info(self) -> Json:
        """Return the server's dataset fingerprints, revisions and default faults.

        Raises:
            ServerUnreachableError: No tool server responds at the address.
        """
        try:
            info: Json = orjson.loads(
                await RetryPolicy(2, self.retry.delay)(lambda: self.send_control_request("GET", "/info"))
            )
            revisions = dict(info.get("revisions", {}))
            return {"datasets": dict(info["datasets"]), "revisions": revisions, "faults": info["faults"]}
        except (Outage, ValueError, LookupError, TypeError) as error:
            raise ServerUnreachableError(
                f"no tool server answers at {self.address}: {error}. "
                "Start one with `taugrid serve`, or leave out --server."
            ) from None


class RemoteEpisode:
    """An episode on a tool server. Create one with `open`."""

    def __init__(
        self,
        server: ToolServerClient,
        episode_info: Json,
        transport: Transport,
        unknown_tool_template: str,
        retry: RetryPolicy,
    ) -> None:
        self._server = server
        self._retry = retry
        self._episode_info = episode_info
        self._path = f"/episodes/{episode_info['id']}"
        self._transport = transport
        self._unknown_tool_template = unknown_tool_template
        self._call_count = 0

    @classmethod
    async def open(
        cls,
        server: ToolServerClient,
        request: Json,
        transport: Transport,
        unknown_tool_template: str,
        retry: RetryPolicy,
    ) -> "RemoteEpisode":
        """Open an episode.

        Args:
            server: The tool server.
            request: The body of `POST /episodes`.
            transport: The encoding of tool calls.
            unknown_tool_template: The domain's error message for an unknown tool, with a `name` field.
            retry: The retry policy for this episode's requests.
        """
        episode_info = await retry(lambda: server.send_control_request("POST", "/episodes", request))
        return cls(server, orjson.loads(episode_info), transport, unknown_tool_template, retry)

    async def call_tool(self, side: Side, call: ToolCall) -> Result:
        """Execute `call` at most once, retrying outages. An injected fault is returned as an error result.

        Raises:
            Outage: The tool server failed permanently, or the retries are exhausted.
        """
        if call.arguments is None:
            return Result(format_invalid_arguments_error(call.text or ""), error=True)
        if not _VALID_TOOL_NAME.fullmatch(call.name):
            return Result(render_template(self._unknown_tool_template, name=call.name), error=True)
        request = self._transport.build_request(self._episode_info[side], call.name, call.arguments)
        if len(request.body) > _MAX_ARGUMENT_BYTES:
            return Result(f"Error: the arguments are longer than {_MAX_ARGUMENT_BYTES:,} bytes.", error=True)
        self._call_count += 1
        key = str(self._call_count)
        headers = request.headers | {"Idempotency-Key": key}
        was_sent = False

        # A fault and an outage look alike to a client, but the ledger records only faults and executed calls.
        async def attempt_call() -> Result:
            nonlocal was_sent
            if was_sent and (recorded_result := await self._find_in_ledger(key)):
                return recorded_result
            was_sent = True
            try:
                return await self._send_call(URL(request.url), headers, request.body, key)
            except Outage:
                if recorded_result := await self._find_in_ledger(key):
                    return recorded_result
                raise

        return await self._retry(attempt_call)

    async def _send_call(self, url: URL, headers: dict[str, str], body: bytes, key: str) -> Result:
        response = await self._server.http.send_request(
            "POST", url, headers=headers, content=body, timeout_seconds=_TIMEOUT_SECONDS
        )
        if response.ok:
            with suppress(ValueError, LookupError, TypeError):
                return Result(*self._transport.parse_response(orjson.loads(response.content)), key=key)
        raise Outage(_get_error_detail(response), permanent=response.status == HTTPStatus.NOT_FOUND)

    async def _find_in_ledger(self, key: str) -> Result | None:
        entries: list[Any] = orjson.loads(
            await self._server.send_control_request("GET", f"{self._path}/calls?key={key}")
        )
        for entry in entries:
            return Result(
                entry["content"],
                entry["error"],
                failure=entry["failure"],
                retry_after=entry["retry_after"],
                key=key,
            )
        return None

    async def get_outcome(self) -> EpisodeOutcome:
        """Fetch the episode's state comparisons and ledger."""
        body = await self._retry(lambda: self._server.send_control_request("GET", f"{self._path}/outcome"))
        return _get_outcome_adapter().validate_json(body)

    async def close(self) -> None:
        """Delete the episode from the server, ignoring failures."""
        # Deleting only frees space, so it must not delay a Ctrl-C.
        is_cancelled = (task := asyncio.current_task()) and task.cancelling()
        timeout_seconds = 1.0 if is_cancelled else _CLOSE_TIMEOUT_SECONDS
        with suppress(Outage, BadInput):
            await self._server.send_control_request("DELETE", self._path, timeout_seconds=timeout_seconds)
