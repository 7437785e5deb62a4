"""The view of tool errors, by tool, kind, type and message."""

import re
from collections import Counter
from collections.abc import Sequence

from taugrid.analysis.estimators import estimate_mean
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
from taugrid.util.formatting import format_count, truncate_text
from taugrid_domains.kit.inputs import Json

QUESTION = "Which calls fail, and why?"

_IDENTIFIER_PATTERN = re.compile(r"[\w#@.-]*\d[\w@]*(?:[.-]\w+)*")
_ERROR_TYPE_PATTERNS = {
    "timeout": re.compile(r"timeout|timed out"),
    "connection": re.compile(r"connection"),
    "permission": re.compile(r"permission|forbidden"),
    "not found": re.compile(r"not found"),
    "invalid arguments": re.compile(r"validation|invalid|argument"),
}


def _count_errors(calls: Sequence[RecordedCall]) -> Json:
    """Count calls and errors. The error rate excludes injected faults, which are not the caller's doing."""
    error_count = sum(call.refused for call in calls)
    fault_count = sum(call.failed_by_fault for call in calls)
    result_count = sum(call.result is not None for call in calls) - fault_count
    return {
        "calls": len(calls),
        "errors": error_count,
        "error_rate": compute_ratio(error_count, result_count),
        "faulted": fault_count,
    }


def _normalize_error_message(call: RecordedCall) -> str:
    return _IDENTIFIER_PATTERN.sub("…", truncate_text(call.result.content if call.result else "", 80))


def _classify_error(call: RecordedCall) -> str:
    if call.kind is None:
        return "unknown tool"
    text = call.result.content.lower() if call.result else ""
    return next((name for name, pattern in _ERROR_TYPE_PATTERNS.items() if pattern.search(text)), "refused")


def compute_view(log: CallLog) -> ViewContent:
    if not log.calls:
        return build_view("No tool was called.")
    errors_by_task: Counter[str] = Counter()
    results_by_task: Counter[str] = Counter()
    episode_rates = []
    for episode, calls in log.episodes:
        if count := sum(call.result is not None and not call.failed_by_fault for call in calls):
            errors_by_task[episode.task_id] += (error_count := sum(call.refused for call in calls))
            results_by_task[episode.task_id] += count
            episode_rates.append((episode, error_count / count))
    low = high = None
    if results_by_task:  # Calls are not independent, so the interval is clustered by task.
        rates = [errors_by_task[task_id] / count for task_id, count in results_by_task.items()]
        low, high = estimate_mean(rates, results_by_task.total(), list(results_by_task.values()))["interval"]
    metrics = _count_errors(log.calls) | {
        "lowest_error_rate": low,
        "highest_error_rate": high,
        "episodes_with_errors": sum(rate > 0 for _, rate in episode_rates),
        "trend": detect_trend(episode_rates),
    }
    tools = [
        {"tool": tool, "side": side, **_count_errors(calls)} for (side, tool), calls in log.by_tool.items()
    ]
    tools = sorted((row for row in tools if row["errors"] or row["faulted"]), key=lambda row: -row["errors"])
    refused_calls = [call for call in log.calls if call.refused]
    answer = f"{len(refused_calls)} of {format_count(len(log.calls), 'call')} got an error from the tool"
    answer += f", most often from {tools[0]['tool']} ({tools[0]['errors']})." if refused_calls else "."
    if metrics["faulted"]:
        answer += f" Injected faults failed {metrics['faulted']} more."
    messages = group_items(refused_calls, lambda call: (call.tool, _normalize_error_message(call)))
    return build_view(
        answer,
        metrics,
        tools=tools,
        kinds=[
            {"side": side, "kind": kind or "unknown", **_count_errors(calls)}
            for (side, kind), calls in group_items(log.calls, lambda call: (call.side, call.kind)).items()
        ],
        types=[
            {"type": name, "errors": len(calls)}
            for name, calls in group_items(refused_calls, _classify_error).items()
        ],
        messages=[
            {"tool": tool, "message": message, "errors": len(calls)}
            for (tool, message), calls in list(messages.items())[:MAX_ROWS]
        ],
    )
