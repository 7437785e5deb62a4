"""Redacting log records as they are created, so that no handler can receive a credential."""

import logging
import sys
import traceback
from contextlib import suppress
from types import TracebackType
from typing import Any

from taugrid.util.redaction import redact_secrets

_logger_prefixes: set[str] = set()


def _redact_record(record: logging.LogRecord) -> None:
    with suppress(TypeError, ValueError):  # The handler reports arguments that do not fit the format.
        if (redacted := redact_secrets(message := record.getMessage())) != message:
            record.msg, record.args = redacted, ()
    if record.exc_info:  # Formatters use exc_text if it is set.
        record.exc_text = redact_secrets(logging.Formatter().formatException(record.exc_info))


def redact_logs(logger_prefix: str) -> None:
    """Redact the records of every logger whose name starts with `logger_prefix`."""
    # A logger's filters do not apply to its children, and a library does not own the handlers.
    create_record = logging.getLogRecordFactory()

    def create_redacted_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = create_record(*args, **kwargs)
        if (record.name or "").startswith(tuple(_logger_prefixes)):
            _redact_record(record)
        return record

    if not _logger_prefixes:
        logging.setLogRecordFactory(create_redacted_record)
    _logger_prefixes.add(logger_prefix)


def _print_traceback(
    error_type: type[BaseException], error: BaseException, frames: TracebackType | None
) -> None:
    sys.stderr.write(redact_secrets("".join(traceback.format_exception(error_type, error, frames))))


def redact_process_output() -> None:
    """Redact all logs and uncaught exceptions. Call this only in a process that taugrid started."""
    redact_logs("")
    sys.excepthook = _print_traceback
