"""A run's recovery from injected faults, and their cost against a clean run. See docs/resilience.md."""

from array import array
from collections import Counter
from statistics import fmean
from typing import NamedTuple

from taugrid.analysis.estimators import rank_counts
from taugrid.analysis.types import FaultCostMetrics, ResilienceMetrics
from taugrid.schema.episode import Episode, is_success
from taugrid.schema.results import ResultStream
from taugrid_domains.kit.inputs import BadInput, Json

_SUMMED_FIELDS = ("incidents", "recovered", "blind_retries", "doubled_writes")
_FAULT_SETTINGS = ("faults", "max_faults", "transport")


class ResilienceAccumulator:
    """Accumulates fault and recovery totals from scored episodes."""

    def __init__(self) -> None:
        self._episode_count = 0
        self._fault_counts: Counter[str] = Counter()
        self._totals: Counter[str] = Counter()
        self._recovery_calls, self._recovery_seconds = array("d"), array("d")

    def add_episode(self, episode: Episode) -> None:
        if not ((resilience := episode.resilience) and resilience.faults):
            return
        self._episode_count += 1
        self._fault_counts.update(resilience.faults)
        self._totals.update({name: getattr(resilience, name) for name in _SUMMED_FIELDS})
        for recovery in resilience.recoveries:
            self._recovery_calls.append(recovery.calls)
            self._recovery_seconds.append(recovery.seconds)

    def get_metrics(self) -> ResilienceMetrics | None:
        """Return None if no episode had a fault."""
        if not self._episode_count:
            return None
        totals = self._totals
        return {
            "faults": rank_counts(self._fault_counts),
            "episodes_with_faults": self._episode_count,
            "incidents": totals["incidents"],
            "recovered": totals["recovered"],
            "blind_retries": totals["blind_retries"],
            "doubled_writes": totals["doubled_writes"],
            "recovery_rate": totals["recovered"] / totals["incidents"] if totals["incidents"] else None,
            "calls_to_recover": fmean(self._recovery_calls) if self._recovery_calls else None,
            "seconds_to_recover": fmean(self._recovery_seconds) if self._recovery_seconds else None,
        }


class _EpisodeSummary(NamedTuple):
    passed: bool
    call_count: int
    token_count: int


def _summarize_episode(episode: Episode) -> _EpisodeSummary | None:
    if not (episode.scored and episode.resilience):
        return None
    token_count = sum(
        usage.prompt_tokens + usage.completion_tokens
        for role, usage in episode.usage.items()
        if role != "judge"
    )
    return _EpisodeSummary(is_success(episode.reward), episode.resilience.calls, token_count)


def _get_non_fault_settings(run: ResultStream) -> Json:
    settings = {name: value for name, value in run.info.settings.items() if name not in _FAULT_SETTINGS}
    return {**settings.pop("fingerprints", {}), **settings}


class FaultCostAccumulator:
    """Pairs each scored episode of a run that has faults with the same task and trial of a clean run."""

    def __init__(self, faulty_run: ResultStream, clean_run: ResultStream) -> None:
        """Read the episodes of `clean_run`.

        Raises:
            BadInput: `clean_run` had faults, or differs from `faulty_run` in a setting unrelated to faults.
        """
        self._faulty_source, self._clean_source = faulty_run.source, clean_run.source
        self._clean_summaries: dict[tuple[str, int], _EpisodeSummary | None] = {}
        self._pair_count = 0
        self._sums: Counter[str] = Counter()
        had_faults = bool(clean_run.info.settings.get("faults"))
        for episode in clean_run.episodes:
            had_faults |= bool(episode.resilience and episode.resilience.faults)
            self._clean_summaries[episode.task_id, episode.trial] = _summarize_episode(episode)
        if had_faults:
            raise BadInput(f"{clean_run.source} had faults too. Compare with a run without --faults.")
        faulty_settings, clean_settings = map(_get_non_fault_settings, (faulty_run, clean_run))
        if differing_names := [
            name
            for name in faulty_settings | clean_settings
            if faulty_settings.get(name) != clean_settings.get(name)
        ]:
            raise BadInput(
                f"{clean_run.source} differs from {faulty_run.source} in {', '.join(differing_names)}, so "
                "faults would not be the only cause. Run the same command without --faults, and compare "
                "with that run."
            )

    def add_episode(self, episode: Episode) -> None:
        faulty = _summarize_episode(episode)
        if faulty and (clean := self._clean_summaries.get((episode.task_id, episode.trial))):
            self._pair_count += 1
            self._sums.update(
                passed=faulty.passed,
                clean_passed=clean.passed,
                extra_calls=faulty.call_count - clean.call_count,
                extra_tokens=faulty.token_count - clean.token_count,
            )

    def get_metrics(self) -> FaultCostMetrics:
        """Return the means over the paired episodes. Raises `BadInput` if there are none."""
        if not (pair_count := self._pair_count):
            raise BadInput(
                f"{self._faulty_source} and {self._clean_source} share no scored episode with a ledger. "
                "Finish both runs."
            )
        return {
            "source": self._clean_source,
            "pairs": pair_count,
            "pass_rate": self._sums["passed"] / pair_count,
            "clean_pass_rate": self._sums["clean_passed"] / pair_count,
            "extra_calls": self._sums["extra_calls"] / pair_count,
            "extra_tokens": self._sums["extra_tokens"] / pair_count,
        }
