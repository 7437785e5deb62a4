"""One attempt at an episode: its participants, its state on the tool server and its conversation."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from taugrid.models.model import Model
from taugrid.models.provider import get_cause
from taugrid.participants.agents.custom import AgentCodeError
from taugrid.participants.agents.module_loader import sanitize_error
from taugrid.participants.base import ParticipantProvider, is_resumable, wrap_call_tool
from taugrid.participants.users.typos import TypoInjector
from taugrid.runner.continuation import add_usage, get_generated_messages, record_interruption
from taugrid.runner.conversation import Conversation, ParticipantState, ReplayMismatchError
from taugrid.runner.plan import RunPlan
from taugrid.schema.episode import GRADED_ENDINGS, OUTAGE_ENDINGS, Ending, Episode, Role
from taugrid.schema.messages import Message, build_opening
from taugrid.scoring.activity import measure_resilience
from taugrid.scoring.checks import score_episode
from taugrid.tool_client.client import TRANSPORTS, RemoteEpisode, ToolServerClient
from taugrid.util.errors import Outage
from taugrid.util.retry import RetryPolicy
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.runtime.executor import get_executor_id
from taugrid_domains.kit.toolkit import Side

_Conclusion = tuple[Ending, str | None]

log = logging.getLogger(__name__)


class Attempt:
    """Fills in `episode`, except for the judge's verdicts."""

    def __init__(
        self,
        plan: RunPlan,
        server: ToolServerClient,
        providers: Mapping[Side, ParticipantProvider],
        models: Mapping[Role, Model],
        episode: Episode,
    ) -> None:
        self._plan = plan
        self._server = server
        self._providers = providers
        self._models = {role: model for role, model in models.items() if role != "judge"}
        self._episode = episode
        self._task = plan.tasks[episode.task_id]
        self._states: dict[Side, ParticipantState] = {}
        self._retries: dict[str, Counter[str]] = {"agent": Counter(), "tools": Counter()}

    async def execute(self, earlier: Episode | None) -> None:
        """Continue `earlier` if it is resumable, and otherwise start from the first turn."""
        episode = self._episode
        recorded = get_generated_messages(earlier) if earlier else []
        if earlier:
            record_interruption(episode, earlier, restarted=bool(recorded) and not earlier.resumable)
            add_usage(episode, earlier.usage, earlier.retries)
            recorded = recorded if earlier.resumable else []
        try:
            try:
                await self._run_participants(recorded)
            except ReplayMismatchError:
                assert earlier is not None
                record_interruption(episode, earlier, restarted=True)
                await self._run_participants(recorded := [])
        finally:
            episode.resumable = not episode.scored and all(
                is_resumable(state.participant) for state in self._states.values()
            )
            if earlier and len(get_generated_messages(episode)) < len(recorded):
                episode.transcript = earlier.transcript  # This attempt ended during the replay.
            add_usage(episode, {role: model.usage for role, model in self._models.items()}, self._retries)
            episode.resilience = measure_resilience(episode)

    async def _run_participants(self, recorded: Sequence[Message]) -> None:
        episode = self._episode
        async with AsyncExitStack() as stack:
            failure = await self._open_participants(stack)
            # The time that a participant takes to connect or disconnect is no part of the episode.
            start_time = time.perf_counter() - (recorded[-1].at if recorded else 0.0)
            episode.started = datetime.now(UTC).isoformat()
            try:
                remote = await self._open_remote_episode()
                try:
                    await self._score_conversation(remote, failure or await self._converse(remote, recorded))
                finally:
                    await remote.close()
            except Outage as outage:
                if not episode.scored:
                    episode.ending, episode.problem = "tool_outage", f"the tool server: {outage}"
            finally:
                episode.seconds = round(time.perf_counter() - start_time, 6)

    async def _open_participants(self, stack: AsyncExitStack) -> _Conclusion | None:
        """Return how the episode ends if a custom agent's constructor fails."""
        plan, task, trial = self._plan, self._task, self._episode.trial
        for side, provider in self._providers.items():
            persona = plan.get_persona(task, trial) if side == "user" else None
            visible_task = persona.apply_to_task(task) if persona else task
            context = plan.create_participant_context(visible_task, trial, self._models.get(side))
            context = replace(context, retry=self._create_retry_policy("agent"))
            try:
                participant = await stack.enter_async_context(provider.open_participant(context))
            except AgentCodeError as error:
                return self._report_agent_error(error)
            except Outage as outage:
                return "agent_outage", f"the agent model: {outage}"
            if persona and persona.name == "typos":
                participant = TypoInjector(participant, context)
            view = plan.create_view(side, task)
            self._states[side] = ParticipantState(participant, view, partial(self._count_retries, side))
        return None

    async def _open_remote_episode(self) -> RemoteEpisode:
        plan = self._plan
        request = {
            "dataset": get_executor_id(plan.dataset),
            "task_id": self._task.id,
            "task": plan.task_json[self._task.id],
            "trial": self._episode.trial,
            "seed": plan.seed,
            "solo": plan.agent.solo,
            "faults": plan.faults.to_json(),
        }
        transport, unknown_tool_prompt = (
            TRANSPORTS[plan.settings.transport],
            plan.dataset.prompts["unknown_tool"],
        )
        retry = self._create_retry_policy("tools")
        return await RemoteEpisode.open(self._server, request, transport, unknown_tool_prompt, retry)

    async def _converse(self, remote: RemoteEpisode, recorded: Sequence[Message]) -> _Conclusion:
        plan, task = self._plan, self._task
        has_opening = plan.user or task.history
        opening = build_opening(task, plan.dataset.prompts["first_greeting"]) if has_opening else []
        call_tool = wrap_call_tool(self._states["agent"].participant, remote.call_tool)
        conversation = Conversation(self._states, call_tool, plan.rules, plan.limits)
        self._episode.transcript = conversation.transcript
        try:
            return await conversation.run_until_end(opening, recorded)
        except AgentCodeError as error:
            return self._report_agent_error(error)

    async def _score_conversation(self, remote: RemoteEpisode, conclusion: _Conclusion) -> None:
        episode, plan = self._episode, self._plan
        if conclusion[0] not in GRADED_ENDINGS:
            episode.ending, episode.problem = conclusion
            if episode.ending in OUTAGE_ENDINGS:
                return
            episode.reward = episode.verified = 0.0  # An outage in `get_outcome` must not allow a second try.
        outcome = await remote.get_outcome()
        (episode.ending, episode.problem), episode.ledger = conclusion, outcome.calls
        score_episode(episode, self._task, plan.rules, outcome, outcome.idle, solo=plan.agent.solo)
        if "judge" in plan.models and episode.unjudged:
            episode.reward = episode.verified = None

    def _report_agent_error(self, error: AgentCodeError) -> _Conclusion:
        # It scores 0. Left unscored, it would be retried until the model avoided the exception.
        arguments: Json = {role: model.arguments for role, model in self._plan.models.items()}
        problem = sanitize_error(str(error), arguments)
        log.error("the agent failed in task %s: %s", self._task.id, problem)
        return "agent_error", problem

    def _create_retry_policy(self, source: str) -> RetryPolicy:
        """Return the run's retry policy, counting each retry under `source`."""
        counts = self._retries[source]
        return replace(self._plan.retry, on_retry=lambda outage: counts.update([get_cause(outage)]))

    def _count_retries(self, side: Side) -> int:
        model_retries = self._models[side].usage.retries if side in self._models else None
        return sum((model_retries or {}).values()) + sum(self._retries.get(side, {}).values())
