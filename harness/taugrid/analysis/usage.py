"""A run's resource usage: tokens, cost, latency and tool calls."""

from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from taugrid.analysis.types import (
    LatencyMetrics,
    LatencyPercentiles,
    RecallCounts,
    ReferenceRecall,
    ToolCallMetrics,
    UsageMetrics,
)
from taugrid.schema.episode import CallCounts, Episode, Recall, Role, is_success
from taugrid.schema.messages import Usage
from taugrid.schema.results import ResultStream
from taugrid_domains.kit.inputs import BadInput, format_validation_error
from taugrid_domains.kit.toolkit import SIDES, Side

PERCENTILES = (50, 90, 95, 99)


class Price(BaseModel):
    """A model's prices in US dollars per million tokens."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    input: float = Field(ge=0, le=1e9)
    output: float = Field(ge=0, le=1e9)


Prices = str | Path | Mapping[str, Price | Mapping[str, float]]
"""Prices by model name, or the path of a YAML or JSON file that holds them."""


def load_prices(prices: Prices) -> dict[str, Price]:
    """Validate `prices`, reading the file first if it is a path. Raises `BadInput` if they are invalid."""
    from taugrid.util.yaml import read_settings

    source, content = (
        ("prices", prices) if isinstance(prices, Mapping) else (prices, read_settings(Path(prices)))
    )
    try:
        return TypeAdapter(dict[str, Price]).validate_python(content)
    except ValidationError as error:
        raise BadInput(
            f"{source}: {format_validation_error(error)}. Set each model's price in dollars per million "
            'tokens, such as "gpt-4.1: {input: 2, output: 8}".'
        ) from None


def get_price(model: str | None, prices: Mapping[str, Price]) -> Price | None:
    """Look up `model` by its full name, then by its name without the provider prefix."""
    return (prices.get(model) or prices.get(model.partition("/")[2])) if model else None


def apply_price(usage: Usage, price: Price | None) -> Usage:
    """Return `usage` with its cost recomputed from `price`, or unchanged if `price` is None."""
    if price is None:
        return usage
    cost = (usage.prompt_tokens * price.input + usage.completion_tokens * price.output) / 1e6
    # If the server reported no tokens for its requests, the cost is unknown rather than zero.
    return replace(usage, cost=cost if usage.prompt_tokens or not usage.requests else None)


class UsageAccumulator:
    """Accumulates tokens and cost from all episodes, since unscored episodes are billed too."""

    def __init__(self, run: ResultStream, prices: Mapping[str, Price]) -> None:
        self._run, self._prices = run, prices
        self._episode_count = self._pass_count = 0
        # Summed by task, so that rounding is the same whether episodes are ordered by task or by trial.
        self._usage_by_task: defaultdict[str, defaultdict[Role, Usage]] = defaultdict(
            lambda: defaultdict(Usage)
        )

    def add_episode(self, episode: Episode) -> None:
        self._episode_count += 1
        self._pass_count += is_success(episode.reward)
        for role, usage in episode.usage.items():
            self._usage_by_task[episode.task_id][role] += usage

    def get_metrics(self) -> UsageMetrics:
        totals: defaultdict[Role, Usage] = defaultdict(Usage)
        for task_id in sorted(self._usage_by_task):
            for role, usage in self._usage_by_task[task_id].items():
                totals[role] += usage
        custom_prices = {
            role: get_price(getattr(self._run.info, f"{role}_llm"), self._prices) for role in totals
        }
        priced_usage = {role: apply_price(usage, custom_prices[role]) for role, usage in totals.items()}
        total_cost = sum(priced_usage.values(), Usage()).cost if priced_usage else None
        return {
            "usage": {role: asdict(usage) for role, usage in priced_usage.items()},
            "cost": {
                "total": total_cost,
                "per_episode": None if total_cost is None else total_cost / self._episode_count,
                "per_pass": total_cost / self._pass_count
                if total_cost is not None and self._pass_count
                else None,
                "own_prices": [role for role, price in custom_prices.items() if price],
            },
        }


def _compute_percentiles(seconds: Sequence[float]) -> LatencyPercentiles:
    values = np.percentile(seconds, PERCENTILES).tolist()
    return {
        "count": len(seconds),
        **{f"p{percentile}": value for percentile, value in zip(PERCENTILES, values, strict=True)},
    }


def _compute_percentiles_by_name(samples: Mapping[str, Sequence[float]]) -> dict[str, LatencyPercentiles]:
    return {name: _compute_percentiles(seconds) for name, seconds in sorted(samples.items()) if seconds}


class LatencyAccumulator:
    """Accumulates latencies in seconds. Exact percentiles need every sample, at 8 bytes each."""

    def __init__(self) -> None:
        self._episode_seconds = array("d")
        self._model_seconds: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        self._tool_seconds: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))

    def add_episode(self, episode: Episode) -> None:
        if episode.seconds:
            self._episode_seconds.append(episode.seconds)
        if activity := episode.activity:
            for side, seconds in activity.model_seconds.items():
                self._model_seconds[side].fromlist(seconds)
            for tool, seconds in activity.tool_seconds.items():
                self._tool_seconds[tool].fromlist(seconds)
        if (judge_usage := episode.usage.get("judge")) and judge_usage.seconds:
            self._model_seconds["judge"].append(judge_usage.seconds)

    def get_metrics(self) -> LatencyMetrics:
        return {
            "episodes": _compute_percentiles(self._episode_seconds) if self._episode_seconds else None,
            "models": _compute_percentiles_by_name(self._model_seconds),
            "tools": _compute_percentiles_by_name(self._tool_seconds),
        }


def _compute_recall(expected_count: int, made_count: int) -> RecallCounts:
    recall = made_count / expected_count if expected_count else None
    return {"expected": expected_count, "made": made_count, "recall": recall}


class ToolCallAccumulator:
    """Accumulates the recall of reference calls and each side's call and error counts."""

    def __init__(self) -> None:
        self._recall_episode_count = self._activity_episode_count = 0
        self._recall = Recall(0, 0, 0, 0)
        self._call_counts: dict[Side, CallCounts] = {side: CallCounts() for side in SIDES}

    def add_episode(self, episode: Episode) -> None:
        if recall := episode.recall:
            self._recall_episode_count += 1
            self._recall.reads += recall.reads
            self._recall.reads_made += recall.reads_made
            self._recall.writes += recall.writes
            self._recall.writes_made += recall.writes_made
        if episode.activity:
            self._activity_episode_count += 1
            for side, counts in episode.activity.calls.items():
                totals = self._call_counts[side]
                totals.made += counts.made
                totals.errors += counts.errors
                totals.faulted += counts.faulted

    def get_metrics(self) -> ToolCallMetrics:
        recall: ReferenceRecall = {
            "episodes": self._recall_episode_count,
            "reads": _compute_recall(self._recall.reads, self._recall.reads_made),
            "writes": _compute_recall(self._recall.writes, self._recall.writes_made),
        }
        return {
            "reference_recall": recall if self._recall_episode_count else None,
            "tool_calls": {
                side: {
                    "calls": counts.made,
                    "per_episode": counts.made / self._activity_episode_count,
                    "errors": counts.errors,
                    "error_rate": counts.errors / counts.made,
                    "faulted": counts.faulted,
                }
                for side, counts in self._call_counts.items()
                if counts.made
            },
        }
