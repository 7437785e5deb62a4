"""Success rates by task category, persona, write count and complexity. See docs/statistics.md."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from taugrid.analysis.estimators import TrialCounter, TrialCounts, estimate_success_rate
from taugrid.analysis.types import BreakdownMetrics, ComplexityEstimate, Estimate
from taugrid.schema.episode import Episode
from taugrid.schema.results import ResultStream, is_placeholder
from taugrid_domains.kit.tasks import Task

Categories = Mapping[str, str | Sequence[str]]
"""One or more category names for each task id."""

_MAX_WRITE_GROUP = 4


def get_categories(task: Task, custom_categories: Categories | None = None) -> list[str]:
    """Return the sorted categories of `task`, from `custom_categories` if that is not None."""
    if custom_categories is None:
        names = (task.model_extra or {}).get("categories")
    else:
        names = custom_categories.get(task.id)
    if isinstance(names, str):
        return [names]
    return sorted(set(map(str, names))) if isinstance(names, Iterable) else []


def compute_complexity(task: Task) -> int | None:
    """Count the actions, facts and assertions that `task` requires. Return None for a placeholder task.

    Episodes are ignored, because an agent's failure would otherwise look like task difficulty.
    """
    if is_placeholder(task):
        return None
    criteria = task.criteria
    requirements = (
        criteria.actions,
        criteria.communicate_info,
        criteria.env_assertions,
        criteria.nl_assertions,
    )
    return max(sum(len(items or []) for items in requirements), 1)


def _estimate_by_group(
    counts_by_task: Mapping[str, TrialCounts],
    groups_by_task: Mapping[str, Sequence[str]],
    default_group: str = "unknown",
) -> dict[str, Estimate]:
    """Estimate each group's success rate. Ungrouped tasks are kept, since failure may be why they are."""
    counts_by_group: defaultdict[str, list[TrialCounts]] = defaultdict(list)
    for task_id, counts in counts_by_task.items():
        for group in groups_by_task.get(task_id) or [default_group]:
            counts_by_group[group].append(counts)
    if counts_by_group.keys() == {default_group}:
        return {}
    return {
        group: estimate_success_rate(counts_by_group[group])
        for group in sorted(counts_by_group, key=lambda group: (group == default_group, group))
    }


def _estimate_by_complexity(
    counts_by_task: Mapping[str, TrialCounts], complexity_by_task: Mapping[str, int]
) -> dict[str, ComplexityEstimate]:
    """Estimate each complexity quartile's success rate. Ties share a quartile; empty ones are omitted."""
    if not complexity_by_task:
        return {}
    complexities = list(complexity_by_task.values())
    indexes = np.searchsorted(np.quantile(complexities, [0.25, 0.5, 0.75]), complexities).tolist()
    quartiles = {
        task_id: [f"Q{index + 1}"] for task_id, index in zip(complexity_by_task, indexes, strict=True)
    }
    estimates: dict[str, ComplexityEstimate] = {}
    for quartile, estimate in _estimate_by_group(counts_by_task, quartiles).items():
        values = [value for task_id, value in complexity_by_task.items() if quartiles[task_id] == [quartile]]
        estimates[quartile] = {**estimate, "complexity": [min(values), max(values)] if values else None}
    return estimates


class BreakdownAccumulator:
    """Accumulates the success rates of groups of tasks from scored episodes."""

    def __init__(self, run: ResultStream, categories: Categories | None) -> None:
        self._tasks, self._categories = run.tasks, categories
        self._counters_by_persona: defaultdict[str, TrialCounter] = defaultdict(TrialCounter)
        self._write_counts: dict[str, int] = {}

    def add_episode(self, episode: Episode) -> None:
        if episode.persona:
            self._counters_by_persona[episode.persona].add_reward(episode.task_id, episode.reward)
        if episode.recall:
            self._write_counts[episode.task_id] = episode.recall.writes

    def get_metrics(self, counts_by_task: Mapping[str, TrialCounts]) -> BreakdownMetrics:
        """Return the breakdowns of `counts_by_task`, the official trial counts of the scored tasks."""
        complexity_by_task = {
            task_id: complexity
            for task_id, task in self._tasks.items()
            if (complexity := compute_complexity(task))
        }
        categories_by_task = {
            task_id: get_categories(self._tasks[task_id], self._categories) for task_id in counts_by_task
        }
        write_groups = {
            task_id: [str(count) if count < _MAX_WRITE_GROUP else f"{_MAX_WRITE_GROUP}+"]
            for task_id, count in self._write_counts.items()
        }
        weighted_estimate = None
        if counts_by_task and counts_by_task.keys() <= complexity_by_task.keys():
            weights = [complexity_by_task[task_id] for task_id in counts_by_task]
            weighted_estimate = estimate_success_rate(list(counts_by_task.values()), weights)
        return {
            "by_category": _estimate_by_group(counts_by_task, categories_by_task, "uncategorised"),
            "by_persona": {
                persona: estimate_success_rate(list(counter.get_counts(counts_by_task).values()))
                for persona, counter in sorted(self._counters_by_persona.items())
            },
            "by_writes": _estimate_by_group(counts_by_task, write_groups),
            "by_complexity": _estimate_by_complexity(counts_by_task, complexity_by_task),
            "complexity_weighted": weighted_estimate,
        }
