"""Terminal rendering of a run's metrics and of averages over domains."""

from collections.abc import Mapping, Sequence

from taugrid.analysis.metrics import format_heading
from taugrid.analysis.reliability import format_counts, format_run_notes
from taugrid.analysis.scores import select_baselines
from taugrid.analysis.types import (
    AverageMetrics,
    CostMetrics,
    CurveName,
    Curves,
    Estimate,
    LatencyMetrics,
    RunMetrics,
)
from taugrid.analysis.usage import PERCENTILES
from taugrid.util.formatting import (
    format_count,
    format_dollars,
    format_percentage,
    format_table,
    format_with_interval,
)
from taugrid.util.terminal import escape_control_characters

_MAX_CURVE_ROWS = 8
_CURVES_BY_PREFIX: dict[str, tuple[CurveName, CurveName]] = {
    "pass^": ("pass_hat_k", "verified_pass_hat_k"),
    "pass@": ("pass_at_k", "verified_pass_at_k"),
}


def format_summary(metrics: RunMetrics) -> str:
    """Format a run's coverage, scores, notes, faults and usage."""
    notes = [f"Endings: {format_counts(metrics['endings'])}"] if metrics["endings"] else []
    notes += [*format_run_notes(metrics), *metrics["hints"]]
    if metrics["unjudged"]:
        notes.append(f"{metrics['unjudged']} episodes had no judge, so their judged checks are excluded.")
    return _join_blocks(
        "\n".join(format_heading(metrics) + _format_coverage(metrics)),
        _format_scores(metrics),
        "\n".join(notes),
        _format_faults(metrics),
        _format_usage(metrics),
    )


def format_details(metrics: RunMetrics) -> str:
    """Format what `--details` adds: pass@k, variance, partial credit, breakdowns, calls, latency and cost."""
    partial_credit = {
        name.replace("_", " "): estimate for name, estimate in metrics["partial_credit"].items()
    }
    return _join_blocks(
        _format_curves(metrics, "pass@") if len(metrics["pass_at_k"]) > 1 else "",
        _format_variance(metrics),
        _format_estimates("partial credit", partial_credit, "score"),
        _format_estimates("category", metrics["by_category"]),
        _format_estimates("persona", metrics["by_persona"]),
        _format_estimates("writes needed", metrics["by_writes"]),
        _format_complexity(metrics),
        _format_checks_and_calls(metrics),
        _format_latency(metrics["latency"]),
        _format_cost(metrics["cost"]),
    )


def format_averages(averages: AverageMetrics) -> str:
    """Format the macro and micro averages of pass^k."""
    lines = [f"== Average over {', '.join(averages['domains'])}"]
    if averages["labels"]:
        lines.append(f"[{'; '.join(averages['labels'])}]")
    heading = "\n".join(lines + [f"Caution: {caution}" for caution in averages["cautions"]])
    if not averages["by_domain"]["pass_hat_k"]:
        return _join_blocks(heading, "A run has no score, so there is no average.")
    return _join_blocks(
        heading,
        _format_curves(averages["by_domain"], "pass^", title="macro average"),
        _format_curves(averages["by_task"], "pass^", title="micro average"),
    )


def _join_blocks(*blocks: str) -> str:
    return escape_control_characters("\n\n".join(filter(None, blocks)))


def _format_coverage(metrics: RunMetrics) -> list[str]:
    pending_count = metrics["planned"] - metrics["episodes"]
    lines = [
        f"{metrics['planned']} planned, {metrics['scored']} scored, {metrics['unscored']} unscored"
        + (f", {pending_count} not run" if pending_count else "")
        + f" ({format_count(metrics['tasks_planned'], 'task')} × {format_count(metrics['trials'], 'trial')})"
    ]
    if metrics["final_range"]:
        low, high = map(format_percentage, metrics["final_range"])
        lines += [
            f"INCOMPLETE: the metrics cover only {format_percentage(metrics['coverage'])} of the episodes, "
            f"on {metrics['tasks']} of {metrics['split_size'] or metrics['tasks_planned']} tasks.",
            f"Once the run is complete, the official pass^1 could be anywhere from {low} to {high}.",
        ]
    return lines + [f"  {count} unscored: {problem}" for problem, count in metrics["problems"].items()]


def _format_curves(
    curves: Curves, prefix: str, extra_rows: Sequence[Sequence[str]] = (), *, title: str = "score"
) -> str:
    """Format the official and verified curves of `prefix`, which is "pass^" or "pass@"."""

    def format_point(name: CurveName, k: str) -> str:
        return (
            format_with_interval(curves[name][k], curves["intervals"][name][k]) if k in curves[name] else "-"
        )

    official, verified = _CURVES_BY_PREFIX[prefix]
    k_values = list(curves[official])
    if len(k_values) > _MAX_CURVE_ROWS:
        k_values = [*k_values[: _MAX_CURVE_ROWS - 1], k_values[-1]]
    rows = [[prefix + k, format_point(official, k), format_point(verified, k)] for k in k_values]
    return format_table([*rows, *extra_rows], [f"{title} (95% interval)", "official", "verified"])


def _format_scores(metrics: RunMetrics) -> str:
    if not metrics["scored"]:
        return "No episode is scored, so there is no score."
    baseline_rows = [
        [label, format_percentage(scores.get("reward")), format_percentage(scores.get("verified"))]
        for label, scores in select_baselines(metrics).items()
    ]
    return _format_curves(metrics, "pass^", baseline_rows)


def _format_faults(metrics: RunMetrics) -> str:
    lines = []
    if resilience := metrics["resilience"]:
        lines.append(f"Faults: {format_counts(resilience['faults'])}")
        if resilience["incidents"]:
            lines.append(
                f"Failed calls recovered, with no write doubled: {resilience['recovered']} of "
                f"{resilience['incidents']} ({format_percentage(resilience['recovery_rate'])})"
            )
        if mean_calls := resilience["calls_to_recover"]:
            lines[-1] += (
                f", in {mean_calls:.1f} calls and {resilience['seconds_to_recover']:.2f} s on average"
            )
        lines.append(
            f"Writes: {resilience['blind_retries']} retried blind, "
            f"{resilience['doubled_writes']} applied twice"
        )
    if cost := metrics["against_clean"]:
        lines.append(
            f"Against the clean run, over {cost['pairs']} episodes: "
            f"{format_percentage(cost['clean_pass_rate'])} → {format_percentage(cost['pass_rate'])} passed, "
            f"{cost['extra_calls']:+.1f} calls and {cost['extra_tokens']:+,.0f} tokens per episode"
        )
    return "\n".join(lines)


def _format_usage(metrics: RunMetrics) -> str:
    rows = [
        [
            role,
            *(f"{usage[name]:,}" for name in ("requests", "prompt_tokens", "completion_tokens")),
            f"{usage['seconds']:,.1f}",
            "unknown" if usage["cost"] is None else format_dollars(usage["cost"]),
        ]
        for role, usage in metrics["usage"].items()
    ]
    headers = ["model", "requests", "tokens in", "tokens out", "seconds", "cost"]
    return format_table(rows, headers) if rows else ""


def _format_variance(metrics: RunMetrics) -> str:
    lines = []
    if (standard_error := metrics["standard_error"]) is not None:
        lines.append(f"Standard error of pass^1: {standard_error * 100:.1f} points")
    if variance := metrics["variance"]:
        lines.append(
            f"Variance: {variance['between_tasks']:.3f} between tasks, "
            f"{variance['within_tasks']:.3f} within; "
            f"{variance['mixed_tasks']} tasks both passed and failed"
        )
    return "\n".join(lines)


def _format_estimates(
    title: str, estimates: Mapping[str, Estimate | None], score_header: str = "pass^1"
) -> str:
    rows = [
        [name, estimate["tasks"], format_with_interval(estimate["score"], estimate["interval"])]
        for name, estimate in estimates.items()
        if estimate
    ]
    return format_table(rows, [title, "tasks", score_header]) if rows else ""


def _format_complexity(metrics: RunMetrics) -> str:
    estimates: dict[str, Estimate | None] = {}
    for quartile, estimate in metrics["by_complexity"].items():
        bounds = " to ".join(map(str, dict.fromkeys(estimate["complexity"] or [])))
        estimates[f"{quartile}: {bounds}" if bounds else quartile] = estimate
    estimates["all, weighted"] = metrics["complexity_weighted"]
    return _format_estimates("complexity", estimates)


def _format_checks_and_calls(metrics: RunMetrics) -> str:
    ratios = [
        (f"{component} checks met", counts["met"], counts["checks"])
        for component, counts in metrics["checks"].items()
    ]
    if recall := metrics["reference_recall"]:
        ratios.append(("reference reads made", recall["reads"]["made"], recall["reads"]["expected"]))
        ratios.append(("reference writes made", recall["writes"]["made"], recall["writes"]["expected"]))
    for side, totals in metrics["tool_calls"].items():
        ratios.append((f"{side}'s calls in error", totals["errors"], totals["calls"]))
        if totals["faulted"]:
            ratios.append((f"{side}'s calls failed by faults", totals["faulted"], totals["calls"]))
    rows = [
        [label, f"{count:,}", f"{total:,}", format_percentage(count / total)]
        for label, count, total in ratios
        if total
    ]
    return format_table(rows, ["checks and calls", "count", "of", "share"]) if rows else ""


def _format_latency(latency: LatencyMetrics) -> str:
    labelled_percentiles = [
        ("episode", latency["episodes"]),
        *((f"{role}'s model", percentiles) for role, percentiles in latency["models"].items()),
        *latency["tools"].items(),
    ]
    keys = [f"p{percentile}" for percentile in PERCENTILES]
    rows = [
        [label, f"{percentiles['count']:,}", *(f"{percentiles[key] * 1000:,.1f}" for key in keys)]
        for label, percentiles in labelled_percentiles
        if percentiles
    ]
    return format_table(rows, ["milliseconds", "count", *keys]) if rows else ""


def _format_cost(cost: CostMetrics) -> str:
    amounts = {"in total": cost["total"], "per episode": cost["per_episode"], "per pass": cost["per_pass"]}
    parts = [f"{format_dollars(amount)} {label}" for label, amount in amounts.items() if amount is not None]
    return f"Cost: {', '.join(parts)}" if parts else ""
