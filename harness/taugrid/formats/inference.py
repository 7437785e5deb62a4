"""Infer what an imported file does not record, or fill it in from a dataset."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar, cast

from taugrid.formats.alignment import align_checks
from taugrid.formats.pooling import get_pooled_domains, select_domain
from taugrid.schema.episode import GRADED_ENDINGS, Episode
from taugrid.schema.messages import LeakedTurn, ToolCall, Turn, build_opening, split_reasoning
from taugrid.schema.results import Results, ResultStream, create_placeholder_task, is_placeholder
from taugrid.scoring.activity import compute_recall, summarize_activity
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput
from taugrid_domains.kit.registry import list_domain_names, load_domain
from taugrid_domains.kit.tasks import Task
from taugrid_domains.kit.toolkit import Side

ResultsT = TypeVar("ResultsT", bound=ResultStream)

NO_REWARD_PROBLEM = "the file gives no reward; `taugrid rescore` computes it"
TAU_2_0_PREFIX = "tau-2.0-"
"""Starts the dataset name of results from τ-bench 2.0, so that every export preserves the version."""


def get_planned_tasks(known_tasks: Mapping[str, Task], episodes: Iterable[Episode]) -> Mapping[str, Task]:
    """Return `known_tasks`, plus a placeholder for each other task id in `episodes`."""
    missing_ids = {episode.task_id: None for episode in episodes if episode.task_id not in known_tasks}
    return (
        {**known_tasks, **{task_id: create_placeholder_task(task_id) for task_id in missing_ids}}
        if missing_ids
        else known_tasks
    )


def infer_domain(tools: set[str], hint: str = "") -> str | None:
    """Return the domain that has the most of `tools`, or None on a tie.

    A domain name in `hint` breaks ties.
    """
    domains = {name: load_domain(name) for name in list_domain_names()}
    scores = {
        name: (
            len(tools & {*domain.agent.tools, *domain.user.tools}),
            name in re.findall(r"[a-z]+", hint.lower()),
        )
        for name, domain in domains.items()
    }
    best_names = [name for name, score in scores.items() if score == max(scores.values())]
    return best_names[0] if len(best_names) == 1 else None


def summarize_episodes(results: Results) -> None:
    """Set `activity` and `recall` on imported episodes, from their transcripts."""
    episodes = [
        episode
        for episode in results.episodes
        if episode.scored and episode.transcript and not episode.activity
    ]
    name = results.info.domain
    kinds = load_domain(name).get_tool_kinds() if episodes and name and name in list_domain_names() else {}
    for episode in episodes:
        episode.activity = summarize_activity(episode)
        if kinds and not is_placeholder(task := results.tasks[episode.task_id]):
            action_kinds = [kinds.get(action.name) for action in task.actions]
            episode.recall = compute_recall(episode, task, action_kinds, solo=results.info.solo)


def get_current_tasks(results: ResultStream, dataset: Dataset) -> dict[str, Task]:
    """Return the dataset's version of each task in `results`, omitting tasks that `dataset` lacks."""

    def count_matching_users(prefix: str) -> int:
        return sum(
            getattr(task, "user_id", None) == getattr(dataset.tasks.get(prefix + task_id), "user_id", "")
            for task_id, task in results.tasks.items()
        )

    # τ¹ numbers the tasks of each split from 0, and its files do not name the split.
    prefixes = ["", *(f"{split}-" for split in dataset.splits)]
    prefix = max(prefixes, key=count_matching_users) if dataset.edition == "tau1" else ""
    return {
        task_id: dataset.tasks[prefix + task_id].model_copy(update={"id": task_id})
        for task_id in results.tasks
        if prefix + task_id in dataset.tasks
    }


def is_tau_2_0(dataset_name: str | None) -> bool:
    return (dataset_name or "").startswith(TAU_2_0_PREFIX)


def check_replay_support(results: ResultStream) -> None:
    """Raise `BadInput` if `results` is from τ-bench 2.0, which cannot be replayed."""
    if is_tau_2_0(results.info.dataset):
        raise BadInput(
            f"{results.source} is from τ-bench 2.0 ({results.info.dataset}), whose databases, tools and "
            "scoring taugrid does not have, so it cannot be replayed on any dataset. "
            "`taugrid metrics` reports its recorded metrics."
        )


def _fill_placeholder(recorded_task: Task, dataset_task: Task) -> Task:
    if recorded_task.evaluation_criteria is None:
        return dataset_task
    criteria = dataset_task.criteria.model_copy(update={"reward_basis": recorded_task.criteria.reward_basis})
    return dataset_task.model_copy(update={"evaluation_criteria": criteria})


def attach_dataset(results: ResultsT, dataset: Dataset) -> ResultsT:
    """Return a copy of `results` that refers to `dataset`, with placeholder tasks filled in from it.

    Raises:
        BadInput: `results` cannot be replayed, or has a domain or step-file task that `dataset` lacks.
    """
    check_replay_support(results)
    if get_pooled_domains(results):
        results = cast(ResultsT, select_domain(results, dataset.domain))
    info = replace(
        results.info,
        dataset=dataset.name,
        domain=dataset.domain,
        edition=dataset.edition,
        origin=dataset.origin,
    )
    results = replace(results, info=info)
    if placeholder_ids := [task_id for task_id, task in results.tasks.items() if is_placeholder(task)]:
        current_tasks = get_current_tasks(results, dataset)
        filled_tasks = {
            task_id: _fill_placeholder(results.tasks[task_id], current_tasks[task_id])
            for task_id in placeholder_ids
            if task_id in current_tasks
        }
        results.tasks = {**results.tasks, **filled_tasks}
        results.episodes = [
            replace(episode, checks=align_checks(episode.checks, filled_tasks[episode.task_id]))
            if episode.task_id in filled_tasks and episode.transcript
            else episode
            for episode in results.episodes
        ]
    if placeholder_ids and results.info.operation.get("format") == "steps":
        if unknown_ids := [task_id for task_id in placeholder_ids if task_id not in current_tasks]:
            raise BadInput(
                f'{results.source}: {dataset.name} has no task "{unknown_ids[0]}". Check --dataset.'
            )
        greeting = dataset.prompts["first_greeting"]
        results.episodes = [
            replace(
                episode,
                transcript=build_opening(current_tasks[episode.task_id], greeting) + episode.transcript,
            )
            for episode in results.episodes
        ]
        results.info.policy = dataset.get_policy()
    return results


def iterate_replayable(results: ResultStream) -> Iterator[Episode]:
    """Yield the episodes of `results`. Raises `BadInput` at a graded episode without a transcript or task."""
    for episode in results.episodes:
        if episode.ending in GRADED_ENDINGS and not episode.transcript:
            raise BadInput(
                f'{results.source} has no text transcript for task "{episode.task_id}", as with a CSV '
                "file or a voice run. Use a source that has transcripts, or `taugrid metrics`."
            )
        if episode.ending in GRADED_ENDINGS and is_placeholder(results.tasks[episode.task_id]):
            raise BadInput(
                f'{results.source} does not contain the task "{episode.task_id}". '
                "Set --dataset to a dataset that contains it."
            )
        yield episode


def build_imported_turn(
    side: Side, content: str | None, calls: list[ToolCall], reasoning: object = None
) -> Turn:
    """Convert another harness's message to a `Turn`, separating reasoning from text.

    Args:
        side: The sender.
        content: The text that the other harness delivered, which may contain inline reasoning.
        calls: The tool calls in the message.
        reasoning: The reasoning that the other harness stored separately. Ignored unless a string.
    """
    text, inline_reasoning = split_reasoning(content or "")
    combined_reasoning = (
        "\n\n".join(
            [reasoning, *inline_reasoning] if reasoning and isinstance(reasoning, str) else inline_reasoning
        )
        or None
    )
    if content and text != content:
        return LeakedTurn(text or None, calls, side, combined_reasoning, raw=content, leaked=content)
    return Turn(content or None, calls, side, combined_reasoning)
