"""Test whether one run is better than another, task by task. With more runs, every pair is tested."""

import argparse
from pathlib import Path
from typing import get_args

from taugrid.analysis.comparison import Score, compare_scores
from taugrid.analysis.scores import ScoreAccumulator
from taugrid.cli.commands.metrics import add_scoring_flags, open_results
from taugrid.cli.output import print_result
from taugrid.cli.text.comparison import format_comparison
from taugrid.util.errors import EXIT_INCOMPLETE, EXIT_SUCCESS
from taugrid.util.terminal import print_status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("first", type=Path, metavar="A", help="the baseline run or results file")
    add_argument(
        "others", type=Path, nargs="+", metavar="B", help="the runs to compare with A; a difference is B − A"
    )
    add_argument("--score", choices=get_args(Score), default="official", help="(default: official)")
    add_argument(
        "--fail-on-regression",
        action="store_true",
        help="exit with 1 if a later run is significantly worse than A, or is incomplete",
    )
    add_scoring_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    runs = []
    for path in (arguments.first, *arguments.others):
        with open_results(path, arguments) as results:
            runs.append(ScoreAccumulator.from_results(results))
    comparison = compare_scores(runs, arguments.score)
    print_result(arguments, comparison, format_comparison)
    if arguments.fail_on_regression and comparison["regressions"]:
        print_status(f"Failed: {'; '.join(comparison['regressions'])}.")
        return EXIT_INCOMPLETE
    return EXIT_SUCCESS
