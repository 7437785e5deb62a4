"""Classify the cause of each failed episode, and summarise tool usage. Needs no model."""

import argparse

from taugrid.cli.arguments import add_evidence_arguments
from taugrid.cli.output import print_result
from taugrid.cli.text.diagnosis import format_diagnosis, format_review_summary
from taugrid.diagnosis import collect_findings, open_evidence
from taugrid.diagnosis.review.store import find_reviews, summarize_reviews
from taugrid.util.errors import EXIT_SUCCESS
from taugrid_domains.kit.inputs import BadInput


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_evidence_arguments(parser)
    parser.add_argument(
        "--examples", type=int, default=2, metavar="N", help="examples per cause (default: 2)"
    )
    parser.add_argument("--tools", action="store_true", help="print every metric and table of the tool views")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.examples < 0:
        raise BadInput(f"--examples must be 0 or more, got {arguments.examples}.")
    evidence = open_evidence(arguments.source, arguments.dataset)
    findings = collect_findings(evidence)
    reviews = find_reviews(evidence.results)
    review_summary = summarize_reviews(evidence.results, reviews) if reviews else None
    text = format_diagnosis(findings, examples=arguments.examples, whole_views=arguments.tools)
    if review_summary:
        text += f"\n\n{format_review_summary(review_summary)}"
    print_result(arguments, {**findings, "review": review_summary}, text)
    return EXIT_SUCCESS
