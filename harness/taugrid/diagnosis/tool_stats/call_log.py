"""The input and result types of the tool views, and the statistics that they share."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict, TypeVar

import numpy as np

from taugrid.diagnosis.calls import RecordedCall
from taugrid.schema.episode import Episode
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.toolkit import Kind, Side

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

MAX_ROWS = 10
"""The maximum number of rows in a ranked table."""

_MIN_TREND_SAMPLES = 10
_TREND_ALPHA = 0.05


class ViewContent(TypedDict):
    """The result of one view.

    A metric or column whose name ends in "rate" or "share" is a fraction. None means unknown.
    """

    answer: str
    """A summary in one or two sentences."""
    figures: Json
    """Scalar metrics by name."""
    tables: dict[str, list[Json]]


@dataclass(frozen=True)
class CallLog:
    """The scored episodes of a run, each with its calls."""

    episodes: list[tuple[Episode, list[RecordedCall]]]
    kinds: Mapping[str, Kind]

    @cached_property
    def calls(self) -> list[RecordedCall]:
        return [call for _, calls in self.episodes for call in calls]

    @cached_property
    def by_tool(self) -> dict[tuple[Side, str], list[RecordedCall]]:
        return group_items(self.calls, lambda call: (call.side, call.tool))


def group_items(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Group `items` by `key`, with the largest group first."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def compute_ratio(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None


def build_view(answer: str, metrics: Json | None = None, **tables: list[Json]) -> ViewContent:
    return {"answer": answer, "figures": metrics or {}, "tables": tables}


def compute_correlation(x_values: Sequence[float], y_values: Sequence[float]) -> float | None:
    """Return Pearson's r, or None if there are fewer than three samples or either variable is constant."""
    pair = np.array([x_values, y_values], dtype=float)
    return float(np.corrcoef(pair)[0, 1]) if len(x_values) > 2 and np.ptp(pair, axis=1).all() else None


def detect_trend(episode_values: Sequence[tuple[Episode, float]]) -> str | None:
    """Test a per-episode value for a trend over start time, using Kendall's tau.

    Returns "rising", "falling" or "none shown", or None if too few episodes have a start time.
    """
    samples = [(episode.started, value) for episode, value in episode_values if episode.started]
    if len(samples) < _MIN_TREND_SAMPLES:
        return None
    start_times, values = zip(*samples, strict=True)
    if len(set(values)) == 1 or len(set(start_times)) == 1:
        return "none shown"
    from scipy.stats import kendalltau  # This import takes half a second, and `show` does not need it.

    test = kendalltau(np.unique(start_times, return_inverse=True)[1], values)
    return "none shown" if test.pvalue >= _TREND_ALPHA else "rising" if test.statistic > 0 else "falling"
