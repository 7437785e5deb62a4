"""Listening sockets and the open-file limit, for processes that hold thousands of connections."""

import resource
import socket
import sys
from contextlib import suppress

from taugrid_domains.kit.inputs import BadInput

BACKLOG = 4096
_TARGET_OPEN_FILE_LIMIT = 65_536


def raise_open_file_limit() -> int:
    """Raise the limit on open files, which often starts at 256 or 1,024, and return it."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    target_limit = (
        _TARGET_OPEN_FILE_LIMIT
        if hard_limit == resource.RLIM_INFINITY
        else min(hard_limit, _TARGET_OPEN_FILE_LIMIT)
    )
    if soft_limit != resource.RLIM_INFINITY and soft_limit < target_limit:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (target_limit, hard_limit))
    soft_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if soft_limit == resource.RLIM_INFINITY else soft_limit


def create_listener(host: str, port: int, address_flags: str) -> socket.socket:
    """Create a listening socket.

    Args:
        host: A host name or address. An IPv6 address may be in brackets.
        port: The port, or 0 for any free port.
        address_flags: The flags that set `host` and `port`, for the error message.

    Raises:
        BadInput: The address is invalid or in use.
    """
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host.strip("[]"), port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError, TypeError) as error:
        raise BadInput(f"cannot listen on {host}:{port}: {error}. Choose another {address_flags}.") from None
