"""The provider for OpenAI-compatible servers, which sends HTTP requests directly, without litellm."""

import os
import re
from collections.abc import AsyncGenerator, Mapping
from functools import partial
from http import HTTPStatus

import orjson

from taugrid.models.error_bodies import check_body, parse_body, read_error
from taugrid.util.errors import Outage
from taugrid.util.http import (
    JSON_HEADERS,
    HttpClient,
    has_credentials,
    join_path,
    parse_url,
    read_body,
    read_events,
    strip_credentials,
)
from taugrid.util.redaction import redact_secrets
from taugrid_domains.kit.inputs import BadInput, Json

# The variables that litellm reads for the same prefixes.
_BASE_VARIABLES = {"hosted_vllm": ("HOSTED_VLLM_API_BASE",), "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE")}
_LITELLM_NAME = re.compile(r"\w+/responses/.+|openai/(gpt-([5-9]|\d\d)|o\d|codex-)(?![\w.-]*turbo)[\w.-]*")
_END_OF_STREAM = b"[DONE]"


def needs_litellm(name: str) -> bool:
    """Return whether the model needs litellm's Responses API bridge or parameter filter, at any address."""
    return bool(_LITELLM_NAME.fullmatch(name))


def get_direct_base_url(name: str, connection: Json) -> str | None:
    """Return the base URL of the model's OpenAI-compatible server, or None if none is configured.

    Raises:
        BadInput: A `hosted_vllm` model has no address.
    """
    prefix = name.partition("/")[0]
    if prefix not in _BASE_VARIABLES:
        return None
    candidates = (
        connection.get("api_base"),
        connection.get("base_url"),
        *map(os.environ.get, _BASE_VARIABLES[prefix]),
    )
    base_url = next(filter(None, candidates), None)
    if base_url is None and prefix == "hosted_vllm":
        raise BadInput(
            f'{name} needs its server\'s address. Put "api_base": "http://localhost:8000/v1" in its '
            "arguments, or set HOSTED_VLLM_API_BASE."
        )
    return base_url and str(base_url)


class OpenAICompatibleProvider:
    """A `NetworkProvider` for a server's /chat/completions route."""

    def __init__(self, name: str, api_base: str, connection: Json, http: HttpClient) -> None:
        prefix, _, self._served_name = name.partition("/")
        base_url = parse_url(api_base, f"the api_base of {name}")
        self._url = join_path(base_url, "chat/completions")
        self.address: str | None = strip_credentials(base_url)
        self._http = http
        self._connection = connection
        self._headers = dict(JSON_HEADERS)
        api_key = connection.get("api_key") or os.environ.get(f"{prefix.upper()}_API_KEY")
        if api_key and not has_credentials(base_url):
            self._headers["Authorization"] = f"Bearer {str(api_key).strip()}"
        self._headers |= {**connection.get("headers", {}), **connection.get("extra_headers", {})}
        if not all(
            isinstance(value, str) and value.isascii() and value.isprintable()
            for value in self._headers.values()
        ):
            raise BadInput(f"the API key and headers of {name} must be plain ASCII text. Copy them again.")

    async def create_completion(self, request: Json, timeout_seconds: float) -> tuple[Json, float | None]:
        response = await self._http.send_request(
            "POST",
            self._url,
            headers=self._headers,
            content=self._encode_request(request),
            timeout_seconds=timeout_seconds,
        )
        return self._decode_response(request, response.status, response.headers, response.content), None

    async def stream_completion(self, request: Json, timeout_seconds: float) -> AsyncGenerator[Json, None]:
        async with self._http.open_response(
            "POST", self._url, headers=self._headers, content=self._encode_request(request)
        ) as response:
            if response.status != HTTPStatus.OK or response.content_type == "application/json":
                yield self._decode_response(
                    request, response.status, response.headers, await read_body(response)
                )
                return
            has_chunks = False
            async for data in read_events(response):
                if data == _END_OF_STREAM:
                    if has_chunks:  # Some servers send no finish_reason. An earlier one takes precedence.
                        yield {"choices": [{"finish_reason": "stop"}]}
                    return
                has_chunks = True
                yield self._decode_response(request, response.status, response.headers, data)

    def get_cost(self, usage: Json) -> float | None:
        return None

    def _encode_request(self, request: Json) -> bytes:
        body = {"model": self._served_name, **request}
        body |= body.pop("extra_body", {})
        return orjson.dumps(body)

    def _decode_response(
        self, request: Json, status: int, headers: Mapping[str, str], content: bytes
    ) -> Json:
        redact = partial(redact_secrets, arguments=self._connection | request)
        body = parse_body(content)
        if status != HTTPStatus.OK:
            raise read_error(status, body, headers, redact)
        if not isinstance(body, dict):
            raise Outage(
                "the reply is not JSON" if isinstance(body, str) else "the reply is not a JSON object"
            )
        check_body(body, redact)
        return body
