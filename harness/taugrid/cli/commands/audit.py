"""Find the tasks of a dataset whose scores are unreliable, with no model. Exits with 1 if there are any."""

import argparse
from pathlib import Path

from taugrid.audit import audit
from taugrid.cli.arguments import add_json_flag
from taugrid.cli.output import print_result
from taugrid.data.catalog import find_dataset
from taugrid.formats.load import open_source
from taugrid.util.errors import EXIT_INCOMPLETE, EXIT_SUCCESS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("dataset", metavar="DATASET", help="a dataset name or directory")
    add_argument(
        "--runs",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="SOURCE",
        help="runs or results files: also list the tasks that none of them passes",
    )
    add_json_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    dataset = find_dataset(arguments.dataset)
    result = audit(dataset, [open_source(source, transcripts=False) for source in arguments.runs])
    print_result(arguments, result.to_json(), result.to_text())
    return EXIT_INCOMPLETE if result.findings else EXIT_SUCCESS
