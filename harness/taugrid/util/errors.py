"""The exception hierarchy, exit statuses, and hints for operating system errors.

Catch `BadInput` and `Outage`; the subclasses only add detail. A module in parentheses defines the class.

    BadInput (taugrid_domains.kit.inputs)    The user must correct an input. Exit status 2.
        ServerUnreachableError               A server did not respond before the run started.
        ModelChangedError                    A server reports another model than the run recorded.
    Outage                                   A dependency failed. Retried unless `permanent`. Exit status 1.
        RequestTimeoutError                  A request exceeded its timeout.
        ConnectionFailedError (util.http)    A connection failed or closed early.
        ModelOutageError (models.provider)   A model request failed; `cause` classifies the failure.
            RequestRejectedError             The provider rejected the request. Always permanent.
            PromptTruncatedError (models.truncation)

Higher layers derive their own errors from these two. The following exceptions derive from neither, because
they are outcomes of an episode and not failures of the run:

    Refusal (taugrid_domains.kit.toolkit)    A tool rejects a call. The caller receives an error result.
    ContextOverflowError (models.provider)   The conversation exceeds the model's context window.
    InvalidGenerationError (models.provider) The provider reported the model's output as an error.
        MalformedCallError
        BlockedOutputError
    EpisodeEndedError (participants.base)    A participant ends the episode early.
"""

import asyncio
import errno
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from taugrid_domains.kit.inputs import BadInput

RERUN_HINT = "Then run the same command."
FREE_SPACE_HINT = f"Free some space on that disk. {RERUN_HINT}"
OPEN_FILES_HINT = "Raise the hard limit on open files (ulimit -Hn)"

_HINTS_BY_ERRNO = {
    errno.ENOSPC: FREE_SPACE_HINT,
    errno.EDQUOT: FREE_SPACE_HINT,
    errno.EFBIG: f"Raise the limit on a file's size (ulimit -f). {RERUN_HINT}",
    errno.EMFILE: f"{OPEN_FILES_HINT}. {RERUN_HINT}",
}

EXIT_SUCCESS, EXIT_INCOMPLETE, EXIT_BAD_INPUT = 0, 1, 2


class Outage(Exception):
    """A dependency, such as a model server, tool server or disk, failed. Injected faults are not outages.

    Attributes:
        permanent: Whether a retry cannot succeed.
        retry_after: The delay in seconds that the server requested before a retry, if any.
    """

    def __init__(self, message: str, *, permanent: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.permanent = permanent
        self.retry_after = retry_after


class RequestTimeoutError(Outage):
    """A request exceeded its timeout."""


class ServerUnreachableError(BadInput):
    """A server did not respond before a run started, most likely because its address is wrong."""


class ModelChangedError(BadInput):
    """A server reports a different model from the one that the run recorded."""


@asynccontextmanager
async def open_task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """Open a task group that raises its first exception directly, without an `ExceptionGroup`."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as failures:
        first_error = failures.exceptions[0]
        raise first_error from first_error.__cause__


def get_os_error_hint(error: OSError) -> str | None:
    """Return advice for an exhausted disk or resource limit, or None for any other `error`."""
    return _HINTS_BY_ERRNO.get(error.errno or 0)


def raise_if_resource_exhausted(error: OSError, path: object) -> None:
    """Raise `Outage` if writing `path` failed on a full disk or a resource limit, which is not bad input."""
    if hint := get_os_error_hint(error):
        raise Outage(f"cannot write {path}: {error.strerror}. {hint}") from None
