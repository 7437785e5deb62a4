"""Host and Origin checks, which keep a web page from using a browser to reach a private service."""

import os
import socket
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from taugrid_domains.kit.registry import list_domain_names

ALLOWED_HOSTS_VARIABLE = "TAUGRID_ALLOWED_HOSTS"


class AllowedHostsMiddleware:
    """ASGI middleware that rejects an unknown Host with 421 and an unknown Origin with 403.

    Args:
        app: The application to protect.
        allowed_hosts: Host names, or patterns such as `*.example.org`, in addition to those in
            TAUGRID_ALLOWED_HOSTS, this machine's name and the Compose service names.
    """

    def __init__(self, app: ASGIApp, allowed_hosts: Iterable[str] = ()) -> None:
        self._app = app
        entries = [*allowed_hosts, *os.environ.get(ALLOWED_HOSTS_VARIABLE, "").split(",")]
        self._patterns = {_parse_hostname(entry.strip()) for entry in entries} - {""}
        self._default_hosts = {"localhost", socket.gethostname().lower(), "harness", *list_domain_names()}
        self._get_rejection = lru_cache(maxsize=64)(self._check_headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        rejection = None
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            rejection = self._get_rejection(headers.get(b"host", b""), headers.get(b"origin"))
        await (rejection or self._app)(scope, receive, send)

    def _check_headers(self, host_header: bytes, origin_header: bytes | None) -> Response | None:
        """Return the response that rejects a request with these headers, or None to allow it."""
        host = host_header.decode("latin-1")
        hostname = _parse_hostname(host)
        # DNS rebinding needs a name, so any IP address is allowed.
        if not (
            hostname in self._default_hosts
            or _is_ip_address(hostname)
            or _matches_any(hostname, self._patterns)
        ):
            return _create_rejection(421, f'The Host "{hostname}" is not allowed.')
        if origin_header is None:
            return None
        origin = origin_header.decode("latin-1")
        origin_hostname = _parse_hostname(origin)
        if (
            origin.partition("://")[2] == host
            or is_loopback(origin_hostname)
            or _matches_any(origin_hostname, self._patterns - {"*"})
        ):
            return None
        return _create_rejection(403, f'The Origin "{origin_hostname}" is not allowed.')


def is_loopback(hostname: str) -> bool:
    return hostname == "localhost" or (_is_ip_address(hostname) and ip_address(hostname).is_loopback)


def _parse_hostname(address: str) -> str:
    """Return the host name in an Origin or Host header, or "" if the header is malformed."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
    except ValueError:
        return ""
    return "" if "@" in parts.netloc else (parts.hostname or "").removesuffix(".")


def _is_ip_address(hostname: str) -> bool:
    try:
        ip_address(hostname)
    except ValueError:
        return False
    return True


def _matches_any(hostname: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(hostname, pattern) for pattern in patterns)


def _create_rejection(status: int, reason: str) -> Response:
    return JSONResponse(
        {"detail": f"{reason} To allow it, add it to the server's {ALLOWED_HOSTS_VARIABLE}."}, status
    )
