"""The diagnosis of a whole run or results file, as JSON-serialisable data."""

from collections import Counter
from dataclasses import fields
from typing import TypedDict

from taugrid.diagnosis.causes import CAUSES, Cause, Diagnosis
from taugrid.diagnosis.classifier import diagnose
from taugrid.diagnosis.evidence import Evidence, EvidenceHeader
from taugrid.diagnosis.leaks import LeakCounts, count_reasoning_leaks
from taugrid.diagnosis.tool_stats import ToolView, compute_tool_stats
from taugrid_domains.kit.diff import Difference
from taugrid_domains.kit.inputs import Json

_DIFFERENCE_FIELDS = [field.name for field in fields(Difference)]


class CauseCount(TypedDict):
    cause: Cause
    episodes: int
    share: float
    meaning: str


class FailureRecord(TypedDict):
    """A serialised `Diagnosis`."""

    task_id: str
    trial: int
    cause: Cause
    sentence: str
    position: int | None
    call: int | None
    differences: list[Json]


class Findings(EvidenceHeader):
    """The output of `taugrid diagnose --json`. docs/diagnosis.md describes the fields."""

    episodes: int
    scored: int
    failed: int
    causes: list[CauseCount]
    failures: list[FailureRecord]
    leaks: LeakCounts
    tool_views: dict[str, ToolView]


def _serialize_diagnosis(diagnosis: Diagnosis) -> FailureRecord:
    return {
        "task_id": diagnosis.task_id,
        "trial": diagnosis.trial,
        "cause": diagnosis.cause,
        "sentence": diagnosis.sentence,
        "position": diagnosis.position,
        "call": diagnosis.call,
        # `asdict` would deep-copy the values, which can be whole records.
        "differences": [
            {name: getattr(difference, name) for name in _DIFFERENCE_FIELDS}
            for difference in diagnosis.differences
        ],
    }


def collect_findings(evidence: Evidence) -> Findings:
    """Diagnose every failed episode of `evidence`, and compute its leak counts and tool statistics."""
    episodes = evidence.results.episodes
    diagnoses = [diagnosis for episode in episodes if (diagnosis := diagnose(evidence, episode))]
    return {
        **evidence.get_header(),
        "episodes": len(episodes),
        "scored": sum(episode.scored for episode in episodes),
        "failed": len(diagnoses),
        "causes": [
            {"cause": cause, "episodes": count, "share": count / len(diagnoses), "meaning": CAUSES[cause]}
            for cause, count in Counter(diagnosis.cause for diagnosis in diagnoses).most_common()
        ],
        "failures": list(map(_serialize_diagnosis, diagnoses)),
        "leaks": count_reasoning_leaks(episodes),
        "tool_views": compute_tool_stats(evidence),
    }
