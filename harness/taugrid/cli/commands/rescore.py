"""Score stored conversations again, by replaying their calls. Exits with 1 if a recorded reward changes."""

import argparse

from taugrid.cli.arguments import add_dataset_flag, add_json_flag, add_source_argument
from taugrid.cli.output import print_result
from taugrid.cli.text.rescore import format_rescore_summary
from taugrid.formats.rescore import Rescoring, rescore_source
from taugrid.util.errors import EXIT_INCOMPLETE, EXIT_SUCCESS
from taugrid_domains.kit.inputs import BadInput, wrap_validation_errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_source_argument(parser)
    add_dataset_flag(parser, "the dataset to replay on (default: the one that the source names)")
    add_argument(
        "--current-tasks", action="store_true", help="use the dataset's tasks, not those in the source"
    )
    add_argument(
        "--judge-llm", metavar="MODEL", help="judge again with this model (default: recorded verdicts)"
    )
    add_argument(
        "--judge-llm-args", metavar="JSON", help='arguments of the judge (default: {"temperature": 0.0})'
    )
    add_argument(
        "--max-concurrency", type=int, default=8, metavar="N", help="concurrent judge requests (default: 8)"
    )
    add_json_flag(parser)


def _rejudge_episodes(rescoring: Rescoring, arguments: argparse.Namespace) -> None:
    from taugrid.cli.progress import run_in_terminal
    from taugrid.scoring.judge import JudgeSettings, rejudge_results

    with wrap_validation_errors("the judge's flags"):
        settings = JudgeSettings.model_validate(vars(arguments))
    if rescoring.dataset:
        run_in_terminal(rejudge_results(rescoring.rescored, rescoring.dataset.prompts, settings))


def execute(arguments: argparse.Namespace) -> int:
    from taugrid.analysis.metrics import metrics

    if arguments.judge_llm_args and not arguments.judge_llm:
        raise BadInput("--judge-llm-args needs a judge. Set --judge-llm, or remove --judge-llm-args.")
    rescoring = rescore_source(arguments.source, arguments.dataset, current_tasks=arguments.current_tasks)
    if arguments.judge_llm:
        _rejudge_episodes(rescoring, arguments)
    findings = rescoring.build_findings()
    findings["metrics"] = metrics(rescoring.rescored)
    print_result(arguments, findings, format_rescore_summary)
    judge_failed = any(episode.awaits_judge for episode in rescoring.rescored.episodes)
    return EXIT_INCOMPLETE if findings["counts"]["changed"] or judge_failed else EXIT_SUCCESS
