"""The result of an audit, and its JSON and text forms."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from textwrap import shorten
from typing import Literal, TypedDict

from taugrid.util.terminal import escape_control_characters

FindingKind = Literal[
    "broken",
    "noop_passes",
    "transfer_passes",
    "reference_scores_zero",
    "reference_write_fails",
    "reference_read_fails",
    "order_dependent",
    "accidental_fact",
    "empty_check",
    "duplicate",
    "never_passed",
]
TaskFindings = Iterator[tuple[FindingKind, str]]
"""The kind and detail of every problem that a check finds in one task."""

_HEADINGS: dict[FindingKind, str] = {
    "broken": "The task cannot be run",
    "noop_passes": "The no-op baseline passes",
    "transfer_passes": "An immediate transfer passes",
    "reference_scores_zero": "The reference solution scores 0",
    "reference_write_fails": "A reference write fails",
    "reference_read_fails": "A reference read fails",
    "order_dependent": "The score depends on an irrelevant ordering",
    "accidental_fact": "A required fact can be stated by accident",
    "empty_check": "A check cannot fail",
    "duplicate": "The task is a duplicate",
    "never_passed": "No model passes",
}
_MAX_LINES_PER_KIND = 10
_MAX_DETAIL_LENGTH = 300


@dataclass(frozen=True)
class AuditFinding:
    """One problem with one task."""

    kind: FindingKind
    task_id: str
    detail: str


class AuditSummary(TypedDict):
    """The output of `taugrid audit --json`."""

    dataset: str
    tasks: int
    flagged: int
    clean: bool
    by_kind: dict[FindingKind, list[str]]
    findings: list[dict[str, str]]
    notes: list[str]


@dataclass(frozen=True)
class Audit:
    """The result of auditing a dataset."""

    dataset: str
    task_count: int
    findings: list[AuditFinding]
    notes: list[str]

    def get_task_ids(self, kind: FindingKind) -> list[str]:
        """Return the ids of the tasks that have a finding of `kind`."""
        return list(dict.fromkeys(finding.task_id for finding in self.findings if finding.kind == kind))

    @property
    def flagged_count(self) -> int:
        return len({finding.task_id for finding in self.findings})

    def to_json(self) -> AuditSummary:
        return {
            "dataset": self.dataset,
            "tasks": self.task_count,
            "flagged": self.flagged_count,
            "clean": not self.findings,
            "by_kind": {kind: self.get_task_ids(kind) for kind in _HEADINGS},
            "findings": list(map(asdict, self.findings)),
            "notes": self.notes,
        }

    def _format_section(self, kind: FindingKind) -> list[str]:
        findings = [finding for finding in self.findings if finding.kind == kind]
        if not findings:
            return []
        lines = [
            f"  {finding.task_id}: {shorten(finding.detail, _MAX_DETAIL_LENGTH, placeholder=' …')}"
            for finding in findings[:_MAX_LINES_PER_KIND]
        ]
        if omitted_count := len(findings) - len(lines):
            lines.append(f"  … and {omitted_count} more, which --json lists")
        return ["", f"{_HEADINGS[kind]}: {len(self.get_task_ids(kind))}", *lines]

    def to_text(self) -> str:
        lines = [
            f"{self.dataset}: {self.flagged_count} of {self.task_count} tasks flagged.",
            *self.notes,
            *(line for kind in _HEADINGS for line in self._format_section(kind)),
        ]
        return escape_control_characters("\n".join(lines))
