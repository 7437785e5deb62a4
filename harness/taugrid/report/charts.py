"""The report's charts, as Plotly figures in JSON. A builder returns None if there is nothing to plot."""

import html
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import plotly.graph_objects as go  # type: ignore[import-untyped]

from taugrid.analysis.scores import select_baselines
from taugrid.analysis.types import CurveName, Curves
from taugrid.report.comparisons import get_fault_intensity
from taugrid.report.runs import RunReport
from taugrid.util.formatting import format_with_interval, truncate_text
from taugrid_domains.kit.inputs import Json

_SERIES_COLOURS = ("#3b5bdb", "#0c8599", "#e8590c", "#9c36b5", "#2b8a3e", "#c2255c", "#a07400", "#495057")
_BASELINE_COLOUR, _GRID_COLOUR = "#6b7280", "#eceef2"
_PERCENT_AXIS = {"range": [-0.03, 1.04], "tickformat": ".0%", "dtick": 0.25}
_AXIS_DEFAULTS = {"gridcolor": _GRID_COLOUR, "zeroline": False, "fixedrange": True, "title_font_size": 12}
_DEFAULT_HEIGHT_PIXELS = 330
_CHARACTER_WIDTH_PIXELS = 6.5
_MAX_TICKS = 12
_MAX_GROUPS = 24

# An x value, a score and the score's 95% interval.
_Point = tuple[float, float, Sequence[float]]


def _format_label(text: str, max_length: int = 44) -> str:
    """Truncate and escape `text`. Plotly interprets HTML tags and entities in labels."""
    return html.escape(truncate_text(text, max_length), quote=False)


def _build_figure(
    traces: Sequence[object],
    x_axis: Json,
    y_axis: Json,
    height: int = _DEFAULT_HEIGHT_PIXELS,
    **layout: object,
) -> Json:
    max_tick_length = max(map(len, y_axis.get("ticktext", ["100%"])))
    figure = go.Figure(
        traces,
        go.Layout(
            template={},
            meta={"min_height": height},
            # Fixed margins, because Plotly redraws a chart for each margin that it computes.
            margin={
                "l": 16 + _CHARACTER_WIDTH_PIXELS * max_tick_length,
                "r": 16,
                "t": 8,
                "b": 44 if "title_text" in x_axis else 24,
            },
            font={"family": "Inter, system-ui, sans-serif", "size": 12, "color": "#374151"},
            legend={"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
            xaxis=_AXIS_DEFAULTS | x_axis,
            yaxis=_AXIS_DEFAULTS | y_axis,
            **layout,
        ),
    )
    figure_json: Json = figure.to_plotly_json()
    return figure_json


def _build_error_bars(scores: Sequence[float], intervals: Sequence[Sequence[float]]) -> Json:
    return {
        "array": [high - score for score, (_, high) in zip(scores, intervals, strict=True)],
        "arrayminus": [score - low for score, (low, _) in zip(scores, intervals, strict=True)],
        "thickness": 1.2,
        "width": 3,
    }


def _build_line_trace(name: str, points: Sequence[_Point], colour: str, dash: str = "solid") -> object:
    x_values, scores, intervals = zip(*points, strict=True)
    return go.Scatter(
        x=x_values,
        y=scores,
        error_y=_build_error_bars(scores, intervals)
        | ({} if len(points) <= _MAX_TICKS else {"thickness": 0.4, "width": 0}),
        name=_format_label(name),
        mode="lines+markers",
        line={"color": colour, "dash": dash, "width": 2},
        marker={"size": 7 if len(points) <= _MAX_TICKS else 3},
        hovertext=[
            f"{_format_label(name)}: {format_with_interval(score, interval)}" for _, score, interval in points
        ],
        hoverinfo="x+text",
    )


def _get_curve_points(run_metrics: Curves, curve: CurveName) -> list[_Point]:
    return [(int(k), score, run_metrics["intervals"][curve][k]) for k, score in run_metrics[curve].items()]


def _build_k_figure(traces: Sequence[object], max_k: int) -> Json:
    x_axis = {"title_text": "k trials", "showgrid": False, "dtick": 1 if max_k <= _MAX_TICKS else None}
    return _build_figure(traces, x_axis, _PERCENT_AXIS, showlegend=True)


def build_reliability_chart(run: RunReport) -> Json | None:
    """Plot pass^k and pass@k of `run` against k, with its baselines."""
    run_metrics = run.metrics
    if (max_k := len(run_metrics["pass_hat_k"])) < 2:
        return None
    traces = [
        _build_line_trace(
            "pass^k: all k pass", _get_curve_points(run_metrics, "pass_hat_k"), _SERIES_COLOURS[0]
        )
    ]
    if run_metrics["verified_pass_hat_k"] not in ({}, run_metrics["pass_hat_k"]):
        traces.append(
            _build_line_trace(
                "verified pass^k", _get_curve_points(run_metrics, "verified_pass_hat_k"), _SERIES_COLOURS[1]
            )
        )
    traces.append(
        _build_line_trace(
            "pass@k: any passes", _get_curve_points(run_metrics, "pass_at_k"), _SERIES_COLOURS[2], "dot"
        )
    )
    for (label, scores), dash in zip(select_baselines(run_metrics).items(), ("dash", "dot"), strict=False):
        if scores:
            line = {"color": _BASELINE_COLOUR, "dash": dash, "width": 1}
            traces.append(
                go.Scatter(x=[1, max_k], y=[scores["reward"]] * 2, name=label, mode="lines", line=line)
            )
    return _build_k_figure(traces, max_k)


def _mark_incomplete(name: str, runs: Sequence[RunReport]) -> str:
    return name if all(run.metrics["complete"] for run in runs) else f"INCOMPLETE {name}"


def build_reliability_comparison_chart(runs: Sequence[RunReport]) -> Json | None:
    """Plot pass^k against k, with one line per scored run."""
    if (max_k := max(len(run.metrics["pass_hat_k"]) for run in runs)) < 2:
        return None
    traces = [
        _build_line_trace(
            _mark_incomplete(run.title, [run]), _get_curve_points(run.metrics, "pass_hat_k"), colour
        )
        for run, colour in zip(runs, cycle(_SERIES_COLOURS))
        if run.metrics["scored"]
    ]
    return _build_k_figure(traces, max_k)


def build_fault_chart(series: Sequence[Sequence[RunReport]]) -> Json | None:
    """Plot pass^1 against fault intensity, with one line per series from `group_fault_series`."""

    def format_series_name(runs: Sequence[RunReport]) -> str:
        agent = runs[0].metrics["agent_llm"] or runs[0].metrics["agent"]
        return _mark_incomplete(f"{agent} ({', '.join(run.letter for run in runs)})", runs)

    traces = [
        _build_line_trace(
            format_series_name(runs),
            [
                (get_fault_intensity(run), *_get_curve_points(run.metrics, "pass_hat_k")[0][1:])
                for run in runs
            ],
            colour,
        )
        for runs, colour in zip(series, cycle(_SERIES_COLOURS))
    ]
    axis = {"title_text": "fault intensity (0 is no faults)", "showgrid": False}
    return _build_figure(traces, axis, _PERCENT_AXIS, showlegend=True) if traces else None


def build_category_chart(run: RunReport) -> Json | None:
    """Plot pass^1 by task category or, if tasks have none, by the number of required writes."""
    groups: Mapping[str, Mapping[str, Any]] = run.metrics["by_category"] or {
        f"{name} {'write' if name == '1' else 'writes'} needed": group
        for name, group in run.metrics["by_writes"].items()
    }
    if not 2 <= len(groups) <= _MAX_GROUPS:
        return None
    scores = [group["score"] for group in groups.values()]
    intervals = [group["interval"] for group in groups.values()]
    y_values = list(range(len(groups)))
    trace = go.Scatter(
        x=scores,
        y=y_values,
        error_x=_build_error_bars(scores, intervals),
        mode="markers",
        marker={"color": _SERIES_COLOURS[0], "size": 8},
        hovertext=list(map(format_with_interval, scores, intervals)),
        hoverinfo="text",
    )
    names = [
        f"{_format_label(name.replace('_', ' '), 24)} ({group['tasks']}) " for name, group in groups.items()
    ]
    axis = {"tickvals": y_values, "ticktext": names, "range": [len(groups) - 0.5, -0.5], "showgrid": False}
    return _build_figure([trace], _PERCENT_AXIS, axis, max(200, 16 * len(groups) + 40))
