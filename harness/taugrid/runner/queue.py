"""The episodes that a run's store lacks, and storing each as it finishes."""

import asyncio
import logging
from collections.abc import Iterator
from typing import NamedTuple

from taugrid.analysis.reliability import ReliabilityAccumulator
from taugrid.runner.continuation import get_generated_messages
from taugrid.runner.early_stopping import EarlyStopping
from taugrid.runner.episode import EpisodeRunner
from taugrid.runner.plan import RunPlan
from taugrid.schema.episode import Episode
from taugrid.store.run_store import RunStore

log = logging.getLogger(__name__)


class PendingEpisode(NamedTuple):
    """An episode without a score. Instances sort in execution order."""

    is_retry: bool
    """Whether the store has an unscored attempt at it."""
    trial: int
    task_index: int
    task_id: str


class EpisodeQueue:
    def __init__(self, plan: RunPlan, store: RunStore) -> None:
        self.plan = plan
        self._store = store
        self._is_scored = store.get_episode_statuses()
        self.planned_count = plan.shard.count_episodes(len(plan.tasks) * plan.settings.num_trials)
        self.scored_count = sum(
            self._is_scored.get((pending.task_id, pending.trial), False) for pending in self._iterate_shard()
        )
        has_custom_agent = bool(plan.agent.source) or plan.agent.external
        self._early_stopping = EarlyStopping(plan.concurrency, has_custom_agent=has_custom_agent)
        agent_name = plan.participants.agent_name
        self._reliability = ReliabilityAccumulator(agent_name) if plan.agent.native_tools else None

    @property
    def abort_reason(self) -> str | None:
        """Why the run must stop early, if it must."""
        return self._early_stopping.reason

    @property
    def remaining_count(self) -> int:
        return self.planned_count - self.scored_count

    def iterate_pending(self) -> Iterator[PendingEpisode]:
        """Yield trial by trial, so that a stopped run covers the tasks evenly. Retries come last."""
        yield from (pending for pending in self._iterate_shard() if not pending.is_retry)
        for pending in self._iterate_shard():
            if pending.is_retry and not self._is_scored[pending.task_id, pending.trial]:
                yield pending

    async def run_episode(self, runner: EpisodeRunner, pending: PendingEpisode) -> Episode:
        """Run `pending`, or finish its stored attempt, and commit the result."""
        start_index = self._early_stopping.register_start()
        earlier = None
        if pending.is_retry:
            earlier = await asyncio.to_thread(self._store.get_episode, pending.task_id, pending.trial)
        if earlier and earlier.awaits_judge:
            await runner.rejudge_episode(episode := earlier)
        else:
            episode = runner.create_episode(pending.task_id, pending.trial)
            try:
                await runner.complete_episode(episode, earlier)
            except asyncio.CancelledError:
                # The outage that stopped the run has interrupted this episode too.
                if self.abort_reason and get_generated_messages(episode):
                    await self._store.add_episode_async(episode, replace_unscored=pending.is_retry)
                raise
        await self._store.add_episode_async(episode, replace_unscored=pending.is_retry)
        self.scored_count += episode.scored
        self._warn_about_tool_parser(episode)
        if self.remaining_count:
            self._early_stopping.register_result(episode, start_index)
        return episode

    def _iterate_shard(self) -> Iterator[PendingEpisode]:
        plan = self.plan
        for trial in range(plan.settings.num_trials):
            for task_index, task_id in enumerate(plan.tasks):
                if plan.shard.contains_episode(trial * len(plan.tasks) + task_index):
                    yield PendingEpisode((task_id, trial) in self._is_scored, trial, task_index, task_id)

    def _warn_about_tool_parser(self, episode: Episode) -> None:
        if self._reliability:
            self._reliability.add_episode(episode)
            if hint := self._reliability.get_tool_parser_hint():
                log.warning("in task %s the agent wrote a tool call as plain text. %s", episode.task_id, hint)
                self._reliability = None
