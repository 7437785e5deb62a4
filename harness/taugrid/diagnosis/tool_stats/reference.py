"""The view of reference calls that were not made."""

from taugrid.diagnosis.tool_stats.call_log import CallLog, ViewContent, build_view, group_items
from taugrid.util.formatting import format_count, truncate_text
from taugrid_domains.kit.inputs import Json

QUESTION = "Which of the reference's calls are not made?"


def compute_view(log: CallLog) -> ViewContent:
    """Compute the recall of reference calls, regardless of whether the calls succeeded."""
    action_checks = [
        (episode_index, check)
        for episode_index, (episode, _) in enumerate(log.episodes)
        for check in episode.checks
        if check.component == "ACTION"
    ]
    if not action_checks:
        return build_view("The source has no checks on reference calls.")
    tools: list[Json] = []
    for tool, checks in group_items(action_checks, lambda item: item[1].subject.partition(" ")[0]).items():
        missed = [
            (episode_index, check)
            for episode_index, check in checks
            if not (check.met if check.verified is None else check.verified)
        ]
        tools.append(
            {
                "tool": tool,
                "kind": log.kinds.get(tool, "unknown"),
                "expected": len(checks),
                "missed": len(missed),
                "miss_rate": len(missed) / len(checks),
                "episodes": len({episode_index for episode_index, _ in missed}),
                "example": truncate_text(missed[0][1].subject.partition(" ")[2], 60) if missed else None,
            }
        )
    tools.sort(key=lambda row: -row["missed"])
    missed_count = sum(row["missed"] for row in tools)
    answer = f"{missed_count} of {format_count(len(action_checks), 'reference call')} had no match"
    answer += f", most often {tools[0]['tool']} ({tools[0]['missed']})." if missed_count else "."
    return build_view(answer, {"expected": len(action_checks), "missed": missed_count}, tools=tools)
