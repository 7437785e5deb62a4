"""The data of a run and its episodes, as the report page shows them.

JSON values are converted to text here, because JavaScript would display 25.0 as 25.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import ascii_uppercase
from urllib.parse import quote

from taugrid.analysis.metrics import format_heading, metrics
from taugrid.diagnosis import Evidence, RecordedCall, collect_findings, extract_calls
from taugrid.diagnosis.findings import FailureRecord
from taugrid.diagnosis.review.store import find_reviews, summarize_reviews
from taugrid.formats.files import RESULTS_FILE
from taugrid.schema.episode import Episode
from taugrid.schema.messages import LeakedTurn, Result, ToolCall, Turn
from taugrid.schema.results import is_placeholder
from taugrid.util.formatting import format_percentage
from taugrid_domains.kit.diff import Difference
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.state import to_json_text


def _serialize_difference(difference: Difference) -> Json:
    expected, actual = (
        None if value is None else to_json_text(value) for value in (difference.expected, difference.actual)
    )
    record = f"{difference.table} {difference.id}"
    return {"record": record, "field": difference.field, "expected": expected, "actual": actual}


def _format_arguments(arguments: Json) -> str:
    return "\n".join(f"{name}: {to_json_text(value)}" for name, value in arguments.items())


def _serialize_call(call: ToolCall, recorded_call: RecordedCall | None) -> Json:
    """Serialize `call`. `recorded_call` is None for a call in the task's initial message history."""
    fields: Json = {
        "tool": call.name,
        "arguments": call.text if call.arguments is None else _format_arguments(call.arguments),
    }
    if recorded_call:
        fields |= {
            "result": recorded_call.result and recorded_call.result.content,
            "write": recorded_call.kind == "write",
            "fault": recorded_call.fault or (recorded_call.result and recorded_call.result.failure),
            "refused": recorded_call.refused,
            "applied": recorded_call.applied,
        }
    return fields


def _iterate_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_strings(item)


@dataclass
class EpisodeReport:
    """An episode with its diagnosis and review, if any."""

    evidence: Evidence
    episode: Episode
    failure: FailureRecord | None = None
    review: Json | None = None

    @property
    def cause(self) -> str | None:
        return self.failure["cause"] if self.failure else None

    def build_index_entry(self) -> Json:
        """Return the fields that the episode grid, list and filters use."""
        episode = self.episode
        return {
            "task": episode.task_id,
            "trial": episode.trial,
            "outcome": episode.outcome,
            "cause": self.cause,
            "why": self.failure["sentence"] if self.failure else episode.problem,
            "faults": sum(episode.resilience.faults.values()) if episode.resilience else 0,
        }

    def build_summary(self) -> Json:
        """Return the fields that a page embeds even if the transcript is not in its sample."""
        episode = self.episode
        return {
            "reward": episode.reward,
            "verified": episode.verified,
            "ending": episode.ending,
            "problem": episode.problem,
            "differences": list(
                map(_serialize_difference, episode.differences or episode.verified_differences)
            ),
            "verified_only": bool(episode.verified_differences and not episode.differences),
        }

    def _serialize_transcript(self) -> Iterator[Json]:
        recorded_calls = {
            (call.position, call.number): call for call in extract_calls(self.episode, self.evidence.kinds)
        }
        call_result_ids = {id(call.result) for call in recorded_calls.values()}
        for position, message in enumerate(self.episode.transcript):
            fields = {"position": position, "side": message.side, "given": message.given}
            if isinstance(message, Turn):
                yield fields | {
                    "text": message.text,
                    "reasoning": message.reasoning,
                    "leaked": isinstance(message, LeakedTurn) and not message.calls,
                    "cut_off": message.cut_off,
                    "calls": [
                        _serialize_call(call, recorded_calls.get((position, number)))
                        for number, call in enumerate(message.calls)
                    ],
                }
            elif isinstance(message, Result) and id(message) not in call_result_ids:
                yield fields | {"calls": [{"tool": message.tool, "result": message.content}]}

    def build_detail(self) -> Json:
        """Return the summary plus the task, checks, review and transcript."""
        task, failure = self.evidence.results.tasks[self.episode.task_id], self.failure
        return self.build_summary() | {
            "scenario": None if is_placeholder(task) else task.ticket or str(task.user_scenario),
            "reference": [
                {"tool": action.name, "arguments": _format_arguments(action.arguments), "side": action.side}
                for action in task.actions
            ],
            "wrong": failure and {"position": failure["position"], "call": failure["call"]},
            "checks": [
                {name: getattr(check, name) for name in check.__slots__} for check in self.episode.checks
            ],
            "review": self.review,
            "transcript": list(self._serialize_transcript()),
        }

    @cached_property
    def search_text(self) -> str:
        return "\n".join(_iterate_strings(self.build_detail())).lower()


def format_run_letter(index: int) -> str:
    """Return the label of the run at the zero-based `index`: A to Z, then AA, AB and so on."""
    quotient, remainder = divmod(index, len(ascii_uppercase))
    return (format_run_letter(quotient - 1) if quotient else "") + ascii_uppercase[remainder]


def _get_display_name(source: str) -> str:
    """Return the name of `source` without its parent directories, because reports are shared."""
    path = Path(source).resolve()
    if path.name.startswith(RESULTS_FILE):
        return path.parent.name
    return path.name.removesuffix(".gz").removesuffix(".json")


class RunReport:
    """A run with its metrics, findings and review summary. `letter` identifies it on the page."""

    def __init__(self, letter: str, evidence: Evidence) -> None:
        self.letter = letter
        self.evidence = evidence
        self.results = results = evidence.results
        self.name = _get_display_name(results.source)
        self.metrics = metrics(results)
        self.description = format_heading(self.metrics)[0]
        self.findings = collect_findings(evidence)
        reviews = find_reviews(results)
        self.review = summarize_reviews(results, reviews) if reviews else None

    @property
    def title(self) -> str:
        return f"{self.letter} {self.name}"

    @property
    def incomplete_label(self) -> str | None:
        """The warning label of an incomplete run, or None."""
        if not self.metrics["scored"]:
            return "NO SCORE"
        if self.metrics["complete"]:
            return None
        return f"INCOMPLETE: {format_percentage(self.metrics['coverage'])} scored"

    @cached_property
    def episodes(self) -> dict[str, EpisodeReport]:
        """The run's episodes, keyed by the URL fragment that opens them."""
        failures = iter(self.findings["failures"])
        reviews = {
            (row["task_id"], row["trial"]): row | {"model": review["model"]}
            for review in filter(None, [self.review])
            for row in review["episodes"]
        }
        occurrence_counts: Counter[tuple[str, int]] = Counter()
        reports = {}
        for episode in self.results.episodes:
            task_and_trial = episode.task_id, episode.trial
            key = f"run={self.letter}&task={quote(episode.task_id, safe='')}&trial={episode.trial}"
            occurrence_counts[task_and_trial] += 1
            if occurrence_counts[task_and_trial] > 1:  # An imported file may contain a trial twice.
                key += f"&copy={occurrence_counts[task_and_trial]}"
            report = EpisodeReport(self.evidence, episode, review=reviews.get(task_and_trial))
            if episode.outcome == "failed":
                report.failure = next(failures)
            reports[key] = report
        return reports

    def build_index(self) -> Json:
        """Return the data of the episode grid, list and filters."""
        return {
            "name": self.name,
            "labels": self.metrics["labels"],
            "tasks": list(self.results.tasks),
            "trials": self.results.info.trials,
            "episodes": [{"key": key, **report.build_index_entry()} for key, report in self.episodes.items()],
        }
