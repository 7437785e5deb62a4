"""Executing one run, from its plan to its store."""

import asyncio
import logging
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

from taugrid.runner.identity_monitor import IdentityMonitor
from taugrid.runner.open_files import get_max_concurrency
from taugrid.runner.plan import RunPlan
from taugrid.runner.queue import EpisodeQueue
from taugrid.runner.resources import connect_configured_server, open_episode_runners
from taugrid.runner.resume import check_resumable, choose_run_directory, record_run
from taugrid.runner.run_info import build_run_info
from taugrid.runner.scheduler import ProgressListener, ScheduledRun, Scheduler
from taugrid.store.directory import lock_run_directory
from taugrid.store.run_store import RunStore
from taugrid.tool_client.client import ToolServerClient
from taugrid.util.errors import OPEN_FILES_HINT
from taugrid.util.http import HttpClient

log = logging.getLogger(__name__)


class RunOutcome(NamedTuple):
    directory: Path
    remaining_count: int
    """The number of planned episodes without a score."""


async def execute_run(
    plan: RunPlan,
    progress: ProgressListener | None = None,
    *,
    server: ToolServerClient | None = None,
    store: RunStore | None = None,
) -> RunOutcome:
    """Run the episodes of `plan` that have no stored score.

    Args:
        plan: The run.
        progress: Receives the start of the run and each finished episode.
        server: A tool server to use in place of starting one.
        store: A store to use in place of the one in the run's directory.

    Raises:
        BadInput: A model or the tool server is unusable, or the stored run has other settings.
        Outage: The store cannot be written.
    """
    max_concurrency = get_max_concurrency([plan])
    # The store closes last, so that its lock is held until every child process has exited.
    async with AsyncExitStack() as store_stack, AsyncExitStack() as stack:
        http = await stack.enter_async_context(HttpClient())
        plan, configured_server = await connect_configured_server(plan, http)
        info = build_run_info(plan)
        directory = Path(store.location) if store else choose_run_directory(plan, info)
        [runner] = await stack.enter_async_context(
            open_episode_runners([(plan, configured_server or server, directory)], http)
        )
        if is_new := not (store or directory.exists()):  # A run that cannot start creates no directory.
            await runner.check_ready()
        store = store or store_stack.enter_context(lock_run_directory(directory))
        check_resumable(store, info)
        queue = EpisodeQueue(plan, store)
        runner = runner.attach_monitor(monitor := IdentityMonitor(plan, store, http))
        if queue.remaining_count:
            await (monitor.check_servers() if is_new else runner.check_ready())
        record_run(store, info, plan.task_json)
        if progress:
            progress.on_start(directory, queue.planned_count, queue.scored_count)
        for provider in runner.providers.values() if queue.remaining_count else ():
            provider.start_run(queue.remaining_count)
        if max_concurrency < (concurrency := min(plan.concurrency, queue.remaining_count)):
            log.warning(
                "running %d episodes at a time, not %d. %s for more.",
                max_concurrency,
                concurrency,
                OPEN_FILES_HINT,
            )
        semaphore = asyncio.Semaphore(min(plan.concurrency, max_concurrency))
        on_episode = progress.on_episode if progress else lambda _: None
        await Scheduler([ScheduledRun(queue, runner, [semaphore], on_episode)]).run_pending_episodes()
        if queue.abort_reason:
            log.error("stopping early: %s", queue.abort_reason)
        return RunOutcome(directory, queue.remaining_count)
