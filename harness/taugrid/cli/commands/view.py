"""Serve the report of runs or results files on loopback. The page updates while a run is active."""

import argparse
import secrets
import sys

import uvicorn

from taugrid.cli.arguments import add_dataset_flag, add_json_flag, add_sources_argument
from taugrid.cli.output import print_result
from taugrid.report.server import LiveRuns, create_path_source, create_view_app
from taugrid.store.sweep_index import expand_sweep_paths
from taugrid.util.errors import EXIT_SUCCESS
from taugrid.util.network import create_listener

_HOST = "127.0.0.1"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources_argument(parser)
    add_dataset_flag(parser, "the dataset to replay a file on, if the file names none")
    parser.add_argument("--port", type=int, default=0, help="(default: any free port)")
    add_json_flag(parser, "the URL")


def execute(arguments: argparse.Namespace) -> int:
    live_runs = LiveRuns(
        [create_path_source(path, arguments.dataset) for path in expand_sweep_paths(arguments.sources)]
    )
    live_runs.get_snapshot()  # Reject an invalid source here, not in the browser.
    listener = create_listener(_HOST, arguments.port, "--port")
    secret_prefix = f"/{secrets.token_urlsafe(24)}"  # Every user of the machine can reach a loopback port.
    url = f"http://{_HOST}:{listener.getsockname()[1]}{secret_prefix}/"
    print_result(arguments, {"url": url}, f"Open {url} in a browser. Press Ctrl-C to stop the server.")
    sys.stdout.flush()
    config = uvicorn.Config(create_view_app(live_runs, secret_prefix), log_level="warning", access_log=False)
    uvicorn.Server(config).run([listener])
    return EXIT_SUCCESS
