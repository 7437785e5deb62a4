"""Convert one τ² simulation to an episode."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from taugrid.formats import extension
from taugrid.formats.alignment import OVERALL_VERDICT, align_checks
from taugrid.formats.inference import NO_REWARD_PROBLEM, build_imported_turn
from taugrid.formats.redaction import summarize_error
from taugrid.schema.episode import Check, Ending, Episode, Role
from taugrid.schema.messages import Message, Result, ToolCall, Usage
from taugrid.schema.results import is_placeholder
from taugrid.scoring.checks import FINAL_STATE, describe_call
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.tasks import Action, Component, HelperCall, Task, get_requestor_side
from taugrid_domains.kit.toolkit import exceeds_json_limits

ENDINGS: dict[str, Ending] = {
    "user_stop": "user_stop",
    "agent_stop": "agent_stop",
    "max_steps": "max_steps",
    "timeout": "timeout",
    "too_many_errors": "too_many_errors",
    "agent_error": "agent_error",
    "user_error": "user_error",
    "context_window_exceeded": "context_overflow",
    "infrastructure_error": "infrastructure_error",
}
UNPARSED_ARGUMENTS_KEY = "unparsed_arguments"
"""τ² requires a call's arguments to be an object, so exports store malformed arguments under this key."""


class _Call(BaseModel):
    id: str = ""
    name: str
    arguments: Json

    def to_tool_call(self) -> ToolCall:
        if self.arguments.keys() == {UNPARSED_ARGUMENTS_KEY} or exceeds_json_limits(self.arguments):
            return ToolCall(self.name, None, self.id, str(self.arguments.get(UNPARSED_ARGUMENTS_KEY, "")))
        return ToolCall(self.name, self.arguments, self.id)


class _TokenCounts(BaseModel):
    prompt_tokens: int | None = Field(None, ge=0, lt=2**40)
    completion_tokens: int | None = Field(None, ge=0, lt=2**40)


class _Message(BaseModel):
    role: Literal["system", "assistant", "user", "tool"]
    content: str | None = None
    tool_calls: list[_Call] | None = None
    id: str = ""
    requestor: str = "assistant"
    error: bool = False
    cost: float | None = None
    usage: _TokenCounts | None = None
    generation_time_seconds: float | None = None
    raw_data: Any = None

    def get_reasoning(self) -> object:
        match self.raw_data:  # τ² 0.x keeps the provider's choice, and 1.0 its whole reply.
            case {"message": dict(message)} | {"choices": [{"message": dict(message)}, *_]}:
                return message.get("reasoning_content")
        return None

    def get_usage(self) -> Usage | None:
        if self.usage is None:
            return None
        tokens = self.usage.prompt_tokens or 0, self.usage.completion_tokens or 0
        return Usage(1, *tokens, self.generation_time_seconds or 0.0, self.cost)


class _DatabaseCheck(BaseModel):
    db_match: bool


class _AssertionCheck(BaseModel):
    env_assertion: HelperCall
    met: bool


class _ActionCheck(BaseModel):
    action: Action
    action_match: bool


class _FactCheck(BaseModel):
    info: str
    met: bool


class _Verdict(BaseModel):
    nl_assertion: str
    met: bool
    justification: str | None = None


class _RewardInfo(BaseModel):
    reward: float
    reward_basis: list[str] | None = None
    reward_breakdown: dict[str, float] | None = None
    db_check: _DatabaseCheck | None = None
    env_assertions: list[_AssertionCheck] | None = None
    action_checks: list[_ActionCheck] | None = None
    communicate_checks: list[_FactCheck] | None = None
    nl_assertions: list[_Verdict] | None = None

    def _get_verdicts(self) -> list[_Verdict]:
        verdicts = self.nl_assertions or []
        overall = (self.reward_breakdown or {}).get("NL_ASSERTION")
        if overall is None or (verdicts and all(verdict.met for verdict in verdicts) == bool(overall)):
            return verdicts
        return [_Verdict(nl_assertion=OVERALL_VERDICT, met=bool(overall), justification=OVERALL_VERDICT)]

    def get_basis(self) -> list[str]:
        return [*(self.reward_basis or []), *(self.reward_breakdown or {})]

    def to_checks(self) -> Iterator[Check]:
        def build_check(component: Component, subject: str, met: bool, note: str | None = None) -> Check:
            return Check(component, subject, component in self.get_basis(), met, None, note)

        if self.db_check:
            yield build_check("DB", FINAL_STATE, self.db_check.db_match)
        for assertion_check in self.env_assertions or []:
            assertion = assertion_check.env_assertion
            yield build_check(
                "ENV_ASSERTION", describe_call(assertion.func_name, assertion.arguments), assertion_check.met
            )
        for action_check in self.action_checks or []:
            yield build_check(
                "ACTION",
                describe_call(action_check.action.name, action_check.action.arguments),
                action_check.action_match,
            )
        for fact in self.communicate_checks or []:
            yield build_check("COMMUNICATE", fact.info, fact.met)
        for verdict in self._get_verdicts():
            yield build_check("NL_ASSERTION", verdict.nl_assertion, verdict.met, verdict.justification)


class _LanguageContext(BaseModel):
    language: str


class Simulation(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str | None = None
    task_id: str = Field(min_length=1)
    trial: int | None = Field(None, ge=0, lt=2**31)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    start_time: str | None = None
    duration: float = 0.0
    termination_reason: str
    agent_cost: float | None = None
    user_cost: float | None = None
    reward_info: _RewardInfo | None = None
    messages: list[_Message] | None = None
    info: Json | None = None
    policy: str | None = None
    language_context: _LanguageContext | None = None

    def _build_transcript(self, task: Task) -> list[Message]:
        transcript: list[Message] = []
        tool_names: dict[str, str] = {}
        for raw_message in self.messages or []:
            if raw_message.role == "tool":
                side, tool = get_requestor_side(raw_message.requestor), tool_names.get(raw_message.id, "")
                transcript.append(
                    Result(raw_message.content or "", raw_message.error, side, tool, raw_message.id)
                )
            elif raw_message.role != "system":
                calls = [call.to_tool_call() for call in raw_message.tool_calls or []]
                tool_names |= {call.id: call.name for call in calls}
                turn = build_imported_turn(
                    get_requestor_side(raw_message.role),
                    raw_message.content,
                    calls,
                    raw_message.get_reasoning(),
                )
                turn.usage = raw_message.get_usage()
                transcript.append(turn)
        # With no history, the agent speaks first only to greet. A solo agent starts with a call, or stops.
        roles = [raw_message.role for raw_message in self.messages or [] if raw_message.role != "system"]
        for message in transcript[: len(task.history) or int(roles[:2] == ["assistant", "user"])]:
            message.given = True
        return transcript

    def _sum_usage(self) -> dict[Role, Usage]:
        totals: dict[Role, Usage] = {}
        for raw_message in self.messages or []:
            if usage := raw_message.get_usage():
                side = get_requestor_side(raw_message.role)
                totals[side] = totals.get(side, Usage()) + usage
        for role, total in totals.items():
            total.cost = self.agent_cost if role == "agent" else self.user_cost
        return totals

    def to_episode(self, task: Task, trial: int) -> Episode:
        reason = self.termination_reason
        episode = Episode(
            self.task_id,
            trial,
            ENDINGS.get(reason, "agent_error"),
            problem=summarize_error((self.info or {}).get("error") if reason in ENDINGS else reason),
            seed=self.seed,
            started=self.start_time or None,
            seconds=self.duration,
            usage=self._sum_usage(),
            transcript=self._build_transcript(task),
        )
        if episode.ending == "infrastructure_error":
            episode.problem = episode.problem or "τ² recorded an infrastructure error"
        elif self.reward_info is None:
            episode.problem = NO_REWARD_PROBLEM
        else:
            checks = list(self.reward_info.to_checks())
            episode.reward = self.reward_info.reward
            episode.checks = checks if is_placeholder(task) else align_checks(checks, task)
        return extension.restore_episode(episode, self.info)
