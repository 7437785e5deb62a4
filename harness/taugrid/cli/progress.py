"""Progress bar, logging and signal handling for long-running commands."""

import asyncio
import logging
import signal
import sys
from collections.abc import Coroutine
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, Self, TypeVar

import uvloop
from tqdm import tqdm

from taugrid.schema.episode import Episode
from taugrid.util.terminal import escape_control_characters, print_status

ResultT = TypeVar("ResultT")

_TERMINAL_REFRESH_SECONDS = 0.2
_LOG_REFRESH_SECONDS = 30


def print_above_bar(line: str) -> None:
    """Print `line` on standard error without corrupting the progress bar."""
    if sys.stderr.isatty():
        tqdm.write(escape_control_characters(line), sys.stderr)
    else:  # A log file has no bar to clear and redraw.
        print_status(line)


class _TerminalLogHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._printed_warnings: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        line = f"{record.levelname.lower()}: {record.getMessage()}"
        if record.levelno >= logging.WARNING:  # Every run of a sweep may log the same warning.
            if line in self._printed_warnings:
                return
            self._printed_warnings.add(line)
        print_above_bar(line)


def run_in_terminal(coroutine: Coroutine[Any, Any, ResultT], log_level: str = "WARNING") -> ResultT:
    """Run `coroutine` with the `taugrid` logger and any printed output on standard error.

    Raises:
        KeyboardInterrupt: The process received SIGINT, SIGTERM or SIGHUP.
    """
    logger = logging.getLogger("taugrid")
    logger.handlers, logger.propagate = [_TerminalLogHandler()], False
    logger.setLevel(log_level)

    async def run_until_signal() -> ResultT:
        task = asyncio.ensure_future(coroutine)
        sighup = (
            [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
        )  # Respect nohup.
        for signal_number in [signal.SIGTERM, *sighup]:
            asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)
        return await task

    previous_handler = signal.getsignal(signal.SIGTERM)
    try:
        with redirect_stdout(sys.stderr):  # Output of libraries and custom agents is not the result.
            return uvloop.run(run_until_signal())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGTERM, previous_handler)  # The event loop does not restore the handler.


class ProgressBar:
    """Shows episode progress on standard error: a bar in a terminal, and periodic lines in a log file.

    A local run passes the bar as its `ProgressListener`. A remote run calls `show_bar` and `set_progress`.
    """

    def __init__(self) -> None:
        self.directory: Path | None = None
        self._bar: tqdm[Any] | None = None
        self._outcome_counts = {"passed": 0, "failed": 0, "unscored": 0}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def show_bar(self, planned_count: int, finished_count: int) -> None:
        is_terminal = sys.stderr.isatty()
        suffix = " |{bar}|" if is_terminal else "\n"
        self._bar = tqdm(
            total=planned_count,
            initial=finished_count,
            smoothing=0,
            miniters=0,
            mininterval=_TERMINAL_REFRESH_SECONDS if is_terminal else _LOG_REFRESH_SECONDS,
            leave=not is_terminal,
            bar_format="{n}/{total} episodes{postfix}, {remaining} left" + suffix,
            delay=0 if is_terminal else _LOG_REFRESH_SECONDS,
        )

    def set_progress(self, finished_count: int, status: str) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(finished_count - self._bar.n)

    def on_start(self, directory: Path, planned_count: int, scored_count: int, /) -> None:
        self.directory = directory
        if scored_count:
            self._outcome_counts = {"previously scored": scored_count} | self._outcome_counts
            print_status(
                f"Resuming {directory}: {scored_count} of {planned_count} episodes are scored already."
            )
        if scored_count < planned_count:
            self.show_bar(planned_count, scored_count)

    def on_episode(self, episode: Episode) -> None:
        self._outcome_counts[episode.outcome] += 1
        status = ", ".join(f"{count} {outcome}" for outcome, count in self._outcome_counts.items())
        self.set_progress(sum(self._outcome_counts.values()), status)
