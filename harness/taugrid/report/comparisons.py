"""Selecting the runs to compare, and exporting the comparison tables as Markdown, CSV and LaTeX."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tabulate import tabulate

from taugrid.analysis.comparison import compare, find_setting_differences, format_conclusion, list_cautions
from taugrid.analysis.scores import select_baselines
from taugrid.analysis.types import CurveName, Curves, PairComparison
from taugrid.formats.csv import escape_cell
from taugrid.report.runs import RunReport
from taugrid.util.terminal import escape_control_characters
from taugrid_domains.kit.inputs import BadInput, Json

_FAULT_SETTINGS = {"faults", "max_faults", "transport"}

VERDICT_LABELS = {"better": "better", "worse": "worse", "no_difference": "no significant difference"}

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|~&$@]|:(?=//)|(?<=www)\.")
# Characters that tabulate does not escape, and that pdfLaTeX rejects or misprints.
_EXTRA_LATEX_ESCAPES = str.maketrans(
    {"τ": r"\ensuremath{\tau}", "|": r"\textbar{}", "→": r"\ensuremath{\to}"}
)


class ReportPair(PairComparison):
    """A comparison in which `a` and `b` are the letters of the runs on the page."""

    runs: tuple[RunReport, RunReport]


class Comparisons(NamedTuple):
    pairs: list[ReportPair]
    skip_reasons: list[str]
    """One sentence for each run or group of runs that could not be compared."""


def _compare_runs(runs: Sequence[RunReport]) -> list[ReportPair]:
    # Errors quote `source` and appear on the page, which must contain no local path.
    comparison = compare(*(replace(run.results, source=run.name) for run in runs))
    runs_by_name = dict(zip(comparison["runs"], runs, strict=True))
    metrics_by_letter = {run.letter: run.metrics for run in runs}
    pairs: list[ReportPair] = []
    for pair in comparison["comparisons"]:
        a, b = runs_by_name[pair["a"]], runs_by_name[pair["b"]]
        pair["a"], pair["b"] = a.letter, b.letter
        pair["conclusion"] = format_conclusion(pair)
        pair["cautions"] = list_cautions(pair, metrics_by_letter)
        pairs.append({**pair, "runs": (a, b)})
    return pairs


def build_comparisons(runs: Sequence[RunReport]) -> Comparisons:
    """Compare every pair of scored runs that share a dataset."""
    comparisons = Comparisons([], [])
    runs_by_dataset: defaultdict[str, list[RunReport]] = defaultdict(list)
    for run in runs:
        if run.metrics["scored"]:
            runs_by_dataset[run.metrics["dataset"] or run.metrics["domain"] or "an unknown dataset"].append(
                run
            )
        else:
            comparisons.skip_reasons.append(f"{run.letter} is not compared: it has no scored episode.")
    for dataset, group in runs_by_dataset.items():
        letters = ", ".join(run.letter for run in group)
        if len(group) == 1:
            comparisons.skip_reasons.append(f"{letters} is not compared: no other scored run uses {dataset}.")
            continue
        try:
            comparisons.pairs.extend(_compare_runs(group))
        except BadInput as error:
            comparisons.skip_reasons.append(f"{letters} are not compared: {error}")
    return comparisons


def _get_fault_profile(run: RunReport) -> Json:
    return run.results.info.settings.get("faults") or {}


def get_fault_intensity(run: RunReport) -> float:
    return float(_get_fault_profile(run).get("intensity", 0))


def _differ_only_in_faults(a: RunReport, b: RunReport) -> bool:
    return (
        a.metrics["dataset"] == b.metrics["dataset"]
        and list(a.results.tasks) == list(b.results.tasks)
        and all(
            setting["name"] in _FAULT_SETTINGS for setting in find_setting_differences(a.results, b.results)
        )
    )


def group_fault_series(runs: Sequence[RunReport]) -> list[list[RunReport]]:
    """Group the runs that differ only in the intensity of one fault profile.

    Returns:
        Each series with at least two intensities, in ascending order. A run without faults has intensity 0,
        and can be in several series.
    """
    scored_runs = [run for run in runs if run.metrics["scored"]]
    all_series: list[list[RunReport]] = []
    for run in filter(_get_fault_profile, scored_runs):
        for series in all_series:
            if _get_fault_profile(series[0]).get("rules") == _get_fault_profile(run).get(
                "rules"
            ) and _differ_only_in_faults(series[0], run):
                series.append(run)
                break
        else:
            all_series.append([run])
    for series in all_series:
        series += [
            run
            for run in scored_runs
            if not _get_fault_profile(run) and _differ_only_in_faults(series[0], run)
        ]
    return [
        sorted(series, key=get_fault_intensity)
        for series in all_series
        if len(set(map(get_fault_intensity, series))) > 1
    ]


def _to_percent(value: float | None) -> float | None:
    return None if value is None else round(value * 100, 1)


def _build_score_columns(run_metrics: Curves, curve: CurveName, name: str) -> Json:
    low, high = run_metrics["intervals"][curve].get("1", (None, None))
    values = {
        f"{name} pass^1 (%)": run_metrics[curve].get("1"),
        f"{name} 95% low": low,
        f"{name} 95% high": high,
    }
    return {header: _to_percent(value) for header, value in values.items()}


def build_score_rows(runs: Sequence[RunReport]) -> list[Json]:
    """Return one exportable row per run, including its caveats."""
    return [
        {
            "run": run.title,
            "setup": run.description,
            "tasks": run.metrics["tasks"],
            "episodes": run.metrics["scored"],
            **_build_score_columns(run.metrics, "pass_hat_k", "official"),
            **_build_score_columns(run.metrics, "verified_pass_hat_k", "verified"),
            **{
                f"{label} (%)": _to_percent(scores.get("reward"))
                for label, scores in select_baselines(run.metrics, (other.metrics for other in runs)).items()
            },
            "caveats": "; ".join(filter(None, [run.incomplete_label, *run.metrics["labels"]])),
        }
        for run in runs
    ]


def build_pair_rows(pairs: Sequence[ReportPair]) -> list[Json]:
    """Return one exportable row for each of `Comparisons.pairs`, including its cautions."""
    return [
        {
            "run": pair["runs"][1].title,
            "against": pair["runs"][0].title,
            "verdict": VERDICT_LABELS[pair["verdict"]],
            "tasks": pair["tasks"],
            "pass^1 (%)": _to_percent(pair["score_b"]["score"]),
            "against's pass^1 (%)": _to_percent(pair["score_a"]["score"]),
            "difference (points)": _to_percent(pair["difference"]),
            "95% low": _to_percent(pair["interval"][0]),
            "95% high": _to_percent(pair["interval"][1]),
            "p (Holm)": float(f"{pair['adjusted_p_value']:.3g}"),
            "cautions": " ".join(pair["cautions"]),
        }
        for pair in pairs
    ]


def _format_cell(value: object) -> str:
    return "" if value is None else " ".join(escape_control_characters(str(value)).split())


def _format_markdown(rows: Sequence[Json]) -> str:
    cells = [
        [_MARKDOWN_SYNTAX.sub(r"\\\g<0>", _format_cell(value)) for value in row.values()] for row in rows
    ]
    return tabulate(cells, list(rows[0]), "github", disable_numparse=True) + "\n"


def _format_latex(rows: Sequence[Json]) -> str:
    cells = [list(map(_format_cell, row.values())) for row in rows]
    return (
        tabulate(cells, list(rows[0]), "latex", disable_numparse=True).translate(_EXTRA_LATEX_ESCAPES) + "\n"
    )


def format_csv(rows: Sequence[Json]) -> str:
    """Format non-empty `rows` as CSV, escaping cells that a spreadsheet would evaluate as formulas."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([list(rows[0]), *(map(escape_cell, row.values()) for row in rows)])
    return (
        "\N{ZERO WIDTH NO-BREAK SPACE}" + buffer.getvalue()
    )  # Excel needs the byte order mark to read UTF-8.


def build_downloads(name: str, rows: Sequence[Json]) -> dict[str, str]:
    """Return `rows` in each export format, keyed by the file name `name.SUFFIX`. No rows give no files."""
    formatters = {"md": _format_markdown, "csv": format_csv, "tex": _format_latex}
    return {f"{name}.{suffix}": format_rows(rows) for suffix, format_rows in formatters.items() if rows}
