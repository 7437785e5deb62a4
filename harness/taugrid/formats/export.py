"""Export a run as τ¹ results, τ² results or CSV."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from taugrid.formats.csv import write_csv
from taugrid.formats.files import write_file
from taugrid.formats.inference import iterate_replayable
from taugrid.formats.redaction import redact_episode, redact_run_info
from taugrid.formats.tau1.writer import write_tau1
from taugrid.formats.tau2.writer import write_tau2
from taugrid.schema.episode import Episode
from taugrid.schema.results import ResultStream, RunInfo

FORMATS: dict[str, Callable[[ResultStream], bytes | Iterator[bytes]]] = {
    "tau2": write_tau2,
    "tau1": write_tau1,
    "csv": write_csv,
}


class ExportResult(NamedTuple):
    episodes: int
    cautions: list[str]
    """Warnings about how the upstream tools will interpret the file."""


def _count_episodes(episodes: Iterable[Episode], counts: Counter[str]) -> Iterator[Episode]:
    for episode in episodes:
        counts.update(all=1, unscored=not episode.scored, faulty=any(entry.fault for entry in episode.ledger))
        yield episode


def _generate_warnings(info: RunInfo, format_name: str, counts: Counter[str]) -> Iterator[str]:
    if format_name == "tau1" and (unscored_count := counts["unscored"]):
        yield f"τ¹ has no unscored episodes, so its tools will count these {unscored_count:d} as failures."
    if format_name == "tau2" and counts["faulty"]:
        yield "τ² does not support fault injection, so `tau2 evaluate-trajs` may give other rewards."
    if info.edition not in (None, format_name):
        yield f"The run used {info.edition} rules, so its rewards are not comparable with {format_name}'s."


def export_results(results: ResultStream, format_name: str, path: Path) -> ExportResult:
    """Write `results` to `path`, with home directories redacted.

    Args:
        results: The run to export.
        format_name: A key of `FORMATS`.
        path: The output file, which is compressed if its name ends in .gz.

    Raises:
        BadInput: `path` cannot be written, or the format needs a transcript or task that `results` lacks.
    """
    has_transcripts = format_name != "csv"
    counts: Counter[str] = Counter()
    episodes = _count_episodes(iterate_replayable(results) if has_transcripts else results.episodes, counts)
    redacted = replace(results, info=redact_run_info(results.info), episodes=map(redact_episode, episodes))
    write_file(path, FORMATS[format_name](redacted), Path(results.source))
    warnings = list(_generate_warnings(results.info, format_name, counts)) if has_transcripts else []
    return ExportResult(counts["all"], warnings)
