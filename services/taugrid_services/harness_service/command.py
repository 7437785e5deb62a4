"""Start the harness service. The token is TAUGRID_TOKEN, or a generated one if that is unset."""

import argparse
import os
import secrets
from contextlib import ExitStack, closing
from functools import partial

from taugrid.schema.service_api import PORT
from taugrid.util.env import read_secret
from taugrid.util.errors import EXIT_SUCCESS
from taugrid.util.network import create_listener
from taugrid_domains.kit.inputs import BadInput
from taugrid_services.common.server import print_server_address, run_server

_DEFAULT_DATABASE = "taugrid-service.sqlite"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=int, default=PORT, help="0 picks a free port (default: %(default)s)")
    add(
        "--database",
        metavar="FILE_OR_URL",
        help="the run store: a SQLite file or postgresql:// URL "
        f"(default: $TAUGRID_DATABASE or {_DEFAULT_DATABASE})",
    )
    add(
        "--servers",
        default=os.environ.get("TAUGRID_SERVERS", ""),
        metavar="DOMAIN=URL,...",
        help="tool servers, with tokens in TAUGRID_SERVER_TOKEN_<DOMAIN> (default: $TAUGRID_SERVERS)",
    )
    add(
        "--allowed-endpoints",
        default=os.environ.get("TAUGRID_ALLOWED_ENDPOINTS", ""),
        metavar="URL,...",
        help="allowed api_base URLs, which are sent no API key (default: $TAUGRID_ALLOWED_ENDPOINTS)",
    )
    add(
        "--max-runs",
        type=int,
        default=os.environ.get("TAUGRID_MAX_RUNS") or "4",
        metavar="N",
        help="the maximum number of concurrent runs; others are queued (default: $TAUGRID_MAX_RUNS or 4)",
    )
    add("--json", action="store_true", help="print the address and any generated token as JSON")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.max_runs < 1:
        raise BadInput(f"--max-runs must be 1 or more, got {arguments.max_runs}.")
    configured_token = read_secret("TAUGRID_TOKEN")
    token = configured_token or secrets.token_urlsafe(32)
    listener = create_listener(arguments.host, arguments.port, "--port or --host")

    # These are slow to import, and --help does not need them.
    import sqlalchemy as sa

    from taugrid.util import sql
    from taugrid_services.harness_service.app import create_app
    from taugrid_services.harness_service.lock import lock_run_store
    from taugrid_services.harness_service.planning import ServiceConfig, parse_endpoints, parse_servers
    from taugrid_services.harness_service.registry import RunRegistry
    from taugrid_services.harness_service.supervisor import Supervisor

    config = ServiceConfig(parse_servers(arguments.servers), parse_endpoints(arguments.allowed_endpoints))
    database = sql.parse_database_url(
        arguments.database or read_secret("TAUGRID_DATABASE") or _DEFAULT_DATABASE
    )
    if database.database == ":memory:":
        raise BadInput("--database cannot be :memory:, because runs must survive a restart. Name a file.")
    with closing(RunRegistry(database)) as registry, ExitStack() as stack:
        try:
            registry.create_tables()
            stack.enter_context(lock_run_store(database))
        except sa.exc.DBAPIError as error:
            raise BadInput(
                f"cannot use {sql.format_database_name(database)} as the run store: "
                f"{sql.get_error_reason(error)}. Fix that database, or name another with --database."
            ) from None
        supervisor = Supervisor(registry, config, arguments.max_runs)
        app = create_app(supervisor, token, hosts=[arguments.host])
        generated_token = None if configured_token else token
        run_server(
            app,
            listener,
            on_ready=partial(print_server_address, listener, generated_token, as_json=arguments.json),
            on_shutdown=supervisor.shutting_down.set,  # Ends the event streams of followed runs.
            timeout_graceful_shutdown=3,
        )
    return EXIT_SUCCESS
