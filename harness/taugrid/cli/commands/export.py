"""Write a run or a results file in τ²'s or τ¹'s format, as CSV, or as training data."""

import argparse
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from taugrid.cli.arguments import add_dataset_flag, add_json_flag, add_source_argument, format_flag
from taugrid.cli.output import print_result
from taugrid.formats.export import FORMATS, export_results
from taugrid.formats.inference import attach_dataset
from taugrid.formats.load import load_named_dataset, open_source, stream_source
from taugrid.formats.rescore import rescore_source
from taugrid.schema.results import ResultStream
from taugrid.util.errors import EXIT_INCOMPLETE, EXIT_SUCCESS
from taugrid.util.formatting import format_count
from taugrid.util.terminal import print_status
from taugrid_domains.kit.inputs import BadInput

SFT_FORMAT = "sft"
ALL_FORMATS = (*FORMATS, SFT_FORMAT)
_SFT_FLAGS = {
    "include_test": "keep the test split, and tasks whose split is unknown",
    "include_baselines": "keep episodes by a baseline, or by an agent that saw the answer",
    "recovered": "keep only episodes in which the agent recovered from a fault",
    "include_reasoning": "write the agent's reasoning as reasoning_content",
    "arguments_as_text": "write a call's arguments as JSON text, as OpenAI's API does",
}


def add_sft_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("with --format sft")
    for name, help_text in _SFT_FLAGS.items():
        group.add_argument(format_flag(name), action="store_true", help=help_text)


def check_sft_flags(arguments: argparse.Namespace) -> None:
    """Raise `BadInput` if an SFT flag is set with another format."""
    for name in _SFT_FLAGS:
        if getattr(arguments, name) and arguments.format != SFT_FORMAT:
            raise BadInput(
                f"{format_flag(name)} applies to --format sft only. Remove the flag, or change --format."
            )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_source_argument(parser)
    add_argument("--format", required=True, choices=ALL_FORMATS)
    add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="gzipped if it ends in .gz")
    add_argument(
        "--rescore", action="store_true", help="write the scores of a replay instead of the recorded ones"
    )
    add_dataset_flag(parser, "the dataset, if the source names none")
    add_json_flag(parser)
    add_sft_flags(parser)


def print_export_result(
    arguments: argparse.Namespace, episode_count: int, cautions: Sequence[str], **extra_fields: object
) -> None:
    """Print the number of exported episodes, and the cautions. `extra_fields` appear only in JSON."""
    result = {"file": str(arguments.output), "episodes": episode_count, "cautions": cautions, **extra_fields}
    print_result(arguments, result, f"Wrote {format_count(episode_count, 'episode')} to {arguments.output}")
    if not arguments.json:
        for caution in cautions:
            print_status(f"warning: {caution}")


def _export_sft(source: Path, arguments: argparse.Namespace, cautions: Sequence[str]) -> int:
    # Imported here because only this format needs the participant modules.
    from taugrid.formats.sft.export import export_sft, open_sft_source
    from taugrid.formats.sft.selection import REASONS, SftOptions

    options = SftOptions(**{name: getattr(arguments, name) for name in _SFT_FLAGS})
    with open_sft_source(source, arguments.dataset, rescored=arguments.rescore) as sft_source:
        exported = export_sft(sft_source, arguments.output, options)
    excluded_counts = {reason: exported.excluded[reason] for reason in REASONS}
    if exported.written or arguments.json:
        print_export_result(
            arguments, exported.written, [*exported.cautions, *cautions], left_out=excluded_counts
        )
    if not exported.written:
        print_status(f"No episode is eligible for export, so {arguments.output} was not written.")
    for reason, episode_count in excluded_counts.items():
        if episode_count and not arguments.json:
            print(f"Excluded {episode_count} that {REASONS[reason]}.")
    return EXIT_SUCCESS if exported.written else EXIT_INCOMPLETE


def _open_results(source: Path, arguments: argparse.Namespace) -> AbstractContextManager[ResultStream]:
    if arguments.rescore:
        return nullcontext(rescore_source(source, arguments.dataset).rescored)
    if arguments.format == "csv":  # Streamed summaries would not be in execution order.
        return nullcontext(open_source(source, transcripts=False))
    return stream_source(source)


def write_export(source: Path, arguments: argparse.Namespace, cautions: Sequence[str] = ()) -> int:
    """Export `source` to `arguments.output`, print the result, and return the exit status.

    Args:
        source: A run directory or a results file.
        arguments: The parsed flags of `taugrid export`.
        cautions: Warnings to print in addition to those of the export.
    """
    if arguments.format == SFT_FORMAT:
        return _export_sft(source, arguments, cautions)
    with _open_results(source, arguments) as results:
        if arguments.dataset and not arguments.rescore:
            results = attach_dataset(results, load_named_dataset(results, arguments.dataset))
        exported = export_results(results, arguments.format, arguments.output)
    print_export_result(arguments, exported.episodes, [*exported.cautions, *cautions])
    return EXIT_SUCCESS


def execute(arguments: argparse.Namespace) -> int:
    check_sft_flags(arguments)
    return write_export(arguments.source, arguments)
