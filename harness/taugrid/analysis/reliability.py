"""Retries, interruptions and anomalies in a run, and the notes and hints that are shown with its score."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from taugrid.analysis.estimators import rank_counts
from taugrid.analysis.types import ReliabilityMetrics, RunMetrics
from taugrid.models.arguments import is_sampling_argument
from taugrid.schema.episode import Episode
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.state import to_json_text

_MAX_TOOL_EXCEPTIONS = 5
_COMMON_OVERFLOW_RATE = 0.05
_TEXT_AGENTS = ("act", "react")


class ReliabilityAccumulator:
    """Accumulates retries, interruptions and anomalies from all episodes, scored or not."""

    def __init__(self, agent_name: str | None) -> None:
        self._uses_tool_parser = (agent_name or "").rpartition("+")[2] not in _TEXT_AGENTS
        self._retries: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._anomalies: Counter[str] = Counter()
        self._tool_exceptions: Counter[str] = Counter()
        self._parsed_call_counts: Counter[str] = Counter()
        self._restart_count = self._continuation_count = 0
        self._scored_count = self._user_overflow_count = 0

    def add_episode(self, episode: Episode) -> None:
        for role, usage in episode.usage.items():
            if usage.retries:
                self._retries[role].update(usage.retries)
        for source, counts in episode.retries.items():
            self._retries[source].update(counts)
        for interruption in episode.interruptions:
            self._restart_count += interruption.restarted
            self._continuation_count += not interruption.restarted
        self._scored_count += episode.scored
        self._user_overflow_count += episode.ending == "user_context_overflow"
        if activity := episode.activity:
            self._anomalies.update(activity.anomalies)
            self._tool_exceptions.update(activity.tool_exceptions)
            for side, calls in activity.calls.items():
                self._parsed_call_counts[side] += calls.made

    def get_tool_parser_hint(self) -> str | None:
        """Return a hint if the server's tool-call parser is the likely cause of unparsed calls."""
        well_formed_count = self._anomalies["unparsed_tool_call"] - self._anomalies["unparsed_invalid_json"]
        if not (self._uses_tool_parser and well_formed_count) or self._parsed_call_counts["agent"]:
            return None
        return (
            "The server parsed none of the agent's tool calls: its parser is missing or does not match the "
            "model, or the model ignores its chat template's call format. "
            "For vLLM, set --enable-auto-tool-choice and the model's --tool-call-parser."
        )

    def _generate_hints(self) -> Iterator[str]:
        if count := self._anomalies["unparsed_tool_call"]:
            cause = self.get_tool_parser_hint() or "They are the model's own formatting errors."
            yield f"Unparsed tool calls that the agent sent to the user as text: {count}. {cause}"
        if count := self._anomalies["user_unparsed_tool_call"]:
            cause = "" if self._parsed_call_counts["user"] else " Check its server's tool-call parser."
            yield f"Unparsed tool calls that the user sent to the agent as text: {count}.{cause}"
        if count := self._anomalies["reasoning_only_reply"]:
            yield (
                f"Agent replies that held only reasoning, and scored 0: {count}. Check that the server's "
                "reasoning parser (vLLM: --reasoning-parser) and tool-call parser match the model."
            )
        if count := self._anomalies["discarded_reply"]:
            yield (
                f"Agent replies that had tokens but came back empty, and scored 0: {count}. Some tool-call "
                "parsers discard a call in another format. Check that the server's matches the model."
            )
        if count := self._anomalies["user_repeats_agent"]:
            yield (
                f"User messages that repeat the agent's: {count}. A user model that loses its role lowers "
                "the agent's score. Choose a stronger --user-llm."
            )
        if (count := self._user_overflow_count) and count >= _COMMON_OVERFLOW_RATE * self._scored_count:
            yield (
                f"Episodes that overflowed the user model's context, and scored 0: {count}. Unless the agent "
                "is looping, serve --user-llm with a longer context (vLLM: --max-model-len) in a new run."
            )
        for exception, count in rank_counts(self._tool_exceptions, _MAX_TOOL_EXCEPTIONS).items():
            yield f"Likely bug in the tool {exception}. Calls that raised it: {count}."

    def get_metrics(self) -> ReliabilityMetrics:
        exception_counts = Counter(tool_exception=self._tool_exceptions.total())
        return {
            "retries": {source: rank_counts(counts) for source, counts in sorted(self._retries.items())},
            "restarts": self._restart_count,
            "continuations": self._continuation_count,
            "anomalies": rank_counts(self._anomalies + exception_counts),
            "hints": list(self._generate_hints()),
        }


def format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _format_sampling(arguments: Json) -> str:
    values = {
        name: value for name, value in arguments.items() if value is not None and is_sampling_argument(name)
    }
    default = [] if "temperature" in values else ["the server's temperature"]
    return ", ".join([*default, *(f"{name}={to_json_text(value)}" for name, value in values.items())])


def format_run_notes(metrics: RunMetrics) -> list[str]:
    """Return a line each for the sampling settings, retries and interruptions in `metrics`."""
    arguments = {role: metrics["settings"].get(f"{role}_llm_args") for role in ("agent", "user", "judge")}
    sampling = [
        f"{role}: {_format_sampling(values)}"
        for role, values in arguments.items()
        if isinstance(values, dict)
    ]
    retries = [f"{source}: {format_counts(counts)}" for source, counts in metrics["retries"].items()]
    lines = [
        f"{title}: {'; '.join(parts)}"
        for title, parts in [("Sampling", sampling), ("Retried requests", retries)]
        if parts
    ]
    if metrics["restarts"] or metrics["continuations"]:
        lines.append(
            f"Interrupted by outages: {metrics['continuations']} continued from the last completed turn, "
            f"{metrics['restarts']} restarted"
        )
    return lines
