"""Terminal rendering of a comparison of runs."""

from taugrid.analysis.comparison import (
    format_p_value,
    format_points,
    format_setting_difference,
    format_task_ids,
)
from taugrid.analysis.metrics import format_heading
from taugrid.analysis.types import Comparison, PairComparison
from taugrid.util.formatting import format_percentage, format_table, format_with_interval
from taugrid.util.terminal import escape_control_characters


def format_comparison(comparison: Comparison) -> str:
    """Format two runs in detail, or more runs as a table with one row per pair."""
    runs = comparison["runs"]
    heading = "\n".join(f"{name}  {run['source']}\n   {format_heading(run)[0]}" for name, run in runs.items())
    blocks = _format_single_pair(comparison) if len(runs) == 2 else _format_all_pairs(comparison)
    return escape_control_characters("\n\n".join(filter(None, [heading, *blocks])))


def _format_single_pair(comparison: Comparison) -> list[str]:
    estimates = {comparison["a"]: comparison["score_a"], comparison["b"]: comparison["score_b"]}
    rows = [
        [name, format_with_interval(estimate["score"], estimate["interval"]), estimate["episodes"]]
        for name, estimate in estimates.items()
    ]
    headers = [f"on {comparison['tasks']} shared tasks", f"{comparison['score']} pass^1", "episodes"]
    agent_differences = [
        format_setting_difference(difference)
        for difference in comparison["differences"]
        if difference["under_test"]
    ]
    return [
        _format_verdict(comparison),
        format_table(rows, headers),
        _format_outcomes(comparison),
        f"The agents differ in: {'; '.join(agent_differences)}." if agent_differences else "",
        _format_power_analysis(comparison, comparison["power"]),
    ]


def _format_all_pairs(comparison: Comparison) -> list[str]:
    pairs = comparison["comparisons"]
    rows = [
        [
            f"{pair['b']} against {pair['a']}",
            pair["verdict"] if pair["significant"] else "no significant difference",
            f"{pair['tasks']}{'' if pair['complete'] else ', PARTIAL'}",
            f"{format_percentage(pair['score_a']['score'])} → {format_percentage(pair['score_b']['score'])}",
            " to ".join(format_points(bound, "+") for bound in pair["interval"]),
            format_p_value(pair["adjusted_p_value"]),
            format_points(pair["detectable"]) if pair["detectable"] else "-",
        ]
        for pair in pairs
    ]
    headers = [
        "pair",
        "verdict",
        "tasks",
        f"{comparison['score']} pass^1",
        "95% interval",
        "Holm",
        "detectable",
    ]
    return [format_table(rows, headers), *map(_format_verdict, pairs)]


def _format_verdict(pair: PairComparison) -> str:
    return "\n".join([pair["conclusion"], *(f"  Caution: {caution}" for caution in pair["cautions"])])


def _format_outcomes(pair: PairComparison) -> str:
    a, b, task_ids = pair["a"], pair["b"], pair["task_ids"]
    labels = {"both": "both passed", "only_a": f"only {a}", "only_b": f"only {b}", "neither": "neither"}
    if max(pair["score_a"]["episodes"], pair["score_b"]["episodes"]) > pair["tasks"]:
        labels |= {"both": "both, equally", "only_a": f"{a} more often", "only_b": f"{b} more often"}
    return "\n".join(
        f"{label:<14}{len(task_ids[outcome]):>5}  {format_task_ids(task_ids[outcome])}".rstrip()
        for outcome, label in labels.items()
    )


def _format_power_analysis(pair: PairComparison, power: float) -> str:
    if pair["detectable"]:
        text = (
            f"The smallest difference that this sample would detect about {power:.0%} of the time is "
            f"{format_points(pair['detectable'])} points."
        )
    else:
        text = "There are too few tasks to detect a difference of any size reliably."
    rows = [
        [
            f"{sample_size['difference'] * 100:.0f}",
            f"{sample_size['tasks']:,}",
            f"at least {sample_size['trials']:,}" if sample_size["trials"] else "not attainable",
        ]
        for sample_size in pair["needed"]
    ]
    headers = ["points to detect", "tasks", "or trials of these tasks"]
    return f"{text}\n{format_table(rows, headers)}" if rows else text
