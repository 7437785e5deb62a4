"""The HTTP client for models and tools. Uses aiohttp, since httpx costs 9 ms a request at 256 connections."""

import asyncio
import ssl
import time
import urllib.request
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache, cached_property
from typing import NamedTuple, Self

import aiohttp
from yarl import URL

from taugrid.util.errors import Outage, RequestTimeoutError
from taugrid_domains.kit.inputs import BadInput

JSON_HEADERS = {"Content-Type": "application/json"}
MAX_RESPONSE_BYTES = 64 << 20

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
_RESPONSES_PER_LOOP_ITERATION = 8
_CONNECT_TIMEOUT_SECONDS, _KEEPALIVE_SECONDS = 15, 30


class ConnectionFailedError(Outage):
    """A connection could not be opened, or closed before the response was complete."""


def parse_url(text: str, setting_name: str) -> URL:
    """Parse an HTTP or HTTPS URL.

    Raises:
        BadInput: `text` is invalid. The message names `setting_name` and omits `text`, which may be a secret.
    """
    with suppress(ValueError):
        url = URL(text)
        if url.scheme in ("http", "https") and url.host and url.port and text.isprintable():
            return url
    raise BadInput(f"{setting_name} is not a web address. Write it like http://localhost:8000.")


def strip_credentials(url: URL) -> str:
    """Return `url` without its user, password, query and fragment, which may hold a credential."""
    return str(url.with_user(None).with_query(None).with_fragment(None))


def join_path(url: URL, path: str) -> URL:
    """Append the percent-encoded `path` to the path of `url`, keeping the query."""
    return url.with_path(f"{url.raw_path.rstrip('/')}/{path}", encoded=True, keep_query=True)


def has_credentials(url: URL) -> bool:
    return bool(url.user or url.password)


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the delay in seconds from the Retry-After header, or None if it is missing or invalid."""
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return float(value)
    with suppress(ValueError):
        return parsedate_to_datetime(value).timestamp() - time.time()
    return None


@cache
def _get_ssl_context() -> ssl.SSLContext:
    """Trust the same authorities as litellm and downloads do: SSL_CERT_FILE's, or else certifi's."""
    import httpx

    return httpx.create_ssl_context()


class HttpResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_RESPONSE_BYTES:
        raise Outage(f"the response is larger than {MAX_RESPONSE_BYTES >> 20} MiB", permanent=True)


async def read_body(response: aiohttp.ClientResponse) -> bytes:
    """Read the whole body. Raises `Outage` if it exceeds `MAX_RESPONSE_BYTES`."""
    chunks, byte_count = [], 0
    while chunk := await response.content.readany():
        chunks.append(chunk)
        _check_size(byte_count := byte_count + len(chunk))
    return b"".join(chunks)


async def read_events(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """Yield the data of each server-sent event. llama.cpp's `error` field is wrapped as a JSON error."""
    buffer = bytearray()
    while chunk := await response.content.readany():
        buffer += chunk
        _check_size(len(buffer))
        if b"\n" in chunk:
            *lines, buffer = buffer.split(b"\n")
            for name, _, value in (bytes(line).partition(b":") for line in lines):
                if name in (b"data", b"error") and (data := value.strip()):
                    yield data if name == b"data" else b'{"error": %b}' % data


class HttpClient:
    """A connection pool with proxy support and no cookies or redirects. Use it with `async with`."""

    def __init__(self) -> None:
        self._proxies: dict[tuple[str, str | None], str | None] = {}
        self._response_semaphore = asyncio.Semaphore(_RESPONSES_PER_LOOP_ITERATION)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT_SECONDS),
        )

    def _get_proxy(self, url: URL) -> str | None:
        # Cached per host. aiohttp's trust_env would use a thread for each request.
        if (origin := (url.scheme, url.host)) not in self._proxies:
            bypasses_proxy = url.host in _LOOPBACK_HOSTS or urllib.request.proxy_bypass(url.host or "")
            self._proxies[origin] = None if bypasses_proxy else urllib.request.getproxies().get(url.scheme)
        return self._proxies[origin]

    @asynccontextmanager
    async def open_response(
        self, method: str, url: URL, *, headers: Mapping[str, str], content: bytes = b""
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send a request with no timeout, and yield the response with its body unread.

        Raises:
            ConnectionFailedError: The connection could not be opened, or closed early.
        """
        try:
            async with self._session.request(
                method,
                url,
                headers=headers,
                data=content or None,
                allow_redirects=False,
                proxy=self._get_proxy(url),
                ssl=_get_ssl_context() if url.scheme == "https" else True,
            ) as response:
                yield response
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # The error's message can quote the whole URL, which may be a credential.
            reason = getattr(error, "strerror", None) or type(error).__name__
            raise ConnectionFailedError(
                f"the connection to {url.host_port_subcomponent} failed: {reason}"
            ) from None

    async def send_request(
        self,
        method: str,
        url: URL,
        *,
        headers: Mapping[str, str],
        timeout_seconds: float,
        content: bytes = b"",
    ) -> HttpResponse:
        """Send a request and read the whole response, whatever its status.

        Raises:
            RequestTimeoutError: The response was not complete within `timeout_seconds` seconds.
            Outage: The connection failed, or the body exceeds `MAX_RESPONSE_BYTES`.
        """
        try:
            async with (
                asyncio.timeout(timeout_seconds),
                self.open_response(method, url, headers=headers, content=content) as response,
            ):
                complete_response = HttpResponse(response.status, response.headers, await read_body(response))
        except TimeoutError:
            raise RequestTimeoutError(
                f"no answer from {url.host_port_subcomponent} within {timeout_seconds:g} s"
            ) from None
        await self._throttle_responses()
        return complete_response

    async def _throttle_responses(self) -> None:
        """Limit how many responses are processed in one iteration of the event loop.

        Otherwise the loop reads every ready response before it sends a new request. Episodes then
        synchronise into bursts, and each episode waits for the whole burst, here and at the server.
        """
        async with self._response_semaphore:
            await asyncio.sleep(0)
