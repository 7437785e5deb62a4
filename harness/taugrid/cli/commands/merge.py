"""Merge the shards of a run or a sweep. The shards are not modified."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from taugrid.cli.arguments import add_json_flag
from taugrid.cli.output import print_result
from taugrid.util.errors import EXIT_INCOMPLETE, EXIT_SUCCESS
from taugrid.util.terminal import print_status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("sources", type=Path, nargs="+", metavar="DIRECTORY", help="the directory of a shard")
    add_argument(
        "--output",
        "-o",
        "--save-to",
        type=Path,
        required=True,
        metavar="DIRECTORY",
        help="the directory of the merged result",
    )
    add_json_flag(parser, "the metrics")


def execute(arguments: argparse.Namespace) -> int:
    from taugrid.analysis.metrics import metrics
    from taugrid.cli.text.metrics import format_summary
    from taugrid.formats.load import stream_source
    from taugrid.store.sweep_index import is_sweep
    from taugrid.sweeps.merge import merge_directories

    merge_directories(arguments.sources, arguments.output)
    summary: Mapping[str, Any]
    if is_sweep(arguments.output):
        from taugrid.report.sweep import format_sweep_outputs, write_sweep_outputs

        summary = write_sweep_outputs(arguments.output)
        text = format_sweep_outputs(summary)
    else:
        with stream_source(arguments.output, transcripts=False) as results:
            summary = metrics(results)
        text = f"{format_summary(summary)}\n\nSaved in {arguments.output}"
    print_result(arguments, summary, text)
    if unscored_count := summary["planned"] - summary["scored"]:
        print_status(
            f"{unscored_count:,} episodes have no score. Run or resume their shards, then merge again."
        )
        return EXIT_INCOMPLETE
    return EXIT_SUCCESS
