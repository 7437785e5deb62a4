"""The process that executes one run, so that no run can block or crash the service or another run.

The first line of standard input is a `WorkerRequest`, and each line of standard output is a `WorkerStatus`.
The worker stops when standard input closes, which also happens if the service dies.
"""

import asyncio
import gc
import logging
import signal
import sys
from collections import deque
from contextlib import closing, redirect_stdout, suppress
from itertools import count
from pathlib import Path
from typing import TextIO

import sqlalchemy as sa
import uvloop

from taugrid.runner.domain_behavior import find_behavior_changes
from taugrid.runner.execution import execute_run
from taugrid.runner.model_config import get_recorded_models
from taugrid.runner.plan import RunPlan
from taugrid.runner.resume import find_changed_settings
from taugrid.runner.run_info import build_run_info
from taugrid.schema.episode import Episode
from taugrid.schema.results import RunInfo
from taugrid.schema.service_api import State
from taugrid.store.run_store import RunStore
from taugrid.tool_client.client import ToolServerClient
from taugrid.util.env import read_server_token
from taugrid.util.errors import ModelChangedError, Outage
from taugrid.util.http import HttpClient
from taugrid.util.log_redaction import redact_process_output
from taugrid.util.redaction import redact_secrets
from taugrid.util.retry import RetryPolicy
from taugrid.util.terminal import escape_control_characters
from taugrid_domains.kit.inputs import BadInput
from taugrid_services.harness_service.messages import WorkerRequest, WorkerStatus
from taugrid_services.harness_service.planning import build_submission_plan, check_tool_server
from taugrid_services.harness_service.registry import RunRegistry
from taugrid_services.harness_service.validation import validate_submission

_RETRY_POLICY = RetryPolicy(max_retries=45, delay=0.5)
_MAX_WARNINGS = 20
_MAX_MESSAGE_LENGTH = 2000

log = logging.getLogger("taugrid")


def _sanitize_message(text: str) -> str:
    truncated = escape_control_characters(redact_secrets(text))[:_MAX_MESSAGE_LENGTH]
    return truncated.encode(errors="replace").decode()


class _StatusReporter(logging.Handler):
    """A log handler and `ProgressListener` that sends the run's state and warnings to the supervisor."""

    def __init__(self, output: TextIO) -> None:
        super().__init__()
        self._output = output
        self._warnings: deque[str] = deque(maxlen=_MAX_WARNINGS)
        self.has_started = False

    def send_status(self, state: State, message: str | None = None, *, bad_input: bool = False) -> None:
        status = WorkerStatus(
            state=state,
            message=message and _sanitize_message(message),
            bad_input=bad_input,
            warnings=list(self._warnings),
        )
        with suppress(BrokenPipeError):  # The service has exited, so this worker is about to stop.
            print(status.model_dump_json(), file=self._output, flush=True)

    def emit(self, record: logging.LogRecord) -> None:
        if (
            line := _sanitize_message(f"{record.levelname.lower()}: {record.getMessage()}")
        ) not in self._warnings:
            self._warnings.append(line)
            self.send_status("running")

    def on_start(self, directory: Path, planned_count: int, scored_count: int) -> None:
        self.has_started = True
        self.send_status("running")

    def on_episode(self, episode: Episode) -> None:
        """Do nothing, because the service counts episodes in the store."""


class _RunChangedError(BadInput):
    """The run would no longer execute as it was planned on submission."""


def _check_run_unchanged(plan: RunPlan, store: RunStore) -> None:
    stored_info, info = store.get_run_info(), build_run_info(plan)
    if not stored_info:
        return
    if differences := find_changed_settings(stored_info, info) or find_behavior_changes(store, info):
        lines = [
            "the run's configuration has changed since it was submitted:",
            *differences,
            "Restore the configuration, or submit a new run.",
        ]
        raise _RunChangedError("\n".join(lines))


async def _execute_request(request: WorkerRequest, registry: RunRegistry, reporter: _StatusReporter) -> None:
    store = registry.get_store(request.run_id)
    recorded_models = get_recorded_models(store.get_run_info() or RunInfo())
    plan = build_submission_plan(
        validate_submission(registry.get_submission(request.run_id)), request.config, recorded_models
    )
    settings, domain = plan.settings, plan.dataset.domain
    log.setLevel(settings.log_level)
    _check_run_unchanged(plan, store)
    await check_tool_server(plan.dataset, request.config)
    async with HttpClient() as http:
        server = None
        if address := request.config.servers.get(domain):
            server = ToolServerClient(address, read_server_token(domain), http, plan.retry)
        queue = await execute_run(plan, reporter, server=server, store=store)
    if queue.remaining_count:
        reporter.send_status("incomplete", f"{queue.remaining_count} episodes have no score.")
    else:
        reporter.send_status("done")


async def _execute_with_retries(
    request: WorkerRequest, registry: RunRegistry, reporter: _StatusReporter
) -> None:
    """Execute the run, and report its failure unless a retry may succeed.

    A run store failure is retried. After one, or a restart of the service, so is a failure to start, because
    tool servers and model servers may take longer to come back than the service.
    """
    is_recovering = request.interrupted
    for retry_count in count():
        reporter.has_started = False
        try:
            await _execute_request(request, registry, reporter)
            return
        except (BadInput, Outage, sa.exc.OperationalError) as error:
            store_failed = isinstance(error, sa.exc.OperationalError) or (
                isinstance(error, Outage) and reporter.has_started
            )
            reason = "the run store does not answer." if store_failed else str(error)
            is_recovering |= store_failed
            is_transient = store_failed or (is_recovering and not reporter.has_started)
            if (
                not is_transient
                or isinstance(error, _RunChangedError | ModelChangedError)
                or retry_count >= _RETRY_POLICY.max_retries
            ):
                reporter.send_status("failed", reason, bad_input=isinstance(error, BadInput))
                return
            reporter.send_status("running", f"Waiting to resume: {reason}")
        await asyncio.sleep(_RETRY_POLICY.compute_delay(retry_count))


async def _run_until_stopped(request: WorkerRequest, reporter: _StatusReporter) -> None:
    loop = asyncio.get_running_loop()
    with closing(RunRegistry(sa.make_url(request.database))) as registry:
        run_task = asyncio.create_task(_execute_with_retries(request, registry, reporter))

        def cancel_run() -> None:
            loop.remove_reader(sys.stdin.fileno())
            run_task.cancel()

        loop.add_reader(sys.stdin.fileno(), cancel_run)
        loop.add_signal_handler(signal.SIGTERM, cancel_run)
        with suppress(asyncio.CancelledError):
            await run_task


def main() -> None:
    if not (line := sys.stdin.buffer.readline()):
        return
    redact_process_output()
    gc.set_threshold(100_000, 20, 20)
    reporter = _StatusReporter(sys.stdout)
    log.handlers, log.propagate = [reporter], False
    with redirect_stdout(sys.stderr):  # Only statuses may reach standard output.
        uvloop.run(_run_until_stopped(WorkerRequest.model_validate_json(line), reporter))


if __name__ == "__main__":
    main()
