"""A run's official and verified scores, and the baselines that are shown beside them."""

from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Self

from taugrid.analysis.estimators import (
    Curve,
    TrialCounter,
    TrialCounts,
    compute_final_range,
    compute_standard_error,
    decompose_variance,
    estimate_pass_at_k,
    estimate_pass_hat_k,
)
from taugrid.analysis.types import BaselineScores, Completeness, CurveName, Curves, ScoreMetrics
from taugrid.schema.episode import Episode
from taugrid.schema.results import ResultStream


class ScoreAccumulator:
    """Accumulates per-task trial counts. It keeps no episodes, so memory does not grow with the trials."""

    def __init__(self, run: ResultStream) -> None:
        self.run = run
        self.episode_count = self.scored_count = self.unjudged_count = 0
        self._official_counter, self._verified_counter = TrialCounter(), TrialCounter()
        self._noop_scores: dict[str, tuple[float, float]] = {}
        self._transfer_scores: dict[str, tuple[float, float]] = {}

    @classmethod
    def from_results(cls, run: ResultStream) -> Self:
        """Create an accumulator that has read every episode of `run`."""
        scores = cls(run)
        for episode in run.episodes:
            scores.add_episode(episode)
        return scores

    def add_episode(self, episode: Episode) -> None:
        self.episode_count += 1
        if episode.scored:
            self.scored_count += 1
            self.unjudged_count += episode.unjudged
            self._official_counter.add_reward(episode.task_id, episode.reward)
            self._verified_counter.add_reward(episode.task_id, episode.verified)
            if episode.do_nothing:
                self._noop_scores[episode.task_id] = episode.do_nothing
                if episode.immediate_transfer:
                    self._transfer_scores[episode.task_id] = episode.immediate_transfer

    @property
    def official_counts(self) -> dict[str, TrialCounts]:
        return self._official_counter.get_counts(self.run.tasks)

    @property
    def verified_counts(self) -> dict[str, TrialCounts]:
        return self._verified_counter.get_counts(self.run.tasks)

    def _compute_completeness(self, tasks: list[TrialCounts]) -> Completeness:
        info = self.run.info
        task_count = max(len(self.run.tasks), info.split_size or 0)
        scored_count = sum(min(task.trials, info.trials) for task in tasks)
        expected_count = task_count * info.trials
        is_partial = 0 < scored_count < expected_count
        return {
            "complete": 0 < scored_count == expected_count,
            "coverage": scored_count / expected_count if expected_count > 0 else 0.0,
            "final_range": compute_final_range(tasks, task_count, info.trials) if is_partial else None,
        }

    def _average_baseline(self, scores_by_task: Mapping[str, tuple[float, float]]) -> BaselineScores | None:
        """Return None unless `scores_by_task` covers the same tasks as the no-op baseline."""
        if not scores_by_task or len(scores_by_task) < len(self._noop_scores):
            return None
        official, verified = map(fmean, zip(*scores_by_task.values(), strict=True))
        return {"reward": official, "verified": verified}

    def get_metrics(self) -> ScoreMetrics:
        run, info = self.run, self.run.info
        # Sorted, so that floating-point sums do not depend on the order of the source's tasks.
        task_ids = sorted(run.tasks)
        official = self._official_counter.get_counts(task_ids)
        verified = self._verified_counter.get_counts(task_ids)
        curves: dict[CurveName, Curve] = {
            "pass_hat_k": estimate_pass_hat_k(official),
            "verified_pass_hat_k": estimate_pass_hat_k(verified),
            "pass_at_k": estimate_pass_at_k(official),
            "verified_pass_at_k": estimate_pass_at_k(verified),
        }
        return {
            "source": run.source,
            "dataset": info.dataset,
            "domain": info.domain,
            "agent": info.agent,
            "agent_llm": info.agent_llm,
            "user": info.user,
            "user_llm": info.user_llm,
            "judge_llm": info.judge_llm,
            "labels": info.labels,
            "planned": max(len(run.tasks) * info.trials, self.episode_count),
            "episodes": self.episode_count,
            "scored": self.scored_count,
            "unscored": self.episode_count - self.scored_count,
            "passed": sum(task.passed for task in official.values()),
            "unjudged": self.unjudged_count,
            "tasks": len(official),
            "tasks_planned": len(run.tasks),
            "split_size": info.split_size,
            "trials": info.trials,
            **self._compute_completeness(list(official.values())),
            **serialize_curves(curves),
            "standard_error": compute_standard_error(list(official.values())),
            "verified_standard_error": compute_standard_error(list(verified.values())),
            "variance": decompose_variance(list(official.values())),
            "do_nothing": self._average_baseline(self._noop_scores),
            "immediate_transfer": self._average_baseline(self._transfer_scores),
        }


def serialize_curves(curves: Mapping[CurveName, Curve]) -> Curves:
    return {
        "pass_hat_k": curves["pass_hat_k"].scores,
        "verified_pass_hat_k": curves["verified_pass_hat_k"].scores,
        "pass_at_k": curves["pass_at_k"].scores,
        "verified_pass_at_k": curves["verified_pass_at_k"].scores,
        "intervals": {name: curve.intervals for name, curve in curves.items()},
    }


def is_transfer_higher(run: ScoreMetrics) -> bool:
    """Return whether an immediate transfer beats the no-op baseline in the official or verified score."""
    transfer, noop = run.get("immediate_transfer"), run["do_nothing"]
    return bool(transfer and noop and any(transfer[score] > noop[score] for score in transfer))


def select_baselines(run: ScoreMetrics, table_runs: Iterable[ScoreMetrics] = ()) -> dict[str, BaselineScores]:
    """Return the baselines to display beside the score of `run`, by label. Unknown scores are empty.

    Args:
        run: The run's metrics.
        table_runs: The metrics of every run in the same table, so that all rows get the same labels.
    """
    baselines = {"no-op baseline": run["do_nothing"] or {}}
    if any(map(is_transfer_higher, [run, *table_runs])):
        baselines["immediate transfer"] = run.get("immediate_transfer") or {}
    return baselines
