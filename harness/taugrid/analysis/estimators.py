"""Estimators of scores and their uncertainty.

The sampling unit is the task, because the trials of one task are not independent.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from taugrid.analysis.types import Estimate, VarianceDecomposition
from taugrid.schema.episode import is_success

FloatArray = NDArray[np.float64]

ALPHA = 0.05
Z_CRITICAL = NormalDist().inv_cdf(1 - ALPHA / 2)
PRIOR_SUM_OF_SQUARES = 0.5
"""The squared deviations of one task that always passes and one that always fails, used as a prior."""


class TrialCounts(NamedTuple):
    """The numbers of passed and scored trials of one task."""

    passed: int
    trials: int

    @property
    def rate(self) -> float:
        return self.passed / self.trials


class TrialCounter:
    """Counts the passed and scored trials of each task."""

    def __init__(self) -> None:
        self._pass_counts: Counter[str] = Counter()
        self._trial_counts: Counter[str] = Counter()

    def add_reward(self, task_id: str, reward: float | None) -> None:
        if reward is not None:
            self._pass_counts[task_id] += is_success(reward)
            self._trial_counts[task_id] += 1

    def get_counts(self, task_ids: Iterable[str]) -> dict[str, TrialCounts]:
        """Return the counts in the order of `task_ids`, omitting tasks that have no scored trial."""
        return {
            task_id: TrialCounts(self._pass_counts[task_id], self._trial_counts[task_id])
            for task_id in task_ids
            if task_id in self._trial_counts
        }


class Curve(NamedTuple):
    """Scores and their 95% intervals, keyed by k as a string."""

    scores: dict[str, float]
    intervals: dict[str, list[float]]


def rank_counts(counts: Counter[str], limit: int | None = None) -> dict[str, int]:
    """Return the `limit` largest counts. Ties are sorted by name, so episode order has no effect."""
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:limit])


def _compute_intervals(
    values: FloatArray, episode_count: int, weights: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each row's mean and its Agresti-Coull bounds at the effective sample size."""
    mean = (values * weights).sum(axis=1) / weights.sum()
    effective_task_count = weights.sum() ** 2 / (weights**2).sum()
    sum_of_squares = (((values - mean[:, None]) * weights) ** 2).sum(axis=1) / (weights**2).mean()
    # The dispersion is 1 if every task always passes or always fails, so that more trials add nothing.
    max_sum_of_squares = len(weights) * mean * (1 - mean)
    dispersion = (sum_of_squares + PRIOR_SUM_OF_SQUARES) / (max_sum_of_squares + PRIOR_SUM_OF_SQUARES)
    sample_size = np.minimum(effective_task_count / dispersion, episode_count)
    centre = (mean * sample_size + Z_CRITICAL**2 / 2) / (sample_size + Z_CRITICAL**2)
    margin = Z_CRITICAL * np.sqrt(centre * (1 - centre) / (sample_size + Z_CRITICAL**2))
    return mean, np.maximum(centre - margin, 0), np.minimum(centre + margin, 1)


def estimate_mean(
    values: Sequence[float], episode_count: int, weights: Sequence[float] | None = None
) -> Estimate:
    """Estimate a mean over tasks, with its 95% interval.

    Args:
        values: One value from 0 to 1 for each task.
        episode_count: The number of observations behind `values`, which caps the effective sample size.
        weights: One weight for each task. By default the weights are equal.
    """
    weight_array = np.ones(len(values)) if weights is None else np.array(weights, float)
    arrays = _compute_intervals(np.array([values], float), episode_count, weight_array)
    mean, low, high = (array.item() for array in arrays)
    return {"tasks": len(values), "episodes": episode_count, "score": mean, "interval": [low, high]}


def estimate_success_rate(tasks: Sequence[TrialCounts], weights: Sequence[float] | None = None) -> Estimate:
    """Estimate pass^1, optionally with one weight for each task."""
    return estimate_mean([task.rate for task in tasks], sum(task.trials for task in tasks), weights)


def _estimate_curve(tasks: Mapping[str, TrialCounts], *, require_all: bool) -> Curve:
    if not tasks:
        return Curve({}, {})
    passed, trials = np.array(list(zip(*tasks.values(), strict=True)), float)
    # k stops at the minimum trial count, so that every point of the curve covers the same tasks.
    previous_draws = np.arange(trials.min())[:, None]
    # pass^k is P(all k draws pass), and pass@k is 1 - P(all k draws fail).
    matching = passed if require_all else trials - passed
    all_match = np.cumprod(np.maximum(matching - previous_draws, 0) / (trials - previous_draws), axis=0)
    values = all_match if require_all else np.vstack([passed / trials, 1 - all_match[1:]])
    mean, low, high = _compute_intervals(values, int(trials.sum()), np.ones(len(tasks)))
    k_values = [str(index + 1) for index in range(len(mean))]
    intervals = np.column_stack([low, high]).tolist()
    return Curve(dict(zip(k_values, mean.tolist(), strict=True)), dict(zip(k_values, intervals, strict=True)))


def estimate_pass_hat_k(tasks: Mapping[str, TrialCounts]) -> Curve:
    """Estimate pass^k: the probability that all k trials of a task pass, averaged over tasks."""
    return _estimate_curve(tasks, require_all=True)


def estimate_pass_at_k(tasks: Mapping[str, TrialCounts]) -> Curve:
    """Estimate pass@k: the probability that at least one of k trials passes, averaged over tasks."""
    return _estimate_curve(tasks, require_all=False)


def compute_standard_error(tasks: Sequence[TrialCounts]) -> float | None:
    """Return the standard error of pass^1, or None for fewer than two tasks."""
    if len(tasks) < 2:
        return None
    return float(np.std([task.rate for task in tasks], ddof=1) / np.sqrt(len(tasks)))


def compute_within_task_variance(tasks: Sequence[TrialCounts]) -> float | None:
    """Return the pooled variance of a trial around its task's pass rate, or None if no task was repeated."""
    degrees_of_freedom = sum(task.trials - 1 for task in tasks)
    if not degrees_of_freedom:
        return None
    return sum(task.passed * (1 - task.rate) for task in tasks) / degrees_of_freedom


def decompose_variance(tasks: Sequence[TrialCounts]) -> VarianceDecomposition | None:
    """Split an episode's variance into between-task and within-task parts, by the method of moments.

    Returns None if there are fewer than two tasks or no task was repeated.
    """
    if (within := compute_within_task_variance(tasks)) is None or len(tasks) < 2:
        return None
    passed, trials = np.array(tasks, float).T
    between = max(float(np.var(passed / trials, ddof=1) - within * np.mean(1 / trials)), 0.0)
    return {
        "between_tasks": between,
        "within_tasks": within,
        "share_between": between / (between + within) if between + within else None,
        "mixed_tasks": sum(0 < task.passed < task.trials for task in tasks),
    }


def compute_final_range(tasks: Sequence[TrialCounts], planned_tasks: int, planned_trials: int) -> list[float]:
    """Return pass^1 if every missing episode fails, and pass^1 if every missing episode passes."""
    passed = sum(task.passed / max(task.trials, planned_trials) for task in tasks)
    failed = sum((task.trials - task.passed) / max(task.trials, planned_trials) for task in tasks)
    return [passed / planned_tasks, (planned_tasks - failed) / planned_tasks]
