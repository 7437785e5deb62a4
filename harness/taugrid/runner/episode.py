"""Running and scoring the episodes of one plan."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from taugrid.models.model import Model
from taugrid.participants.base import ParticipantProvider
from taugrid.runner.attempt import Attempt
from taugrid.runner.identity_monitor import IdentityMonitor
from taugrid.runner.plan import RunPlan
from taugrid.runner.preflight import probe_models
from taugrid.runner.request_log import RequestLog
from taugrid.schema.episode import Episode, Role
from taugrid.scoring.judge import judge_episode
from taugrid.tool_client.client import ToolServerClient
from taugrid.tool_client.local_server import LocalToolServer
from taugrid_domains.kit.tasks import Task
from taugrid_domains.kit.toolkit import Side


@dataclass(frozen=True)
class EpisodeRunner:
    """A plan with its connections. Create one with `open_episode_runners`."""

    plan: RunPlan
    models: Mapping[Role, Model]
    providers: Mapping[Side, ParticipantProvider]
    server: ToolServerClient
    local_server: LocalToolServer | None
    """The tool server's process, if it was started for this plan."""
    directory: Path
    monitor: IdentityMonitor | None = None

    def attach_monitor(self, monitor: IdentityMonitor) -> Self:
        """Return a runner that raises `BadInput` if its models or agent files are not the recorded ones."""
        monitor.watch_models(self.models)
        return replace(self, monitor=monitor)

    async def check_ready(self) -> None:
        """Probe the models and wait for the tool server. Raises `BadInput` if one is unusable."""
        if self.plan.settings.probe:
            await probe_models(self.plan, self.models)
        if self.local_server:
            await self.local_server.wait_until_ready()
        if self.monitor:
            await self.monitor.check_servers()

    async def run_episode(self, task: Task, trial: int) -> Episode:
        """Return the complete episode. It is unscored if an outage interrupted it."""
        episode = self.create_episode(task.id, trial)
        await self.complete_episode(episode)
        return episode

    def create_episode(self, task_id: str, trial: int) -> Episode:
        persona = self.plan.get_persona(self.plan.tasks[task_id], trial)
        return Episode(
            task_id,
            trial,
            "infrastructure_error",
            "the run stopped before the episode ended",
            seed=self.plan.trial_seeds[trial],
            persona=persona.name if persona else None,
        )

    async def complete_episode(self, episode: Episode, earlier: Episode | None = None) -> None:
        """Run and score `episode` in place. If this is cancelled, `episode` can be stored as it is.

        Args:
            episode: The result of `create_episode`.
            earlier: An attempt that an outage interrupted. It is continued if it is resumable.
        """
        settings, seed = self.plan.settings, self.plan.get_model_seed(episode.trial)
        models = {role: model.for_episode(seed) for role, model in self.models.items()}
        request_log = None
        if settings.verbose_logs:
            keep_all = settings.llm_log_mode == "all"
            request_log = RequestLog(self.directory, episode.task_id, episode.trial, keep_all=keep_all)
            for role, model in models.items():
                model.observer = partial(request_log.add_request, role)
        await Attempt(self.plan, self.server, self.providers, models, episode).execute(earlier)
        if "judge" in models:
            await judge_episode(episode, models["judge"], self.plan.dataset.prompts)
        if request_log:
            request_log.write_file(append=earlier is not None)
        if self.monitor:
            await self.monitor.check_episode(episode)

    async def rejudge_episode(self, episode: Episode) -> None:
        """Score, in place, an episode that lacks only the judge's verdicts."""
        await judge_episode(episode, self.models["judge"], self.plan.dataset.prompts)
        if self.monitor:
            await self.monitor.check_episode(episode)
