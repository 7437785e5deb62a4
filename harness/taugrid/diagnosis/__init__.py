"""Rule-based diagnosis of failed episodes, and tool usage statistics. See docs/diagnosis.md."""

from taugrid.diagnosis.calls import RecordedCall, extract_calls
from taugrid.diagnosis.causes import CAUSES, Cause, Diagnosis
from taugrid.diagnosis.classifier import diagnose
from taugrid.diagnosis.evidence import Evidence, open_evidence
from taugrid.diagnosis.findings import Findings, collect_findings
from taugrid.diagnosis.leaks import count_reasoning_leaks
from taugrid.diagnosis.tool_stats import compute_tool_stats

__all__ = [
    "CAUSES",
    "Cause",
    "Diagnosis",
    "Evidence",
    "Findings",
    "RecordedCall",
    "collect_findings",
    "compute_tool_stats",
    "count_reasoning_leaks",
    "diagnose",
    "extract_calls",
    "open_evidence",
]
