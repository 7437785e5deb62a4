"""Terminal output of `taugrid rescore`."""

from typing import Literal

from taugrid.cli.text.metrics import format_summary
from taugrid.formats.rescore import EpisodeFindings, RescoreFindings, Status
from taugrid.util.terminal import escape_control_characters

_MAX_LISTED_OUTPUTS = 5
_STATUS_DESCRIPTIONS: dict[Status, str] = {
    "changed": "changed",
    "needs_judge": "cannot be scored without a judge",
    "new": "had no recorded reward",
    "unscored": "are unscored",
}


_ScoreKey = Literal["recorded", "reward", "verified"]


def _format_score_changes(
    title: str,
    rows: list[EpisodeFindings],
    old_key: _ScoreKey,
    new_key: _ScoreKey,
    reasons_key: Literal["why_changed", "why_flipped"],
) -> str:
    lines = []
    for row in rows:
        if reasons := row[reasons_key]:
            lines.append(
                f"  task {row['task_id']}, trial {row['trial']}: {row[old_key]:g} → {row[new_key]:g}"
            )
            lines += [f"    {' '.join(reason.split())}" for reason in reasons]
    return "\n".join([title, *lines]) if lines else ""


def _format_output_differences(rows: list[EpisodeFindings]) -> str:
    """List only the first difference of each episode, since later ones are often caused by the first."""
    lines = []
    for row in rows:
        for first in row["output_differences"][:1]:
            subject = f"task {row['task_id']}, trial {row['trial']}: {first['tool']} {first['field']}".strip()
            lines.append(f"  {subject}: {first['recorded']} → {first['replayed']}")
    if omitted := lines[_MAX_LISTED_OUTPUTS:]:
        lines[_MAX_LISTED_OUTPUTS:] = [f"  and {len(omitted)} more episodes, which --json lists"]
    return "\n".join(["Tool outputs that differ (recorded → replayed)", *lines]) if lines else ""


def _format_totals(findings: RescoreFindings) -> str:
    counts, flips = findings["counts"], findings["flips"]
    if not findings["episodes"]:
        return ""
    task_source = "the current tasks" if findings["current_tasks"] else "the source's tasks"
    parts = [
        f"{counts[status]} {description}"
        for status, description in _STATUS_DESCRIPTIONS.items()
        if counts[status]
    ]
    if recorded_count := counts["same"] + counts["changed"] + counts["needs_judge"]:
        parts.insert(
            0, f"{counts['same']} of {recorded_count} recorded rewards reproduce against {task_source}"
        )
    lines = [
        "; ".join(parts) + ".",
        f"The verified score flips {flips['to_pass']} episodes to pass and {flips['to_fail']} to fail.",
    ]
    if findings["metrics"]["unjudged"]:
        lines.append("To score the judged checks that have no recorded verdict, set --judge-llm.")
    return "\n".join(lines)


def format_rescore_summary(findings: RescoreFindings) -> str:
    """Format `findings`, which must include "metrics"."""
    rows = findings["episodes"]
    blocks = [
        _format_score_changes("Changed (recorded → now)", rows, "recorded", "reward", "why_changed"),
        _format_score_changes("Flipped (official → verified)", rows, "reward", "verified", "why_flipped"),
        _format_output_differences(rows),
        format_summary(findings["metrics"]),
        "\n".join([_format_totals(findings), *findings["notes"]]).strip(),
    ]
    return escape_control_characters("\n\n".join(filter(None, blocks)))
