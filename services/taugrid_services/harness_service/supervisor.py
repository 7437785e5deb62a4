"""Starting and stopping one worker process for each active run in the registry."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

import sqlalchemy as sa

from taugrid.schema.service_api import ACTIVE
from taugrid.util import sql
from taugrid_services.harness_service.messages import WorkerRequest, WorkerStatus
from taugrid_services.harness_service.planning import ServiceConfig
from taugrid_services.harness_service.registry import RunRegistry

Value = TypeVar("Value")

# -P keeps a file in the working directory from shadowing a module.
_WORKER_COMMAND = (sys.executable, "-P", "-m", "taugrid_services.harness_service.worker")
_STOP_TIMEOUT_SECONDS = 5
_RETRY_DELAY_SECONDS = 1
_MAX_STATUS_BYTES = 1 << 20

log = logging.getLogger(__name__)


class Supervisor:
    """Executes the active runs in `registry`, at most `max_runs` at a time."""

    def __init__(self, registry: RunRegistry, config: ServiceConfig, max_runs: int) -> None:
        self.registry = registry
        self.config = config
        self.shutting_down = asyncio.Event()
        """Set when the service begins to shut down."""
        self._max_runs = max_runs
        self._run_tasks: dict[str, asyncio.Task[None]] = {}
        self._registry_changed = asyncio.Event()

    @asynccontextmanager
    async def supervise_runs(self) -> AsyncIterator[None]:
        """Execute runs while the context is open. Runs stopped on exit stay active, and resume on restart."""
        scheduler = asyncio.create_task(self._schedule_runs())
        try:
            yield
        finally:
            scheduler.cancel()
            await asyncio.gather(*map(self.stop_run, list(self._run_tasks)))

    def wake_scheduler(self) -> None:
        """Look for runs to start. Call this after queuing one."""
        self._registry_changed.set()

    async def stop_run(self, run_id: str) -> None:
        """Stop the run's worker, if it has one, and wait for it to exit."""
        if task := self._run_tasks.get(run_id):
            if not task.cancelling():
                task.cancel()
            await asyncio.wait([task])

    async def _schedule_runs(self) -> None:
        while True:
            self._registry_changed.clear()
            for run_id, state in (await _retry_store_call(self.registry.list_active_runs)).items():
                if run_id not in self._run_tasks and len(self._run_tasks) < self._max_runs:
                    task = asyncio.create_task(self._execute_run(run_id, interrupted=state == "running"))
                    task.add_done_callback(partial(self._on_task_done, run_id))
                    self._run_tasks[run_id] = task
            await self._registry_changed.wait()

    def _on_task_done(self, run_id: str, _: object) -> None:
        del self._run_tasks[run_id]
        self.wake_scheduler()

    async def _execute_run(self, run_id: str, *, interrupted: bool) -> None:
        if not await _retry_store_call(partial(self.registry.transition_run, run_id, ACTIVE, "running")):
            return
        database = self.registry.url.render_as_string(hide_password=False)
        try:
            final_status = await self._run_worker(
                WorkerRequest(database=database, run_id=run_id, interrupted=interrupted, config=self.config)
            )
        except (OSError, ValueError) as error:
            log.error("the worker process of run %s failed: %s", run_id, error)
            message = "the worker process failed. The service's log says why."
            final_status = WorkerStatus(state="failed", message=message)
        if final_status:
            await self._save_status(run_id, final_status)

    async def _run_worker(self, request: WorkerRequest) -> WorkerStatus | None:
        """Return the run's final status, or None if the worker was asked to stop and the run stays active."""
        process = await asyncio.create_subprocess_exec(
            *_WORKER_COMMAND,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=_MAX_STATUS_BYTES,
            env={name: value for name, value in os.environ.items() if not name.startswith("TAUGRID_TOKEN")},
            start_new_session=True,  # Only the service handles Ctrl-C.
        )
        assert process.stdin is not None and process.stdout is not None
        try:
            with suppress(RuntimeError):  # The worker has already died. Its exit status is reported below.
                process.stdin.write(request.model_dump_json().encode() + b"\n")
            async for line in process.stdout:
                if (status := WorkerStatus.model_validate_json(line)).state != "running":
                    return status
                await self._save_status(request.run_id, status)
            if (exit_status := await process.wait()) in (0, -signal.SIGTERM):
                return None
            if exit_status < 0:
                message = f"the worker process was killed by signal {-exit_status}."
            else:
                message = "the worker process crashed. The service's log says why."
            return WorkerStatus(state="failed", message=message)
        finally:
            await _stop_worker(process)

    async def _save_status(self, run_id: str, status: WorkerStatus) -> None:
        await _retry_store_call(
            partial(self.registry.transition_run, run_id, ["running"], **status.model_dump())
        )


async def _retry_store_call(call: Callable[[], Value]) -> Value:
    """Run `call` in a thread, retrying for as long as the run store fails."""
    while True:
        try:
            return await asyncio.to_thread(call)
        except sa.exc.TimeoutError:
            log.warning("the run store is busy")
        except sa.exc.DBAPIError as error:
            log.warning("the run store failed: %s", sql.get_error_reason(error))
        await asyncio.sleep(_RETRY_DELAY_SECONDS)


async def _stop_worker(process: asyncio.subprocess.Process) -> None:
    assert process.stdin is not None
    process.stdin.close()
    try:
        await asyncio.wait_for(process.wait(), _STOP_TIMEOUT_SECONDS)
    except TimeoutError:
        process.kill()
        await process.wait()
