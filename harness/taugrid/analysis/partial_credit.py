"""A run's mean partial credit and check counts. docs/statistics.md defines the metrics."""

from collections import Counter, defaultdict

from taugrid.analysis.estimators import estimate_mean
from taugrid.analysis.types import Estimate, PartialCreditMetrics
from taugrid.schema.episode import GRADED_ENDINGS, Episode
from taugrid.schema.results import ResultStream
from taugrid.scoring.credit import (
    CREDIT_FUNCTIONS,
    compute_change_credit,
    get_counted_checks,
    is_state_scored,
)
from taugrid_domains.kit.tasks import Component


class PartialCreditAccumulator:
    """Accumulates each metric in `CREDIT_FUNCTIONS` from scored episodes."""

    def __init__(self, run: ResultStream) -> None:
        self._tasks = run.tasks
        self._sums: dict[str, defaultdict[str, float]] = {
            name: defaultdict(float) for name in CREDIT_FUNCTIONS
        }
        self._episode_counts: dict[str, Counter[str]] = {name: Counter() for name in CREDIT_FUNCTIONS}
        self._incomplete_metrics: set[str] = set()
        self._check_counts: Counter[Component] = Counter()
        self._met_counts: Counter[Component] = Counter()

    def add_episode(self, episode: Episode) -> None:
        task = self._tasks[episode.task_id]
        for name, compute_credit in CREDIT_FUNCTIONS.items():
            if (credit := compute_credit(episode, task)) is not None:
                self._sums[name][episode.task_id] += credit
                self._episode_counts[name][episode.task_id] += 1
            elif compute_credit is not compute_change_credit or is_state_scored(task):
                self._incomplete_metrics.add(name)
        for check in get_counted_checks(episode) if episode.ending in GRADED_ENDINGS else ():
            self._check_counts[check.component] += 1
            self._met_counts[check.component] += bool(check.met)

    def _estimate_credit(self, name: str) -> Estimate | None:
        """Return None if an applicable episode lacks the metric: the others would be a biased sample."""
        sums, episode_counts = self._sums[name], self._episode_counts[name]
        if not episode_counts or name in self._incomplete_metrics:
            return None
        task_means = [sums[task_id] / episode_counts[task_id] for task_id in self._tasks if task_id in sums]
        return estimate_mean(task_means, episode_counts.total())

    def get_metrics(self) -> PartialCreditMetrics:
        return {
            "partial_credit": {name: self._estimate_credit(name) for name in CREDIT_FUNCTIONS},
            "checks": {
                component: {"checks": count, "met": self._met_counts[component]}
                for component, count in sorted(self._check_counts.items())
            },
        }
