"""Significance tests and power analysis for two runs on the same tasks. See docs/statistics.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, sqrt

import numpy as np
from scipy import special

from taugrid.analysis.estimators import (
    ALPHA,
    PRIOR_SUM_OF_SQUARES,
    Z_CRITICAL,
    TrialCounts,
    compute_within_task_variance,
)
from taugrid.analysis.types import SampleSize

POWER = 0.8
_Z_SUM = Z_CRITICAL + float(special.ndtri(POWER))
_TARGET_DIFFERENCES = (0.2, 0.1, 0.05, 0.02, 0.01)
_MAX_TARGETS = 3


@dataclass(frozen=True)
class PairedTestResult:
    """The result of a paired test. `difference` is the pass^1 of `b` minus that of `a`."""

    a: Sequence[TrialCounts]
    b: Sequence[TrialCounts]
    difference: float
    interval: tuple[float, float]
    test_name: str
    p_value: float
    variance: float
    """The variance of the per-task difference."""
    step_size: float
    """The magnitude of a typical nonzero per-task difference. It is 1 with one trial per task."""

    def compute_detectable_difference(self) -> float | None:
        """Return the minimum true difference that is detected with probability `POWER`, or None if over 1."""
        task_count = len(self.a)
        # The second bound applies when the runs rarely disagree, since a difference adds its own variance.
        min_difference = max(
            _Z_SUM * sqrt(self.variance / task_count) + self.step_size / task_count,
            _Z_SUM**2 * self.step_size / task_count,
        )
        return min_difference if min_difference <= 1 else None

    def compute_sample_sizes(self) -> list[SampleSize]:
        """Return the sample sizes that would detect a few differences below the detectable one."""
        detectable_difference = self.compute_detectable_difference() or 1
        targets = [target for target in _TARGET_DIFFERENCES if target < detectable_difference]
        return [
            {
                "difference": target,
                "tasks": self._compute_required_tasks(target),
                "trials": self._compute_required_trials(target),
            }
            for target in targets[:_MAX_TARGETS]
        ]

    def _compute_required_tasks(self, target: float) -> int:
        scaled_deviation = _Z_SUM * sqrt(self.variance)
        root = (scaled_deviation + sqrt(scaled_deviation**2 + 4 * target * self.step_size)) / (2 * target)
        return ceil(max(root**2, _Z_SUM**2 * self.step_size / target))

    def _compute_required_trials(self, target: float) -> int | None:
        """Return None if the between-task variance alone is too large to detect `target`."""
        runs = self.a, self.b
        inverse_trials = [_compute_mean_inverse_trials(run) for run in runs]
        variances = [variance for variance in map(compute_within_task_variance, runs) if variance is not None]
        # Single trials cannot separate within-task from between-task variance, so assume the best case.
        within_variance = sum(variances) / len(variances) if variances else self.variance / 2
        between_variance = max(self.variance - within_variance * sum(inverse_trials), 0)
        variance_budget = len(self.a) * (target / _Z_SUM) ** 2 - between_variance
        if variance_budget <= 0 or not within_variance:
            return None
        return max(ceil(2 * within_variance / variance_budget), round(1 / max(inverse_trials)) + 1)


def _compute_mean_inverse_trials(tasks: Sequence[TrialCounts]) -> float:
    return float(np.mean([1 / task.trials for task in tasks]))


def compute_mcnemar_p_value(only_a: int, only_b: int) -> float:
    """Return the exact two-sided p-value, given the number of tasks that only each run passed."""
    if only_a == only_b:
        return 1.0
    return min(2 * float(special.bdtr(min(only_a, only_b), only_a + only_b, 0.5)), 1.0)


def compare_paired(a: Sequence[TrialCounts], b: Sequence[TrialCounts]) -> PairedTestResult:
    """Test for a difference in pass^1. `a` and `b` must hold the same tasks in the same order."""
    differences = np.array([task_b.rate - task_a.rate for task_a, task_b in zip(a, b, strict=True)])
    typical_magnitude = ((differences**2).sum() + PRIOR_SUM_OF_SQUARES) / (
        np.abs(differences).sum() + PRIOR_SUM_OF_SQUARES
    )
    step_size = max(float(typical_magnitude), *map(_compute_mean_inverse_trials, (a, b)))
    # Bonett-Price adjustment: one pseudo-observation per run maintains coverage when few tasks differ.
    padded = np.append(differences, [step_size, -step_size])
    centre, standard_error = float(padded.mean()), float(padded.std() / sqrt(len(padded)))
    degrees_of_freedom = len(padded) - 1
    margin = float(special.stdtrit(degrees_of_freedom, 1 - ALPHA / 2)) * standard_error
    if np.isin(differences, (-1, 0, 1)).all():
        test_name = "exact McNemar"
        p_value = compute_mcnemar_p_value(int((differences < 0).sum()), int((differences > 0).sum()))
    else:
        test_name = "paired t"
        p_value = 2 * float(special.stdtr(degrees_of_freedom, -abs(centre) / standard_error))
    difference = round(float(differences.mean()), 12) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
    interval = max(min(centre - margin, difference), -1.0), min(max(centre + margin, difference), 1.0)
    return PairedTestResult(a, b, difference, interval, test_name, p_value, float(padded.var()), step_size)


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Adjust `p_values` to control the family-wise error rate, keeping their order."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(float(p_value), 1.0) for p_value in adjusted[np.argsort(order)]]
