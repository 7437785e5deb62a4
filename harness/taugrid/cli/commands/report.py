"""Write runs, or τ¹ or τ² results files, as one self-contained HTML page."""

import argparse
from pathlib import Path

from taugrid.cli.arguments import add_dataset_flag, add_json_flag, add_sources_argument
from taugrid.cli.output import print_result
from taugrid.diagnosis import open_evidence
from taugrid.report import write_report
from taugrid.report.page import DEFAULT_TRANSCRIPT_MEGABYTES
from taugrid.store.sweep_index import expand_sweep_paths
from taugrid.util.errors import EXIT_SUCCESS
from taugrid.util.terminal import print_status
from taugrid_domains.kit.inputs import BadInput


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources_argument(parser)
    add_dataset_flag(parser, "the dataset to replay a file on, if the file names none")
    add_argument = parser.add_argument
    add_argument(
        "--output", "-o", type=Path, default="report.html", metavar="FILE", help="(default: %(default)s)"
    )
    add_argument(
        "--max-transcripts-mb",
        type=float,
        default=DEFAULT_TRANSCRIPT_MEGABYTES,
        metavar="N",
        help="above this size, embed a sample of the transcripts, failures first (default: %(default)g)",
    )
    add_json_flag(parser, "the path, size and episode counts")


def execute(arguments: argparse.Namespace) -> int:
    if not arguments.max_transcripts_mb >= 0:
        raise BadInput(f"--max-transcripts-mb must be 0 or more, got {arguments.max_transcripts_mb:g}.")
    sources = [open_evidence(path, arguments.dataset) for path in expand_sweep_paths(arguments.sources)]
    summary = write_report(sources, arguments.output, arguments.max_transcripts_mb)
    if summary["transcripts"] < summary["episodes"]:
        print_status(
            f"The page contains {summary['transcripts']:,} of {summary['episodes']:,} transcripts, failures "
            "first. `taugrid view` shows all of them."
        )
    print_result(arguments, summary, f"Wrote {summary['path']}")
    return EXIT_SUCCESS
