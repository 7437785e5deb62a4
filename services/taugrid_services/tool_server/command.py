"""Start a tool server. The control token is TAUGRID_TOKEN, or a generated one if that is unset."""

import argparse
import os
import secrets
import socket
import sys
import threading
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from taugrid.data.catalog import find_dataset
from taugrid.faults.profile import get_tool_kinds, load_profile
from taugrid.tool_client.local_server import print_server_event
from taugrid.util import sql
from taugrid.util.env import read_secret
from taugrid.util.errors import EXIT_BAD_INPUT, EXIT_INCOMPLETE, EXIT_SUCCESS, Outage
from taugrid.util.network import BACKLOG, create_listener, raise_open_file_limit
from taugrid_domains.kit.inputs import BadInput
from taugrid_domains.kit.registry import list_domain_names
from taugrid_services.common.hosts import is_loopback
from taugrid_services.common.server import print_server_address, run_server
from taugrid_services.tool_server.app import create_app, log_database_error
from taugrid_services.tool_server.datasets import DatasetRegistry
from taugrid_services.tool_server.manager import MAX_EPISODES, EpisodeManager
from taugrid_services.tool_server.responses import DroppableProtocol
from taugrid_services.tool_server.storage import Storage

_DEFAULT_DATABASE = "taugrid-server.sqlite"


class _DatabaseSetupError(BadInput):
    def __init__(self, database_name: str, reason: str) -> None:
        super().__init__(
            f"cannot use the database {database_name}: {reason}. "
            "Name another with --database, or fix this one."
        )
        self.reason = reason


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add_env_argument(flag: str, default: str, help: str, **options: Any) -> None:
        variable = f"TAUGRID_{flag.removeprefix('--').replace('-', '_').upper()}"
        help = f"{help} (default: ${variable} or {default})"
        parser.add_argument(flag, default=os.environ.get(variable) or default, help=help, **options)

    add = parser.add_argument
    add("--dataset", "--domain", "-d", action="append", default=[], help="a name or directory; repeatable")
    add(
        "--all-of",
        choices=list_domain_names(),
        help="serve every dataset of this domain, including those added later",
    )
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=int, default=8700, help="0 picks a free port (default: %(default)s)")
    add(
        "--database",
        metavar="FILE_OR_URL",
        help=f"a SQLite file or a postgresql:// URL (default: $TAUGRID_DATABASE or {_DEFAULT_DATABASE})",
    )
    add_env_argument("--faults", "none", "the default fault profile of episodes", metavar="PRESET_OR_FILE")
    add_env_argument("--fault-intensity", "1", "multiplies the profile's rates", type=float, metavar="X")
    add_env_argument("--time-scale", "1", "multiplies the profile's delays", type=float, metavar="X")
    add_env_argument(
        "--expire-after",
        "86400",
        "delete an episode that is idle this long; 0 disables expiry",
        type=_parse_expiry_seconds,
        metavar="SECONDS",
    )
    add_env_argument(
        "--max-episodes",
        str(MAX_EPISODES),
        "the maximum number of open episodes; 0 is no limit",
        type=_parse_episode_limit,
        metavar="N",
    )
    add_env_argument(
        "--sandbox",
        "auto",
        "serve an unscored sandbox at /mcp; auto is on for a loopback --host only",
        type=_parse_sandbox_mode,
        metavar="on|off|auto",
    )
    add("--no-mcp", action="store_true", help="serve HTTP only, which starts faster")
    add("--json", action="store_true", help="print the address and any generated token as JSON")
    # For `LocalToolServer`: serve this socket until standard input closes, then delete the database.
    add("--parent-socket", type=int, help=argparse.SUPPRESS)


def execute(arguments: argparse.Namespace) -> int:
    if not (arguments.dataset or arguments.all_of):
        raise BadInput("--dataset or --all-of is required, as in --dataset fresh-retail or --all-of retail.")
    if arguments.parent_socket is not None:
        return _serve_for_parent(arguments)
    listener = create_listener(arguments.host, arguments.port, "--port or --host")
    _serve_datasets(arguments, listener, is_private=False)
    return EXIT_SUCCESS


def _serve_for_parent(arguments: argparse.Namespace) -> int:
    """Serve as the subprocess of a `LocalToolServer`, which takes errors as events."""
    _exit_with_parent(Path(arguments.database))
    try:
        _serve_datasets(arguments, socket.socket(fileno=arguments.parent_socket), is_private=True)
    except _DatabaseSetupError as error:
        print_server_event("database_error", error.reason)
        return EXIT_INCOMPLETE
    except (BadInput, Outage) as error:
        print_server_event("startup_error", str(error))
        return EXIT_BAD_INPUT if isinstance(error, BadInput) else EXIT_INCOMPLETE
    return EXIT_SUCCESS


def _serve_datasets(arguments: argparse.Namespace, listener: socket.socket, *, is_private: bool) -> None:
    datasets = [find_dataset(name) for name in arguments.dataset]
    faults = load_profile(arguments.faults).apply_scale(arguments.fault_intensity, arguments.time_scale)
    for dataset in datasets:
        faults.validate_tools(get_tool_kinds(dataset), arguments.faults, dataset.name)
    configured_token = read_secret("TAUGRID_TOKEN")
    token = configured_token or secrets.token_urlsafe(32)
    url = sql.parse_database_url(arguments.database or read_secret("TAUGRID_DATABASE") or _DEFAULT_DATABASE)
    try:
        storage = Storage(url)
        registry = DatasetRegistry(datasets, storage, faults, arguments.all_of)
    except sa.exc.DBAPIError as error:
        raise _DatabaseSetupError(sql.format_database_name(url), sql.get_error_reason(error)) from None
    manager = EpisodeManager(registry, storage, faults, 0 if is_private else arguments.max_episodes)
    sandbox = {"on": True, "off": False, "auto": is_loopback(listener.getsockname()[0])}[arguments.sandbox]
    app = create_app(
        manager,
        token,
        mcp=not arguments.no_mcp,
        # An agent under evaluation must not be able to try calls in a sandbox first.
        sandbox=sandbox and not is_private,
        expire_after=0 if is_private else arguments.expire_after,
        hosts=[arguments.host],
        on_database_error=partial(print_server_event, "database_error") if is_private else log_database_error,
    )

    def report_ready() -> None:
        if is_private:
            print_server_event("ready")
        else:
            print_server_address(listener, None if configured_token else token, as_json=arguments.json)

    raise_open_file_limit()
    with closing(storage):
        run_server(
            app,
            listener,
            protocol=DroppableProtocol,
            on_ready=report_ready,
            on_shutdown=manager.release_delayed_responses,
            proxy_headers=False,
            backlog=BACKLOG,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=5,
        )


def _exit_with_parent(database_path: Path) -> None:
    """Delete the database and exit when standard input closes, which it does however the parent dies."""

    def watch_stdin() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        with suppress(OSError):
            for file in database_path.parent.glob(f"{database_path.name}*"):
                file.unlink()
            database_path.parent.rmdir()
        os._exit(0)

    threading.Thread(target=watch_stdin, daemon=True).start()


def _parse_expiry_seconds(text: str) -> float:
    with suppress(ValueError):
        if (seconds := float(text)) == 0 or seconds >= 1:
            return seconds
    raise argparse.ArgumentTypeError(f"must be at least 1 second, or 0 to disable expiry, got {text!r}")


def _parse_episode_limit(text: str) -> int:
    with suppress(ValueError):
        if (limit := int(text)) >= 0:
            return limit
    raise argparse.ArgumentTypeError(f"must be a positive integer, or 0 for no limit, got {text!r}")


def _parse_sandbox_mode(text: str) -> str:
    # argparse does not check a default, which may come from the environment, against `choices`.
    if text not in ("on", "off", "auto"):
        raise argparse.ArgumentTypeError(f"must be on, off or auto, got {text!r}")
    return text
