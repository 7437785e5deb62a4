"""Tool usage statistics, as views that each answer one question.

Each view is a module that defines `QUESTION` and `compute_view(log)`.
"""

from taugrid.diagnosis.calls import extract_calls
from taugrid.diagnosis.evidence import Evidence
from taugrid.diagnosis.tool_stats import errors, payloads, reference, sequences, speed, usage
from taugrid.diagnosis.tool_stats.call_log import CallLog, ViewContent

_VIEW_MODULES = {
    "usage": usage,
    "errors": errors,
    "reference": reference,
    "sequences": sequences,
    "speed": speed,
    "payloads": payloads,
}


class ToolView(ViewContent):
    """A view's result, with the question that it answers."""

    question: str


def compute_tool_stats(evidence: Evidence) -> dict[str, ToolView]:
    """Compute every view over the scored episodes of `evidence`, and return the views by name."""
    episodes = (episode for episode in evidence.results.episodes if episode.scored)
    log = CallLog([(episode, extract_calls(episode, evidence.kinds)) for episode in episodes], evidence.kinds)
    views: dict[str, ToolView] = {}
    for name, module in _VIEW_MODULES.items():
        content: ViewContent = module.compute_view(log)
        views[name] = {"question": module.QUESTION, **content}
    return views
