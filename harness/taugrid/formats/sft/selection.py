"""Select the episodes that are suitable for training, excluding tasks of the test split."""

from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Literal

from taugrid.schema.episode import Episode, is_success
from taugrid.schema.results import ResultStream, RunInfo
from taugrid.scoring.activity import measure_resilience
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.tasks import Task

SplitMembership = Literal["test_split", "unknown_split"] | None
"""None for a task that may be trained on."""

# A task whose instructions are at least this similar is treated as a revision of the same task.
_MIN_SIMILARITY = 0.6

Reason = Literal[
    "unscored", "failed", "unverified", "baseline", "test_split", "unknown_split", "no_recovery", "no_turn"
]
REASONS: dict[Reason, str] = {
    "unscored": "have no score (--rescore computes one, unless an outage ended them)",
    "failed": "failed",
    "unverified": "passed only by a known scoring bug",
    "baseline": "are by a baseline, or an agent that saw the answer (--include-baselines keeps them)",
    "test_split": "are in the test split (--include-test keeps them)",
    "unknown_split": "may be in a test split (--include-test keeps them)",
    "no_recovery": "recovered from no fault",
    "no_turn": "contain no agent turn",
}


def _compute_similarity(first: Task, second: Task) -> float:
    words = (str(task.user_scenario.instructions).split() for task in (first, second))
    return SequenceMatcher(None, next(words), next(words), autojunk=False).ratio()


class SplitIndex:
    """Finds a task's split by id and content, since custom task files and other seeds reuse the same ids."""

    def __init__(self, dataset: Dataset, info: RunInfo) -> None:
        self._dataset = dataset
        self._is_taugrid_run = "fingerprints" in info.settings
        self._test_ids = set(dataset.splits.get("test", ()))
        # A dataset without splits is entirely a test set.
        self._trainable_ids = set(dataset.tasks if self._test_ids else dataset.splits.get("train", ()))

    def get_membership(self, task: Task) -> SplitMembership:
        dataset_task_id = self._find_dataset_task_id(task)
        if dataset_task_id in self._test_ids:
            return "test_split"
        return None if dataset_task_id in self._trainable_ids else "unknown_split"

    def _find_dataset_task_id(self, task: Task) -> str | None:
        tasks = self._dataset.tasks
        # τ¹ numbers the tasks of each split from 0, and its files do not name the split.
        ids = [task.id, *(f"{split}-{task.id}" for split in self._dataset.splits)]
        candidates = [tasks[task_id] for task_id in ids if task_id in tasks]
        if self._is_taugrid_run:
            compared_fields = {"user_scenario", "initial_state", "evaluation_criteria"}
            recorded = task.model_dump(include=compared_fields)
            return next(
                (
                    candidate.id
                    for candidate in candidates
                    if candidate.model_dump(include=compared_fields) == recorded
                ),
                None,
            )
        # τ¹ and τ² have reworded tasks since many files were published.
        similarity, nearest_id = max(
            ((_compute_similarity(task, candidate), candidate.id) for candidate in candidates),
            default=(0, None),
        )
        return nearest_id if similarity >= _MIN_SIMILARITY else None


@dataclass(frozen=True)
class SftOptions:
    include_test: bool = False
    include_baselines: bool = False
    recovered: bool = False
    include_reasoning: bool = False
    arguments_as_text: bool = False


def _has_agent_recovery(episode: Episode) -> bool:
    agent_calls = [entry for entry in episode.ledger if entry.side == "agent"]
    return measure_resilience(replace(episode, ledger=agent_calls)).recovered > 0


class EpisodeFilter:
    def __init__(self, results: ResultStream, dataset: Dataset, options: SftOptions) -> None:
        self._options = options
        self._tasks = results.tasks
        self._splits = SplitIndex(dataset, results.info)
        self._memberships: dict[str, SplitMembership] = {}
        self._is_baseline = any(
            "baseline" in label or "sees the answer" in label for label in results.info.labels
        )

    def get_exclusion_reason(self, episode: Episode) -> Reason | None:
        """Return the first reason to exclude `episode`, or None if it can be exported."""
        options = self._options
        if not episode.scored:
            return "unscored"
        if not is_success(episode.reward):
            return "failed"
        if episode.verified == 0:
            return "unverified"
        if self._is_baseline and not options.include_baselines:
            return "baseline"
        if not options.include_test and (membership := self._get_membership(episode.task_id)):
            return membership
        return "no_recovery" if options.recovered and not _has_agent_recovery(episode) else None

    def _get_membership(self, task_id: str) -> SplitMembership:
        if task_id not in self._memberships:
            self._memberships[task_id] = self._splits.get_membership(self._tasks[task_id])
        return self._memberships[task_id]
