"""The summary of a sweep: a terminal table, `table.csv` and `report.html`."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import orjson
from tabulate import tabulate

from taugrid.analysis.comparison import compare_scores
from taugrid.analysis.scores import ScoreAccumulator, select_baselines
from taugrid.analysis.types import ScoreMetrics, UsageMetrics
from taugrid.analysis.usage import UsageAccumulator
from taugrid.diagnosis import open_evidence
from taugrid.formats.files import write_file
from taugrid.formats.load import stream_source
from taugrid.report.comparisons import VERDICT_LABELS, format_csv
from taugrid.report.page import write_report
from taugrid.store.sweep_index import read_index
from taugrid.util.formatting import format_percentage, format_with_interval
from taugrid.util.terminal import escape_control_characters
from taugrid_domains.kit.inputs import BadInput, Json

MAX_COMPARED_RUNS = 26

# The value of `against_best` in JSON and CSV, which scripts match, for the verdict "no_difference".
_NO_DIFFERENCE_VALUE = "no difference shown"

# A larger sweep gets no HTML report, because a report loads every transcript.
_MAX_REPORT_RUNS = 100
_MAX_REPORT_EPISODES = 30_000


class SweepRunSummary(ScoreMetrics, UsageMetrics):
    """One run's main metrics in the summary of a sweep."""

    name: str
    cell: Json
    """The run's value on each axis of the matrix."""
    against_best: str | None
    """The verdict against the best run on the same data and tasks. None if the run was not compared."""


def _compare_with_best(rows: list[SweepRunSummary], scores: list[ScoreAccumulator]) -> None:
    """Set each row's `against_best`. All pairs are corrected for, because the best is chosen post hoc."""
    ranking = sorted(range(len(rows)), key=lambda index: -rows[index]["pass_hat_k"]["1"])
    with suppress(BadInput):  # The runs have no scored task in common.
        pairs = compare_scores([scores[index] for index in ranking])["comparisons"]
        rows[ranking[0]]["against_best"] = "best"
        for index, pair in zip(ranking[1:], pairs, strict=False):
            verdict = pair["verdict"]
            rows[index]["against_best"] = _NO_DIFFERENCE_VALUE if verdict == "no_difference" else verdict


def build_sweep_summary(directory: Path) -> Json:
    """Return the episode totals of the sweep in `directory`, and a `SweepRunSummary` per run in `runs`."""
    entries = read_index(directory)
    rows: list[SweepRunSummary] = []
    groups: defaultdict[tuple[str, str], list[tuple[SweepRunSummary, ScoreAccumulator]]] = defaultdict(list)
    for entry in entries:
        with stream_source(directory / entry.name, transcripts=False) as results:
            scores, usage = ScoreAccumulator(results), UsageAccumulator(results, {})
            for episode in results.episodes:
                scores.add_episode(episode)
                usage.add_episode(episode)
        row: SweepRunSummary = {
            "name": entry.name,
            "cell": entry.cell,
            **scores.get_metrics(),
            **usage.get_metrics(),
            "against_best": None,
        }
        rows.append(row)
        fingerprints = results.info.settings["fingerprints"]
        group = groups[fingerprints["data"], fingerprints["tasks"]]
        if row["scored"] and len(group) <= MAX_COMPARED_RUNS:
            group.append((row, scores))
    for group in groups.values():
        if 1 < len(group) <= MAX_COMPARED_RUNS:
            _compare_with_best([row for row, _ in group], [scores for _, scores in group])
    return {
        "folder": str(directory),
        "planned": sum(row["planned"] for row in rows),
        "episodes": sum(row["episodes"] for row in rows),
        "scored": sum(row["scored"] for row in rows),
        "runs": rows,
    }


def _format_axis_value(value: object) -> str:
    return "-" if value is None else value if isinstance(value, str) else orjson.dumps(value).decode()


def _format_axes(run: SweepRunSummary) -> dict[str, str]:
    return {axis: _format_axis_value(value) for axis, value in run["cell"].items()}


def _format_pass_rate(run: SweepRunSummary) -> str:
    if not run["pass_hat_k"]:
        return "-"
    return format_with_interval(run["pass_hat_k"]["1"], run["intervals"]["pass_hat_k"]["1"])


def _build_text_row(run: SweepRunSummary, k: str, runs: list[SweepRunSummary]) -> Json:
    verdict = run["against_best"] or "-"
    return {
        **_format_axes(run),
        "scored": f"{run['scored']:,}" + ("" if run["complete"] else f" of {run['planned']:,}"),
        "pass^1 (95%)": _format_pass_rate(run),
        **({} if k == "1" else {f"pass^{k}": format_percentage(run["pass_hat_k"].get(k))}),
        "verified": format_percentage(run["verified_pass_hat_k"].get("1")),
        **{
            label: format_percentage(scores.get("reward"))
            for label, scores in select_baselines(run, runs).items()
        },
        "against the best": VERDICT_LABELS["no_difference"] if verdict == _NO_DIFFERENCE_VALUE else verdict,
        "notes": "; ".join([*([] if run["complete"] else ["INCOMPLETE"]), *run["labels"]]),
    }


def format_sweep_summary(summary: Json) -> str:
    runs = sorted(summary["runs"], key=lambda run: run["dataset"])
    rows = [_build_text_row(run, str(min(run["trials"] for run in runs)), runs) for run in runs]
    if not any(row["notes"] for row in rows):
        rows = [{name: value for name, value in row.items() if name != "notes"} for row in rows]
    token_count = sum(
        usage["prompt_tokens"] + usage["completion_tokens"] for run in runs for usage in run["usage"].values()
    )
    totals_line = f"{len(runs)} runs, {summary['scored']:,} of {summary['planned']:,} episodes scored"
    totals_line += f", {token_count:,} tokens" if token_count else ""
    return escape_control_characters(f"{tabulate(rows, 'keys', disable_numparse=True)}\n\n{totals_line}")


def _build_csv_row(run: SweepRunSummary, max_trials: int, runs: list[SweepRunSummary]) -> Json:
    low, high = run["intervals"]["pass_hat_k"].get("1", (None, None))
    return {
        "run": run["name"],
        **_format_axes(run),
        "planned": run["planned"],
        "scored": run["scored"],
        "against_best": run["against_best"],
        **{f"pass^{k}": run["pass_hat_k"].get(str(k)) for k in range(1, max_trials + 1)},
        "pass^1 low": low,
        "pass^1 high": high,
        "verified pass^1": run["verified_pass_hat_k"].get("1"),
        **{label: scores.get("reward") for label, scores in select_baselines(run, runs).items()},
        "cost": run["cost"]["total"],
        "labels": "; ".join(run["labels"]),
    }


def format_sweep_csv(summary: Json) -> bytes:
    max_trials = max(len(run["pass_hat_k"]) for run in summary["runs"])
    rows = [_build_csv_row(run, max_trials or 1, summary["runs"]) for run in summary["runs"]]
    return format_csv(rows).encode()


def write_sweep_outputs(directory: Path) -> Json:
    """Write `table.csv` and, unless the sweep is too large, `report.html` into the sweep's `directory`.

    Returns:
        The result of `build_sweep_summary`, plus the paths `table` and `report`. `report` may be None.
    """
    summary = build_sweep_summary(directory)
    table_path, report_path = directory / "table.csv", directory / "report.html"
    runs = [directory / run["name"] for run in summary["runs"]]
    write_file(table_path, format_sweep_csv(summary), runs[0])
    has_report = len(runs) <= _MAX_REPORT_RUNS and 0 < summary["episodes"] <= _MAX_REPORT_EPISODES
    if has_report:
        write_report([open_evidence(run) for run in runs], report_path)
    else:
        report_path.unlink(missing_ok=True)  # An earlier report would be stale.
    return summary | {"table": str(table_path), "report": str(report_path) if has_report else None}


def format_sweep_outputs(summary: Json) -> str:
    report = summary["report"] or "none at this size; use `taugrid report` on selected runs"
    return f"{format_sweep_summary(summary)}\n" + escape_control_characters(
        f"Table:  {summary['table']}\nReport: {report}"
    )
