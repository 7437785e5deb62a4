"""Rendering the report page, with its scripts, styles and data inlined, and writing it to a file."""

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import orjson
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from taugrid.analysis.reliability import format_run_notes
from taugrid.analysis.scores import is_transfer_higher
from taugrid.diagnosis import Evidence
from taugrid.formats.files import is_part_of, write_file
from taugrid.report import charts
from taugrid.report.comparisons import (
    VERDICT_LABELS,
    build_comparisons,
    build_downloads,
    build_pair_rows,
    build_score_rows,
    get_fault_intensity,
    group_fault_series,
)
from taugrid.report.runs import RunReport, format_run_letter
from taugrid.util.formatting import format_count, format_dollars, format_percentage, format_with_interval
from taugrid.util.redaction import remove_secrets
from taugrid_domains.kit.inputs import BadInput, Json

DEFAULT_TRANSCRIPT_MEGABYTES = 10.0

_OUTCOME_PRIORITY = ("failed", "unscored", "passed")

_SCRIPT_FILES = ("dom.js", "episode.js", "browser.js", "main.js")


class TranscriptSample(NamedTuple):
    """The episode data that a report file embeds."""

    details: dict[str, orjson.Fragment]
    """The JSON of every episode by its key: in full if it is in the sample, and otherwise a summary."""
    transcript_count: int
    max_megabytes: float


def sample_episodes(runs: Sequence[RunReport], max_megabytes: float) -> TranscriptSample:
    """Select transcripts up to `max_megabytes`, failures first.

    Selection is round-robin over runs and causes, so that a rare cause is represented.
    """
    group_sizes: Counter[object] = Counter()
    candidates = []
    for run in runs:
        for key, report in run.episodes.items():
            group = run.letter, report.episode.outcome, report.cause
            group_sizes[group] += 1
            priority = _OUTCOME_PRIORITY.index(report.episode.outcome), group_sizes[group]
            candidates.append((priority, key, report))
    remaining_bytes, transcript_count, details = max_megabytes * 1e6, 0, {}
    for _, key, report in sorted(candidates, key=itemgetter(0)):
        content = None
        if remaining_bytes > 0:
            content = orjson.dumps(report.build_detail())
            remaining_bytes -= len(content)
        if content and remaining_bytes >= 0:
            transcript_count += 1
        else:
            content = orjson.dumps(report.build_summary())
        details[key] = orjson.Fragment(content)
    return TranscriptSample(details, transcript_count, max_megabytes)


def _read_static_file(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text(encoding="utf-8")


def _to_script_json(value: object) -> Markup:
    """Serialize `value` as JSON with `<` escaped, so that it cannot close its script element."""
    return Markup(orjson.dumps(value).replace(b"<", rb"\u003c").decode())


def _format_metric(value: object, name: str = "") -> str:
    """Format a metric. It is a percentage if `name` ends in "rate" or "share"."""
    if isinstance(value, int | float) and name.endswith(("rate", "share")):
        return format_percentage(value)
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) < 10 else f"{value:,.1f}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def _format_redacted_json(settings: Json) -> str:
    return orjson.dumps(remove_secrets(settings), option=orjson.OPT_INDENT_2).decode()


@cache
def load_templates() -> Environment:
    """Return the Jinja environment of the report's templates, with autoescaping on."""
    environment = Environment(
        loader=PackageLoader("taugrid.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["transfer_higher"] = is_transfer_higher
    environment.filters.update(
        percentage=format_percentage,
        dollars=format_dollars,
        pluralize=format_count,
        run_notes=format_run_notes,
        with_interval=format_with_interval,
        script_json=_to_script_json,
        metric=_format_metric,
        redacted_json=_format_redacted_json,
        humanize=lambda name: name.replace("_", " "),
        percentage_points=lambda value: f"{value * 100:+.1f}".replace("-", "−"),
    )
    environment.globals.update(
        style=Markup(_read_static_file("report.css")),
        charts=charts,
        verdict_labels=VERDICT_LABELS,
        get_fault_intensity=get_fault_intensity,
    )
    return environment


@cache
def _load_scripts() -> dict[str, Markup]:
    """Return the page's scripts, keyed by their SHA-256 hashes for the Content Security Policy."""
    # The report's script is first, so that episodes are shown before Plotly has loaded.
    scripts = "\n".join(['"use strict";', *map(_read_static_file, _SCRIPT_FILES)]), get_plotlyjs()
    return {
        base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(): Markup(script)
        for script in scripts
    }


def render_content(
    runs: Sequence[RunReport], *, sample: TranscriptSample | None = None, version: str | None = None
) -> str:
    """Render the content of `<main>`, which a live page replaces on each update.

    Args:
        runs: The runs to show.
        sample: The episode data to embed in a report file. None for a live page.
        version: The snapshot version of a live page. None for a report file.
    """
    comparisons = build_comparisons(runs)
    data = {
        "version": version,
        "runs": {run.letter: run.build_index() for run in runs},
        "exports": build_downloads("scores", build_score_rows(runs))
        | build_downloads("comparison", build_pair_rows(comparisons.pairs)),
    }
    return (
        load_templates()
        .get_template("content.html")
        .render(
            runs=runs,
            comparisons=comparisons,
            fault_series=group_fault_series(runs),
            sample=sample,
            data=data,
        )
    )


def render_page(
    runs: Sequence[RunReport], *, sample: TranscriptSample | None = None, version: str | None = None
) -> str:
    """Render the complete HTML document. The arguments are those of `render_content`."""
    content = Markup(render_content(runs, sample=sample, version=version))
    return (
        load_templates()
        .get_template("page.html")
        .render(runs=runs, content=content, scripts=_load_scripts(), is_live=sample is None)
    )


def write_report(
    sources: Sequence[Evidence], path: Path, max_transcript_megabytes: float = DEFAULT_TRANSCRIPT_MEGABYTES
) -> Json:
    """Write a self-contained HTML report of `sources` to `path`.

    Args:
        sources: The runs to show, from `open_evidence`.
        path: The output file. It is replaced atomically.
        max_transcript_megabytes: The limit on embedded transcripts. Above it, the page has a sample.

    Returns:
        The `path`, its size in `bytes`, and the numbers of `runs`, `episodes` and `transcripts`.

    Raises:
        BadInput: `path` is part of a source, or cannot be written.
    """
    source_paths = [Path(evidence.results.source) for evidence in sources]
    if any(is_part_of(source, path.resolve()) for source in source_paths):
        raise BadInput(f"{path} is part of a source, which a report never changes. Set -o to another file.")
    runs = [RunReport(format_run_letter(index), evidence) for index, evidence in enumerate(sources)]
    sample = sample_episodes(runs, max_transcript_megabytes)
    write_file(path, render_page(runs, sample=sample).encode(errors="replace"), source_paths[0])
    return {
        "path": str(path),
        "bytes": path.stat().st_size,
        "runs": len(runs),
        "episodes": len(sample.details),
        "transcripts": sample.transcript_count,
    }
