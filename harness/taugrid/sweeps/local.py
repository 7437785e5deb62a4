"""The local backend for sweeps: executes runs in this process. The other backends build on it."""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from taugrid.runner.episode import EpisodeRunner
from taugrid.runner.identity_monitor import IdentityMonitor
from taugrid.runner.queue import EpisodeQueue
from taugrid.runner.resources import connect_tool_server, open_episode_runners
from taugrid.runner.resume import list_endpoint_changes
from taugrid.runner.run_info import build_run_info
from taugrid.runner.scheduler import ProgressListener, ScheduledRun, Scheduler
from taugrid.schema.episode import Episode
from taugrid.sweeps.budget import BudgetTracker
from taugrid.sweeps.limits import EndpointLimiter
from taugrid.sweeps.plan import Sweep, SweepRun, prefix_errors
from taugrid.sweeps.stores import Stores, save_run_infos
from taugrid.sweeps.vllm import list_mount_paths
from taugrid.tool_client.client import ToolServerClient
from taugrid.util.env import read_server_token
from taugrid.util.errors import ModelChangedError, open_task_group
from taugrid.util.http import HttpClient
from taugrid_domains.kit.inputs import BadInput

log = logging.getLogger(__name__)


async def _connect_domain_server(sweep: Sweep, run: SweepRun, http: HttpClient) -> ToolServerClient | None:
    """Connect to the sweep file's server for the run's domain. That server's default faults do not apply."""
    domain = run.plan.dataset.domain
    if (address := sweep.file.servers.get(domain)) is None:
        return None
    server, _ = await connect_tool_server(run.plan, address, read_server_token(domain), http)
    return server


@asynccontextmanager
async def _open_runners(
    sweep: Sweep, runs: Sequence[SweepRun], stores: Stores
) -> AsyncIterator[dict[SweepRun, EpisodeRunner]]:
    async with HttpClient() as http:
        targets = [
            (run.plan, await _connect_domain_server(sweep, run, http), sweep.directory / run.name)
            for run in runs
        ]
        async with open_episode_runners(targets, http) as runners:
            mount_paths = list_mount_paths(sweep)
            yield {
                run: runner.attach_monitor(IdentityMonitor(run.plan, stores[run], http, mount_paths))
                for run, runner in zip(runs, runners, strict=True)
            }


async def _find_unready_runs(
    runners: Mapping[SweepRun, EpisodeRunner], limiter: EndpointLimiter
) -> dict[SweepRun, BadInput]:
    """Return the error of each run that cannot start. Runs with identical probes share one."""
    runs_by_probe: defaultdict[str, list[SweepRun]] = defaultdict(list)
    for run in runners:
        plan = run.plan
        probe_key = repr(
            (plan.models, plan.agent.native_tools, plan.dataset.fingerprint, plan.settings.probe)
        )
        runs_by_probe[probe_key].append(run)
    errors: dict[SweepRun, BadInput] = {}

    async def check_runs(runs: list[SweepRun]) -> None:
        first_run, *other_runs = runs
        async with AsyncExitStack() as stack:
            for semaphore in limiter.get_semaphores(first_run):
                await stack.enter_async_context(semaphore)
            try:
                with prefix_errors(f"run {first_run.name}"):
                    await runners[first_run].check_ready()
            except ModelChangedError as error:  # Each run has its own record of its models.
                errors[first_run] = error
            except BadInput as error:
                errors.update(dict.fromkeys(runs, error))
            for run in other_runs:
                try:
                    if run not in errors and (monitor := runners[run].monitor):
                        await monitor.check_servers()
                except ModelChangedError as error:
                    errors[run] = error

    async with open_task_group() as task_group:
        for runs in runs_by_probe.values():
            task_group.create_task(check_runs(runs))
    return errors


class SweepExecutor:
    """The queues and the budget of one invocation of a sweep, which may execute its runs in stages."""

    def __init__(
        self, sweep: Sweep, runs: Sequence[SweepRun], stores: Stores, progress: ProgressListener
    ) -> None:
        self.sweep = sweep
        self.budget = BudgetTracker(sweep, stores)
        self._progress = progress
        self._queues = {run: EpisodeQueue(run.plan, stores[run]) for run in runs}
        self._stores = stores
        endpoint_warnings = [
            warning
            for run in runs
            if (stored_info := stores[run].get_run_info()) and self._queues[run].remaining_count
            for warning in list_endpoint_changes(stored_info, build_run_info(run.plan))
        ]
        save_run_infos(sweep.runs, stores)
        for warning in dict.fromkeys(endpoint_warnings):
            log.warning("%s", warning)
        planned_count = sum(queue.planned_count for queue in self._queues.values())
        progress.on_start(sweep.directory, planned_count, planned_count - self.count_remaining(runs))

    def count_remaining(self, runs: Sequence[SweepRun]) -> int:
        return sum(self._queues[run].remaining_count for run in runs)

    async def execute_runs(self, runs: Sequence[SweepRun], *, all_or_none: bool = True) -> None:
        """Run the pending episodes of `runs`.

        Args:
            runs: Runs of this sweep. Their plans may have endpoints that a backend has added.
            all_or_none: Whether a failed probe raises `BadInput`. Otherwise its run is logged and skipped.
        """
        runs = [run for run in runs if self._queues[run].remaining_count]
        if not runs or self.budget.exhausted:
            return
        async with _open_runners(self.sweep, runs, self._stores) as runners:
            limiter = EndpointLimiter(self.sweep.file, runs)
            for run, error in (await _find_unready_runs(runners, limiter)).items():
                if all_or_none:
                    raise error
                log.error("%s", error)
                runs.remove(run)
            scheduled_runs = [
                ScheduledRun(
                    self._queues[run],
                    runners[run],
                    limiter.get_semaphores(run),
                    partial(self._record_episode, run),
                    limiter.get_queue_key(run),
                )
                for run in runs
            ]
            await Scheduler(scheduled_runs, lambda: self.budget.exhausted).run_pending_episodes()
        for run in runs:
            if reason := self._queues[run].abort_reason:
                log.error("run %s: stopping early: %s", run.name, reason)

    def _record_episode(self, run: SweepRun, episode: Episode) -> None:
        self._progress.on_episode(episode)
        self.budget.add_episode(run, episode)
