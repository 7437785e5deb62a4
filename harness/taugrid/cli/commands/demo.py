"""Run a complete evaluation on a real tool server and write its report, with no model, network or Docker."""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from taugrid.cli.arguments import add_json_flag
from taugrid.cli.output import print_result
from taugrid.util.errors import EXIT_INCOMPLETE, EXIT_SUCCESS
from taugrid.util.terminal import print_status

_REPORT_FILE_NAME = "demo.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--save-to", type=Path, metavar="DIRECTORY", help="keep the runs in this directory")
    parser.add_argument(
        "--output",
        "-o",
        type=Path,
        metavar="FILE",
        help=f"the report file (default: {_REPORT_FILE_NAME} in DIRECTORY or runs/)",
    )
    add_json_flag(parser, "each run's metrics")


def _choose_report_directory() -> Path:
    """Return `runs/`, or a new temporary directory if `runs/` is not writable."""
    runs_directory = Path("runs")
    is_writable = os.access(runs_directory if os.access(runs_directory, os.F_OK) else Path(), os.W_OK)
    return runs_directory if is_writable else Path(mkdtemp(prefix="taugrid-report-"))


def execute(arguments: argparse.Namespace) -> int:
    from taugrid.cli.demo import format_demo_summary, run_demo, write_demo_report
    from taugrid.cli.progress import run_in_terminal

    with TemporaryDirectory(prefix="taugrid-demo-") as temporary_directory:
        runs_directory = arguments.save_to or Path(temporary_directory)
        clean_metrics, faulty_metrics = run_in_terminal(run_demo(runs_directory))
        print_result(
            arguments,
            {"clean": clean_metrics, "faulty": faulty_metrics},
            format_demo_summary(clean_metrics, faulty_metrics),
        )
        report_path = (
            arguments.output or (arguments.save_to or _choose_report_directory()) / _REPORT_FILE_NAME
        )
        write_demo_report(runs_directory, report_path)
    (print_status if arguments.json else print)(f"\nOpen the report in a browser: {report_path.resolve()}")
    is_complete = all(
        run["scored"] == run["planned"] for run in (*clean_metrics.values(), *faulty_metrics.values())
    )
    return EXIT_SUCCESS if is_complete else EXIT_INCOMPLETE
