"""The view of argument and result sizes, and of error rates by call complexity."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from taugrid.diagnosis.calls import RecordedCall
from taugrid.diagnosis.tool_stats.call_log import CallLog, ViewContent, build_view, compute_correlation
from taugrid_domains.kit.inputs import Json

QUESTION = "How large are arguments and results, and do complex calls fail more?"

_BYTES_PER_KIB = 1024
_LONG_STRING_LENGTH = 100
# Whole words, so that "author" and "keyboard" are not secrets.
_SENSITIVE_NAME_PATTERN = re.compile(
    r"(?:^|_)(?:password|key|secret|token|auth|credentials?|ssn|credit)(?:_|$)"
)


class _CallMeasurements(NamedTuple):
    arguments: float
    argument_bytes: float
    complexity: float
    result_characters: float
    refused: float
    faulted: float
    seconds: float


def _measure_call(call: RecordedCall) -> tuple[float, ...]:
    """Return the fields of `_CallMeasurements` as a plain tuple, which is faster to build."""
    values = (call.arguments or {}).values()
    complexity = 0.1 * len(values) + 0.1 * len(call.canonical_arguments) / _BYTES_PER_KIB
    for value in values:
        if isinstance(value, str):
            complexity += 0.15 * (len(value) > _LONG_STRING_LENGTH)
        elif isinstance(value, list | dict):
            complexity += 0.2
    length, seconds = (len(call.result.content), call.result.seconds) if call.result else (0, 0)
    return (
        len(values),
        len(call.canonical_arguments),
        min(1, complexity),
        length,
        call.refused,
        call.failed_by_fault,
        seconds,
    )


def _list_sensitive_arguments(calls: Sequence[RecordedCall]) -> str | None:
    names = {name for call in calls for name in call.arguments or ()}
    return ", ".join(sorted(name for name in names if _SENSITIVE_NAME_PATTERN.search(name.lower()))) or None


def compute_view(log: CallLog) -> ViewContent:
    if not log.calls:
        return build_view("No tool was called.")
    measurements_by_tool = {
        key: np.array(list(map(_measure_call, calls)), dtype=float) for key, calls in log.by_tool.items()
    }
    measurements = np.concatenate(list(measurements_by_tool.values()))
    _, argument_sizes, complexity, result_lengths, refused, faulted, seconds = measurements.T
    tools: list[Json] = []
    for (side, tool), rows in measurements_by_tool.items():
        mean, total = (
            _CallMeasurements(*map(float, rows.mean(axis=0))),
            _CallMeasurements(*map(float, rows.sum(axis=0))),
        )
        tools.append(
            {
                "tool": tool,
                "side": side,
                "arguments": mean.arguments,
                "argument_bytes": mean.argument_bytes,
                "complexity": mean.complexity,
                "result_characters": mean.result_characters,
                "result_share": total.result_characters / max(float(result_lengths.sum()), 1),
            }
        )
    tools.sort(key=lambda row: -row["result_share"])
    bands = {
        "up to 0.3": complexity <= 0.3,
        "up to 0.7": (complexity > 0.3) & (complexity <= 0.7),
        "above 0.7": complexity > 0.7,
    }
    is_unfaulted = faulted == 0
    metrics = {
        "mean_argument_bytes": float(argument_sizes.mean()),
        "arguments_over_1_kib": int((argument_sizes > _BYTES_PER_KIB).sum()),
        "mean_result_characters": float(result_lengths.mean()),
        "longest_result": int(result_lengths.max()),
        "sensitive_arguments": _list_sensitive_arguments(log.calls),
        "complexity_error_correlation": compute_correlation(
            complexity[is_unfaulted].tolist(), refused[is_unfaulted].tolist()
        ),
        "size_time_correlation": compute_correlation(
            argument_sizes[is_unfaulted].tolist(), seconds[is_unfaulted].tolist()
        ),
    }
    return build_view(
        f"{tools[0]['tool']} returns {tools[0]['result_share']:.0%} of all result text.",
        metrics,
        tools=tools,
        complexity=[
            {"complexity": band, "calls": int(mask.sum()), "error_rate": float(refused[mask].mean())}
            for band, is_in_band in bands.items()
            if (mask := is_in_band & is_unfaulted).any()
        ],
    )
