"""A private tool server subprocess, for a run that has no `--server`.

The subprocess reports its state with `print_server_event`. Any other output is logged as a warning.
"""

import asyncio
import json
import logging
import os
import secrets
import shutil
import socket
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from io import FileIO
from pathlib import Path
from tempfile import mkdtemp
from typing import Literal, NamedTuple
from weakref import WeakSet

from taugrid.util.errors import EXIT_BAD_INPUT, EXIT_INCOMPLETE, RERUN_HINT, Outage, get_os_error_hint
from taugrid.util.log_redaction import redact_logs
from taugrid.util.network import BACKLOG
from taugrid.util.redaction import redact_secrets
from taugrid_domains.kit.inputs import BadInput

ServerEventKind = Literal["ready", "startup_error", "database_error"]

_MAX_RESTARTS = 5
_PROCESS_LIMIT_HINT = f"Stop some other programs. {RERUN_HINT}"
# Separates events from whatever a custom domain prints, as in a JSON text sequence (RFC 7464).
_RECORD_SEPARATOR = "\x1e"

_servers: WeakSet["LocalToolServer"] = WeakSet()

log = logging.getLogger(__name__)
# The CLI sets up redaction, but the Python API does not. Every episode runner imports this module.
redact_logs("taugrid")


class _ServerEvent(NamedTuple):
    kind: ServerEventKind
    detail: str


def print_server_event(kind: ServerEventKind, detail: str = "") -> None:
    """Send an event from the server subprocess to its `LocalToolServer`, with secrets redacted."""
    print(_RECORD_SEPARATOR + json.dumps({"kind": kind, "detail": redact_secrets(detail)}), flush=True)


def _parse_server_event(line: str) -> _ServerEvent | None:
    _, separator, payload = line.rpartition(_RECORD_SEPARATOR)
    if separator:
        with suppress(ValueError, TypeError):
            return _ServerEvent(**json.loads(payload))
    return None


class LocalToolServer:
    """A `taugrid serve` subprocess that is restarted if it dies.

    The subprocess exits when its standard input closes, so it cannot outlive this process.

    Attributes:
        address: The server's base URL, which stays the same across restarts.
        token: The server's control token.
    """

    def __init__(self, options: Sequence[str], listener: socket.socket, database_directory: Path) -> None:
        self.address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.token = secrets.token_urlsafe(32)
        self._listener = listener
        self._disk_space_hint = (
            f"The tool server keeps its database in {database_directory.parent}. "
            "Free some space there, or set TMPDIR to another directory."
        )
        self._options = [
            *options,
            f"--database={database_directory / 'episodes.sqlite'}",
            f"--parent-socket={listener.fileno()}",
        ]
        self._stdin_reader, self._stdin_writer = map(FileIO, os.pipe(), "rw")
        _servers.add(self)
        self._process: asyncio.subprocess.Process | None = None
        self._startup: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()

    async def wait_until_ready(self) -> None:
        """Wait until the server accepts requests.

        Raises:
            BadInput: If the server rejected a dataset or an option.
            Outage: If the server failed to start for any other reason.
        """
        if error := await self._startup:
            raise error

    async def supervise_process(self) -> None:
        """Run the subprocess, restarting it up to `_MAX_RESTARTS` times once it has been ready."""
        for _ in range(_MAX_RESTARTS + 1):
            try:
                exit_status, failure = await self._run_process()
            except OSError as error:  # The system cannot start another process.
                detail = f"{error.strerror}. {get_os_error_hint(error) or _PROCESS_LIMIT_HINT}"
                exit_status, failure = EXIT_INCOMPLETE, _ServerEvent("startup_error", detail)
                self._log_output(detail)
            if not self._startup.done():
                self._startup.set_result(self._build_startup_error(exit_status, failure))
                break
            log.warning("the tool server ended with status %s", exit_status)
        self._listener.close()  # Otherwise clients would connect and wait forever.

    async def stop_process(self) -> None:
        self._stdin_writer.close()
        self._stdin_reader.close()
        if self._process:
            # A frozen server would never see its input close, and its database is discarded anyway.
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.wait()

    async def _run_process(self) -> tuple[int, _ServerEvent]:
        """Run the subprocess until it exits. Return its exit status and the likely cause of the exit."""
        self._process = await asyncio.create_subprocess_exec(
            # -P keeps a file such as random.py in the working directory from shadowing a module.
            *(sys.executable, "-P", "-m", "taugrid", "serve", *self._options),
            stdin=self._stdin_reader,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            pass_fds=[self._listener.fileno()],
            env=os.environ | {"TAUGRID_TOKEN": self.token},
            start_new_session=True,  # Only the parent handles Ctrl-C.
        )
        assert self._process.stdout is not None
        last_line, failure = "", None
        async for raw_line in self._process.stdout:
            line = raw_line.decode(errors="replace").rstrip()
            if (event := _parse_server_event(line)) is None:
                last_line = line
                self._log_output(line)
            elif event.kind == "ready":
                if not self._startup.done():
                    self._startup.set_result(None)
            elif not self._startup.done():
                failure = event
            elif event.kind == "database_error":
                log.warning("the database failed: %s. %s", event.detail, self._disk_space_hint)
            else:
                self._log_output(event.detail)
        # A crash sends no event, and the last line of its traceback names the exception.
        return await self._process.wait(), failure or _ServerEvent("startup_error", last_line)

    def _log_output(self, text: str) -> None:
        if self._startup.done():  # An earlier failure is raised by `wait_until_ready`.
            log.warning("tool server: %s", text)

    def _build_startup_error(self, exit_status: int, failure: _ServerEvent) -> Exception:
        if failure.kind == "database_error":
            return Outage(f"the tool server could not start: {failure.detail}. {self._disk_space_hint}")
        if exit_status == EXIT_BAD_INPUT:
            return BadInput(failure.detail)
        return Outage(f"the tool server could not start: {failure.detail}")


def _close_inherited_pipes() -> None:
    """A forked process's copy of the pipe would keep a server alive after this process is killed."""
    for server in _servers:
        server._stdin_writer.close()


os.register_at_fork(after_in_child=_close_inherited_pipes)


@asynccontextmanager
async def start_local_server(datasets: Sequence[str], *, mcp: bool) -> AsyncIterator[LocalToolServer]:
    """Start a private tool server, and stop it and delete its database on exit.

    Args:
        datasets: The names or directories of the datasets to serve.
        mcp: Whether to serve MCP as well as HTTP.

    Yields:
        The server, which may still be starting. See `LocalToolServer.wait_until_ready`.
    """
    # A run sets the faults of each episode, so TAUGRID_FAULTS must not apply.
    options = [*(f"--dataset={name}" for name in datasets), "--faults=none", *([] if mcp else ["--no-mcp"])]
    with ExitStack() as stack:
        # A TemporaryDirectory would also be deleted by any forked process that exits.
        database_directory = mkdtemp(prefix="taugrid-")
        stack.callback(shutil.rmtree, database_directory, ignore_errors=True)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=BACKLOG))
        server = LocalToolServer(options, listener, Path(database_directory))
        supervisor = asyncio.create_task(server.supervise_process())
        try:
            yield server
        finally:
            supervisor.cancel()
            with suppress(asyncio.CancelledError):
                await supervisor
            await server.stop_process()
