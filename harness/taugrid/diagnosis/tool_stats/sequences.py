"""The view of consecutive and repeated calls."""

from collections import Counter
from itertools import pairwise

from taugrid.diagnosis.tool_stats.call_log import MAX_ROWS, CallLog, ViewContent, build_view
from taugrid.util.formatting import format_count
from taugrid_domains.kit.toolkit import SIDES

QUESTION = "Which calls follow each other, and which are repeated?"


def compute_view(log: CallLog) -> ViewContent:
    """Count pairs of consecutive calls by the same side in the same episode."""
    pairs: Counter[tuple[str, str, str]] = Counter()
    repeats: Counter[tuple[str, str]] = Counter()
    retry_count = repeat_episode_count = 0
    for _, calls in log.episodes:
        has_repeat = False
        for side in SIDES:
            for first, second in pairwise(call for call in calls if call.side == side):
                pairs[side, first.tool, second.tool] += 1
                if first.tool == second.tool and first.canonical_arguments == second.canonical_arguments:
                    retry_count += first.failed_by_fault
                    repeats[side, first.tool] += not first.failed_by_fault
                    has_repeat |= not first.failed_by_fault
        repeat_episode_count += has_repeat
    if not (pair_count := pairs.total()):
        return build_view("No side made two calls in one episode.")
    metrics = {
        "pairs": pair_count,
        "same_tool_rate": sum(count for (_, first, second), count in pairs.items() if first == second)
        / pair_count,
        "identical_rate": repeats.total() / pair_count,
        "episodes_with_repeats": repeat_episode_count,
        "retries_after_faults": retry_count,
    }
    answer = (
        f"{metrics['same_tool_rate']:.0%} of consecutive calls use the same tool, and "
        f"{metrics['identical_rate']:.1%} are identical ({format_count(repeat_episode_count, 'episode')})."
    )
    return build_view(
        answer,
        metrics,
        pairs=[
            {"side": side, "first": first, "then": second, "count": count, "share": count / pair_count}
            for (side, first, second), count in pairs.most_common(MAX_ROWS)
        ],
        repeats=[
            {"tool": tool, "side": side, "count": count}
            for (side, tool), count in (+repeats).most_common(MAX_ROWS)
        ],
    )
