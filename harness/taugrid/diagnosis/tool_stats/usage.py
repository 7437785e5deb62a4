"""The view of call counts by tool and by side."""

from collections import Counter

import numpy as np

from taugrid.diagnosis.tool_stats.call_log import CallLog, ViewContent, build_view, compute_ratio, group_items
from taugrid.schema.episode import is_success
from taugrid.util.formatting import format_count
from taugrid_domains.kit.inputs import Json

QUESTION = "Which tools are used, and by whom?"


def _compute_concentration(counts: list[int]) -> Json:
    shares = np.sort(counts) / sum(counts)
    ranks = np.arange(1, len(shares) + 1)
    return {
        "top_tool_share": float(shares[-1]),
        "entropy": float(shares @ np.log(1 / shares)),
        "gini": float((2 * ranks - len(shares) - 1) @ shares / len(shares)),
    }


def compute_view(log: CallLog) -> ViewContent:
    if not (call_count := len(log.calls)):
        return build_view("No tool was called.")
    episode_counts: Counter[object] = Counter()
    pass_counts: Counter[object] = Counter()
    for episode, calls in log.episodes:
        episode_counts.update(used_tools := {(call.side, call.tool) for call in calls})
        pass_counts.update(used_tools if is_success(episode.reward) else ())
    tools: list[Json] = [
        {
            "tool": tool,
            "side": side,
            "kind": calls[0].kind or "unknown",
            "calls": len(calls),
            "share": len(calls) / call_count,
            "episodes": episode_counts[side, tool],
            "episode_pass_rate": pass_counts[side, tool] / episode_counts[side, tool],
        }
        for (side, tool), calls in log.by_tool.items()
    ]
    sides = [
        {
            "side": side,
            "calls": sum(row["calls"] for row in rows),
            "reads": sum(row["calls"] for row in rows if row["kind"] == "read"),
            "writes": sum(row["calls"] for row in rows if row["kind"] == "write"),
            "top_tools": ", ".join(row["tool"] for row in rows[:3]),
        }
        for side, rows in group_items(tools, lambda row: row["side"]).items()
    ]
    metrics = {
        "calls": call_count,
        "tools": len(tools),
        "calls_per_episode": compute_ratio(call_count, len(log.episodes)),
        **_compute_concentration([row["calls"] for row in tools]),
    }
    answer = (
        f"{format_count(call_count, 'call')} went to {format_count(len(tools), 'tool')}, "
        f"most often {tools[0]['tool']} ({tools[0]['share']:.0%})."
    )
    return build_view(answer, metrics, tools=tools, sides=sides)
