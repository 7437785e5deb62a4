"""Rebuild the chat request that the agent's model received in a finished episode."""

from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import cast

from taugrid.formats.redaction import redact_message
from taugrid.models.model import Model
from taugrid.participants.agents.react import TextAgent
from taugrid.participants.agents.retry import rebuild_retry_history
from taugrid.participants.agents.tool_calling import SoloAgent, ToolCallingAgent, read_examples
from taugrid.participants.base import ChatRequest, ParticipantContext, View
from taugrid.participants.registry import AGENTS, parse_wrappers
from taugrid.schema.editions import RULES, STOP
from taugrid.schema.episode import Episode
from taugrid.schema.messages import Message, Turn
from taugrid.schema.results import RunInfo
from taugrid.util.hashing import compute_fingerprint
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput
from taugrid_domains.kit.tasks import Task

# `build_request` never calls the model.
_NO_MODEL = cast(Model, object())


def _is_generated_by_agent(message: Message) -> bool:
    return isinstance(message, Turn) and message.side == "agent" and not message.given


class ChatBuilder:
    def __init__(self, info: RunInfo, dataset: Dataset, *, include_reasoning: bool) -> None:
        self.warnings: list[str] = []
        """The ways in which the rebuilt chats differ from the original requests."""
        self._info = info
        self._dataset = dataset
        self._include_reasoning = include_reasoning
        self._policy = info.policy or dataset.get_policy(solo=info.solo)
        self._fingerprints = info.settings.get("fingerprints", {})
        name, wrappers = parse_wrappers(info.agent or "")
        self._examples = self._load_recorded_examples()
        self._agent_spec = AGENTS[self._select_agent_name(name)]
        # Only a run store, identified by operation["version"], records which results were failures.
        self._rebuilds_retries = "retry" in wrappers and "version" in info.operation
        if "context" in wrappers or ("retry" in wrappers and not self._rebuilds_retries):
            self.warnings.append("Each row has the whole history, which a wrapper shortened for the agent.")
        if self._fingerprints.get("prompts") not in (None, compute_fingerprint(dataset.declared_prompts)):
            self.warnings.append(
                f"The prompts of {dataset.name} have changed since the run. The rows use the current prompts."
            )

    def _load_recorded_examples(self) -> list[str]:
        with suppress(BadInput):
            if recorded := self._fingerprints.get("examples"):
                examples = read_examples(self._dataset, None)
                return examples if compute_fingerprint(examples) == recorded else []
        return []

    def _select_agent_name(self, name: str) -> str:
        spec = AGENTS.get(name)
        if spec and spec.uses_model and (self._examples or not spec.uses_examples):
            return name
        fallback = "solo" if self._info.solo else "tool-calling"
        self.warnings.append(
            f"The source does not contain its agent's prompt. The rows use the {fallback} prompt."
        )
        return fallback

    def _remove_provider_fields(self, message: Message) -> Message:
        """Return a redacted copy of `message` without provider-specific fields."""
        if not isinstance(message, Turn):
            return redact_message(message)
        # The raw text of an act or react turn already includes its reasoning.
        has_separate_reasoning = (
            self._include_reasoning and message.reasoning and self._agent_spec.native_tools
        )
        return replace(
            message,
            calls=[replace(call, echo=None) for call in message.calls],
            echo={"reasoning_content": message.reasoning} if has_separate_reasoning else None,
        )

    def _build_view(self, episode: Episode, task: Task) -> View:
        dataset, solo = self._dataset, self._info.solo
        tools = dataset.get_schemas("agent", task, solo=solo)
        view = View("agent", self._policy, tools, dataset.kinds, RULES[dataset.edition])
        transcript = list(map(self._remove_provider_fields, episode.transcript))
        if episode.ending == "agent_stop" and not solo and isinstance(last_message := transcript[-1], Turn):
            # The stop token records that an external agent disconnected. The agent did not generate it.
            last_message.text = (last_message.text or "").replace(STOP, "").strip()
            if not (last_message.text or last_message.calls):
                transcript.pop()
        opening = list(takewhile(lambda message: message.given, transcript))
        view.observe_opening(opening)
        for message in transcript[len(opening) :]:
            view.observe_message(message)
        while view.messages and not _is_generated_by_agent(view.messages[-1]):
            view.messages.pop()
        return replace(view, messages=rebuild_retry_history(view)) if self._rebuilds_retries else view

    def build_chat(self, episode: Episode, task: Task) -> ChatRequest | None:
        """Return the agent's last request with its reply appended, or None if the agent took no turn."""
        if not episode.transcript or not (view := self._build_view(episode, task)).messages:
            return None
        context = ParticipantContext(
            self._dataset, task, episode.seed or 0, _NO_MODEL, examples=self._examples
        )
        agent = self._agent_spec.build(context)
        assert isinstance(agent, ToolCallingAgent | TextAgent | SoloAgent)
        return agent.build_request(view)
