"""`--agent-command`: a process and a URL for each episode."""

import asyncio
import logging
import os
import re
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from taugrid.participants.base import EpisodeEndedError, ParticipantContext
from taugrid.participants.external.command import AgentCommand
from taugrid.participants.external.mcp_server import AgentEndpoint
from taugrid.participants.external.session import ExternalAgentSession
from taugrid.util.hashing import compute_fingerprint

_SUBREAPER_PATH = Path(__file__).with_name("subreaper.py")
_MAX_LOG_BYTES = 256 * 1024
_MAX_QUOTED_LENGTH = 200
_EXIT_TIMEOUT_SECONDS = 5

log = logging.getLogger(__name__)


class _Process:
    """An agent's process, as a child of subreaper.py."""

    def __init__(self, subreaper: asyncio.subprocess.Process) -> None:
        self._subreaper = subreaper
        self._output = bytearray()
        self._is_truncated = False
        self.outcome = asyncio.create_task(self._wait_for_exit())
        """The exit status, or the reason that the process could not start."""

    @classmethod
    async def start(cls, argv: list[str]) -> "_Process":
        subreaper = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", str(_SUBREAPER_PATH), *argv),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            # taugrid's variables hold credentials, and the location of the tasks.
            env={name: value for name, value in os.environ.items() if not name.startswith("TAUGRID_")},
            start_new_session=True,
        )
        return cls(subreaper)

    @property
    def output(self) -> str:
        text = self._output.decode(errors="replace")
        # The first word may be the end of a secret, which could no longer be recognised.
        return (
            "[earlier output is omitted]\n" + "".join(text.split(maxsplit=1)[1:])
            if self._is_truncated
            else text
        )

    async def stop(self) -> None:
        assert self._subreaper.stdin is not None
        self._subreaper.stdin.close()
        await asyncio.wait([self.outcome])

    async def _collect_output(self) -> None:
        assert self._subreaper.stdout is not None
        while chunk := await self._subreaper.stdout.read(_MAX_LOG_BYTES):
            self._output += chunk
            self._is_truncated |= len(self._output) > _MAX_LOG_BYTES
            del self._output[:-_MAX_LOG_BYTES]

    async def _wait_for_exit(self) -> int | str:
        assert self._subreaper.stderr is not None
        output_task = asyncio.create_task(self._collect_output())
        if not (report := (await self._subreaper.stderr.read()).decode(errors="replace").strip()):
            with suppress(OSError):  # The subreaper was killed before it could do this.
                os.killpg(self._subreaper.pid, signal.SIGKILL)
            report = str(-signal.SIGKILL)
        with suppress(TimeoutError):  # A descendant that escaped may hold the pipe open.
            await asyncio.wait_for(asyncio.gather(output_task, self._subreaper.wait()), _EXIT_TIMEOUT_SECONDS)
        return int(report) if report.removeprefix("-").isdigit() else report


def _build_exit_error(status: int | str, *, started: bool, output: str) -> EpisodeEndedError:
    if status == 0:
        return EpisodeEndedError("abandoned", "the agent's process exited before the conversation was over")
    last_line = output.strip().rpartition("\n")[2][:_MAX_QUOTED_LENGTH]
    problem = f"the agent's process ended with status {status}" + (f": {last_line}" if last_line else "")
    # Before the conversation starts, a retry resamples nothing.
    return EpisodeEndedError(
        "agent_error" if started and status != os.EX_TEMPFAIL else "agent_outage", problem
    )


class SubprocessProvider:
    def __init__(
        self,
        command: AgentCommand,
        endpoint: AgentEndpoint,
        create_session: Callable[[], ExternalAgentSession],
        directory: Path,
    ) -> None:
        self._command = command
        self._endpoint = endpoint
        self._create_session = create_session
        self._log_directory = directory / "agent-logs"
        self._has_warned = False

    def start_run(self, episode_count: int) -> None:
        self._log_directory.mkdir(exist_ok=True)

    @asynccontextmanager
    async def open_participant(self, context: ParticipantContext) -> AsyncIterator[ExternalAgentSession]:
        task_id, trial = context.task.id, context.trial
        session = self._create_session()
        name = task_id if re.fullmatch(r"[\w-]{1,80}", task_id, re.ASCII) else compute_fingerprint(task_id)
        log_file = self._log_directory / f"task-{name}-trial-{trial}.log"
        with self._endpoint.register_handler(session) as url:
            process = await _Process.start(self._command.build_argv(url))

            def handle_exit(outcome: asyncio.Task[int | str]) -> None:
                if not (session.is_closed or outcome.cancelled()):
                    output = self._command.redact_output(process.output, url)
                    session.mark_disconnected(
                        _build_exit_error(outcome.result(), started=session.started, output=output)
                    )

            process.outcome.add_done_callback(handle_exit)
            try:
                await session.wait_for_start()
                if process.outcome.done() and isinstance(start_error := process.outcome.result(), str):
                    raise self._command.build_start_error(start_error)
                yield session
                session.close()
                if session.disconnect_reason is None:
                    await asyncio.wait([process.outcome], timeout=_EXIT_TIMEOUT_SECONDS)
                elif not self._has_warned:
                    self._has_warned = True
                    log.warning(
                        "in task %s, %s. Its output is in %s.", task_id, session.disconnect_reason, log_file
                    )
            finally:
                session.close()
                await process.stop()
                output = self._command.redact_output(process.output, url)
                log_file.write_text(f"Task {task_id}, trial {trial}\n{output}", encoding="utf-8")
