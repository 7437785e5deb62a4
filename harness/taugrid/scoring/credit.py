"""Partial credit for one episode. Each measure is in [0, 1], or None if the episode lacks the data for it."""

from collections.abc import Callable

from taugrid.schema.episode import GRADED_ENDINGS, Check, Episode, is_success
from taugrid_domains.kit.tasks import Task


def get_counted_checks(episode: Episode) -> list[Check]:
    """Return the checks that affect the reward and have a verdict."""
    return [check for check in episode.checks if check.scoring and check.met is not None]


def is_state_scored(task: Task) -> bool:
    """Return whether the final database state affects the reward of `task`."""
    criteria = task.criteria
    has_expected_state = criteria.actions is not None or criteria.env_assertions is not None
    return has_expected_state and "DB" in criteria.reward_basis


def _compute_credit_from_checks(
    episode: Episode, task: Task, compute_fraction: Callable[[list[Check]], float]
) -> float | None:
    if episode.ending not in GRADED_ENDINGS:
        return 0.0
    if is_success(episode.reward):
        return 1.0
    checks = get_counted_checks(episode)
    # τ¹ records no database check for a task that has outputs, and CSV has no checks at all.
    if not checks or (is_state_scored(task) and all(check.component != "DB" for check in checks)):
        return None
    return compute_fraction(checks)


def compute_per_check_credit(episode: Episode, task: Task) -> float | None:
    """Return the fraction of scoring checks that passed."""
    return _compute_credit_from_checks(
        episode, task, lambda checks: sum(bool(check.met) for check in checks) / len(checks)
    )


def compute_count_weighted_credit(episode: Episode, task: Task) -> float | None:
    """Return the fraction of scoring checks whose whole component passed."""

    def compute_fraction(checks: list[Check]) -> float:
        failed_components = {check.component for check in checks if not check.met}
        return sum(check.component not in failed_components for check in checks) / len(checks)

    return _compute_credit_from_checks(episode, task, compute_fraction)


def compute_change_credit(episode: Episode, task: Task) -> float | None:
    """Return (expected database changes made - unexpected changes) / expected changes, at least 0."""
    if (progress := episode.progress) is None or not is_state_scored(task):
        return None
    if episode.ending not in GRADED_ENDINGS:
        return 0.0
    if not progress.expected:
        return float(not progress.unwanted)
    return max(progress.made - progress.unwanted, 0) / progress.expected


CREDIT_FUNCTIONS = {
    "per_check": compute_per_check_credit,
    "count_weighted": compute_count_weighted_credit,
    "changes": compute_change_credit,
}
