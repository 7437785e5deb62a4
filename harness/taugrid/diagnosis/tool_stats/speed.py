"""The view of call latency."""

import heapq
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np

from taugrid.diagnosis.calls import RecordedCall
from taugrid.diagnosis.tool_stats.call_log import (
    MAX_ROWS,
    CallLog,
    ViewContent,
    build_view,
    compute_ratio,
    detect_trend,
    group_items,
)
from taugrid.util.formatting import format_count
from taugrid_domains.kit.inputs import Json

QUESTION = "Where does the time in tools go?"

_SLOW_CALL_MS = 1000
_HOUR_PREFIX_LENGTH = len("2026-01-01T00")


def _list_durations_ms(calls: Iterable[RecordedCall]) -> list[float]:
    return [1000 * call.result.seconds for call in calls if call.result and call.result.seconds]


def _summarize_durations(durations: Sequence[float]) -> Json:
    median, p95, p99, maximum = map(float, np.percentile(durations, [50, 95, 99, 100]))
    return {
        "calls": len(durations),
        "mean_ms": fmean(durations),
        "median_ms": median,
        "p95_ms": p95,
        "p99_ms": p99,
        "max_ms": maximum,
        "total_seconds": sum(durations) / 1000,
    }


def compute_view(log: CallLog) -> ViewContent:
    if not (durations := _list_durations_ms(log.calls)):
        return build_view("The source records no call times.")
    tools: list[Json] = [
        {"tool": tool, "side": side, **_summarize_durations(group_durations)}
        for (side, tool), calls in log.by_tool.items()
        if (group_durations := _list_durations_ms(calls))
    ]
    tools.sort(key=lambda row: -row["total_seconds"])
    slow_calls = [
        {
            "tool": call.tool,
            "ms": 1000 * call.result.seconds,
            "fault": call.fault,
            "task_id": episode.task_id,
            "trial": episode.trial,
            "position": call.position,
        }
        for episode, calls in log.episodes
        for call in calls
        if call.result and 1000 * call.result.seconds > _SLOW_CALL_MS
    ]
    timed_episodes = [
        (episode, group_durations)
        for episode, calls in log.episodes
        if (group_durations := _list_durations_ms(calls))
    ]
    episodes_by_hour = group_items(timed_episodes, lambda item: (item[0].started or "")[:_HOUR_PREFIX_LENGTH])
    failed_durations = _list_durations_ms(call for call in log.calls if call.refused or call.failed_by_fault)
    metrics = _summarize_durations(durations) | {
        "failed_mean_ms": compute_ratio(sum(failed_durations), len(failed_durations)),
        "episode_time_share": compute_ratio(
            sum(durations) / 1000, sum(episode.seconds for episode, _ in timed_episodes)
        ),
        "slow_calls": len(slow_calls),
        "trend": detect_trend(
            [(episode, fmean(group_durations)) for episode, group_durations in timed_episodes]
        ),
    }
    answer = (
        f"The median call took {metrics['median_ms']:.1f} ms, and "
        f"{format_count(len(slow_calls), 'call')} took over a second. Most time went to {tools[0]['tool']}."
    )
    return build_view(
        answer,
        metrics,
        tools=tools,
        slowest=heapq.nlargest(MAX_ROWS, slow_calls, key=lambda row: row["ms"]),
        hours=[
            {
                "hour": hour,
                **_summarize_durations(
                    [
                        duration
                        for _, group_durations in episodes_by_hour[hour]
                        for duration in group_durations
                    ]
                ),
            }
            for hour in sorted(filter(None, episodes_by_hour))
        ],
    )
