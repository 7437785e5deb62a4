"""Review each conversation with a model. Repeating the command requests only the missing reviews."""

import argparse

from taugrid.cli.arguments import add_evidence_arguments
from taugrid.cli.output import print_result
from taugrid.cli.progress import run_in_terminal
from taugrid.cli.text.diagnosis import format_review_summary
from taugrid.diagnosis import open_evidence
from taugrid.diagnosis.review.prompts import list_reviewable_episodes
from taugrid.diagnosis.review.reviewer import ReviewSettings, review_results
from taugrid.diagnosis.review.store import Reviews, find_reviews, get_store_path, summarize_reviews
from taugrid.util.errors import EXIT_INCOMPLETE, EXIT_SUCCESS
from taugrid.util.terminal import print_status
from taugrid_domains.kit.inputs import BadInput, wrap_validation_errors

_RESUME_HINT = "The completed reviews are stored. Run the same command to request the rest."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_evidence_arguments(parser)
    add_argument = parser.add_argument
    add_argument("--llm", required=True, metavar="MODEL", help="the reviewing model")
    add_argument("--llm-args", metavar="JSON", help='arguments of the model (default: {"temperature": 0.0})')
    add_argument(
        "--max-concurrency", type=int, default=8, metavar="N", help="concurrent requests (default: 8)"
    )


def execute(arguments: argparse.Namespace) -> int:
    with wrap_validation_errors("the reviewer's flags"):
        settings = ReviewSettings.model_validate(vars(arguments))
    results = open_evidence(arguments.source, arguments.dataset).results
    if not (episodes := list_reviewable_episodes(results)):
        raise BadInput(
            f"{results.source} has no scored episode with a conversation and a task. "
            "Pass a source with scored conversations. A step file also needs --dataset."
        )
    try:
        review_run = run_in_terminal(review_results(results, settings))
    except KeyboardInterrupt:
        print_status(f"Stopped. {_RESUME_HINT}")
        raise
    reviews = find_reviews(results, settings.cache_key) or Reviews(settings.llm, {}, {})
    summary = summarize_reviews(results, reviews)
    request_stats = {"asked": review_run.asked, "cached": review_run.cached, "usage": review_run.usage}
    print_result(arguments, {**summary, **request_stats}, format_review_summary(summary))
    print_status(f"Asked {review_run.asked}, reused {review_run.cached}. Stored in {get_store_path()}.")
    if review_run.outage:
        print_status(f"Stopped early: {review_run.outage}")
    if summary["graded"] < len(episodes) or any(episode.task_id not in reviews.tasks for episode in episodes):
        print_status(f"Some conversations or tasks have no label. {_RESUME_HINT}")
        return EXIT_INCOMPLETE
    return EXIT_SUCCESS
