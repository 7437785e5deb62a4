"""Arguments that several commands share."""

from argparse import ArgumentParser
from pathlib import Path


def format_flag(setting_name: str) -> str:
    """Return the flag for a setting, such as `--num-trials` for `num_trials`."""
    return f"--{setting_name.replace('_', '-')}"


def add_json_flag(parser: ArgumentParser, subject: str = "") -> None:
    """Add `--json`. `subject` names the printed value in the help text."""
    output = f"{subject} as one JSON object" if subject else "one JSON object"
    parser.add_argument("--json", action="store_true", help=f"print {output}")


def add_dataset_flag(parser: ArgumentParser, help_text: str) -> None:
    parser.add_argument("--dataset", "--domain", "-d", metavar="NAME_OR_DIRECTORY", help=help_text)


def add_source_argument(
    parser: ArgumentParser, help_text: str = "a run directory, a results file or a step file"
) -> None:
    parser.add_argument("source", type=Path, metavar="SOURCE", help=help_text)


def add_sources_argument(parser: ArgumentParser) -> None:
    help_text = "a run directory, a sweep directory or a results file"
    parser.add_argument("sources", type=Path, nargs="+", metavar="SOURCE", help=help_text)


def add_evidence_arguments(parser: ArgumentParser) -> None:
    """Add the source and dataset arguments of `open_evidence`, and `--json`."""
    add_source_argument(parser, "a run directory or a results file")
    add_dataset_flag(parser, "the dataset to replay a file on (default: the one that the file names)")
    add_json_flag(parser)
