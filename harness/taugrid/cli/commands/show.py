"""Print an episode with its checks, diagnosis and any review. With no task, list the episodes."""

import argparse

from taugrid.cli.arguments import add_evidence_arguments
from taugrid.cli.output import print_result
from taugrid.cli.text.diagnosis import format_episode, format_review, format_rows
from taugrid.diagnosis import Evidence, diagnose, open_evidence
from taugrid.diagnosis.review.labels import LABEL
from taugrid.diagnosis.review.store import find_reviews, serialize_review
from taugrid.formats.load import open_source
from taugrid.schema.episode import Episode
from taugrid.schema.results import Results
from taugrid.util.errors import EXIT_SUCCESS
from taugrid.util.terminal import print_status
from taugrid_domains.kit.inputs import BadInput, suggest_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_evidence_arguments(parser)
    add_argument = parser.add_argument
    add_argument(
        "task_id", nargs="?", metavar="TASK_ID", help="the task to print (default: list the episodes)"
    )
    add_argument("--trial", type=int, metavar="N", help="the trial to print (default: the first)")
    add_argument("--reasoning", action="store_true", help="print the models' reasoning")
    add_argument("--full", action="store_true", help="do not truncate tool results and differences")


def _list_episodes(evidence: Evidence, arguments: argparse.Namespace) -> None:
    rows = [
        {
            "task_id": episode.task_id,
            "trial": episode.trial,
            "outcome": episode.outcome,
            "reward": episode.reward,
            "ending": episode.ending,
            "cause": diagnosis.cause if (diagnosis := diagnose(evidence, episode)) else None,
        }
        for episode in evidence.results.episodes
        if arguments.trial in (None, episode.trial)
    ]
    caveats = [*(f"[{label}]" for label in evidence.results.info.labels), *evidence.notes]
    text = "\n".join([*caveats, format_rows(rows) if rows else "There are no episodes."])
    print_result(arguments, {**evidence.get_header(), "episodes": rows}, text)


def _select_episode(results: Results, task_id: str, trial: int | None) -> Episode:
    task_episodes = sorted(
        (episode for episode in results.episodes if episode.task_id == task_id),
        key=lambda episode: episode.trial,
    )
    if not task_episodes:
        task_ids = dict.fromkeys(episode.task_id for episode in results.episodes)
        hint = suggest_name(task_id, task_ids) if task_ids else "It has no episodes yet."
        raise BadInput(f'{results.source} has no episode of the task "{task_id}". {hint}')
    trials = ", ".join(str(episode.trial) for episode in task_episodes)
    if not (matches := [episode for episode in task_episodes if trial in (None, episode.trial)]):
        raise BadInput(f'the task "{task_id}" has no trial {trial}. Choose from: {trials}.')
    if trial is None and len(task_episodes) > 1:
        print_status(f"This task has trials {trials}. Choose another with --trial.")
    return matches[0]


def _show_episode(evidence: Evidence, arguments: argparse.Namespace) -> None:
    results = evidence.results
    episode = _select_episode(results, arguments.task_id, arguments.trial)
    diagnosis = diagnose(evidence, episode)
    reviews = find_reviews(results)
    if reviews and reviews.has_other_reviewers and evidence.partial:
        # The reviewer to show is selected over the whole run.
        reviews = find_reviews(open_source(arguments.source))
    review = reviews.episodes.get((episode.task_id, episode.trial)) if reviews else None
    category = reviews.tasks.get(episode.task_id) if reviews else None
    result = {
        **evidence.get_header(),
        "task": results.tasks[episode.task_id].model_dump(mode="json"),
        "episode": episode,
        "diagnosis": diagnosis,
        "review": None,
        "task_category": {"label": LABEL, **category.model_dump()} if category else None,
    }
    text = format_episode(evidence, episode, diagnosis, reasoning=arguments.reasoning, full=arguments.full)
    if reviews and review:
        result["review"] = {"model": reviews.model, **serialize_review(review)}
        text += f"\n\n{format_review(reviews.model, review, category)}"
    print_result(arguments, result, text)


def execute(arguments: argparse.Namespace) -> int:
    evidence = open_evidence(arguments.source, arguments.dataset, task_id=arguments.task_id)
    if arguments.task_id is None:
        _list_episodes(evidence, arguments)
    else:
        _show_episode(evidence, arguments)
    return EXIT_SUCCESS
