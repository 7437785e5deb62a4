"""Retrying outages with exponential backoff."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import count
from typing import TypeVar

from taugrid.util.errors import Outage, RequestTimeoutError

Value = TypeVar("Value")

_MAX_BACKOFF_SECONDS = 30.0
_MAX_RETRY_AFTER_SECONDS = 300.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RetryPolicy:
    """How often to retry an `Outage`, starting with a backoff of `delay` seconds."""

    max_retries: int = 6
    delay: float = 0.5
    on_retry: Callable[[Outage], None] | None = field(default=None, compare=False, repr=False)
    """Called with each outage that is retried."""

    def compute_delay(self, retry_count: int, retry_after: float | None = None) -> float:
        """Return the seconds to wait: a jittered exponential backoff, or `retry_after` if longer."""
        backoff = min(self.delay * 2 ** min(retry_count, 16), _MAX_BACKOFF_SECONDS) * random.uniform(0.5, 1)
        return max(backoff, min(retry_after or 0, _MAX_RETRY_AFTER_SECONDS))

    async def __call__(self, operation: Callable[[], Awaitable[Value]]) -> Value:
        """Await `operation()` until it succeeds, and return its result.

        Raises:
            Outage: The outage is permanent, or `max_retries` is exhausted. It is then marked as permanent.
        """
        for retry_count in count():
            try:
                return await operation()
            except Outage as outage:
                if outage.permanent or retry_count >= self.max_retries:
                    outage.permanent = True  # So that an enclosing retry does not start over.
                    raise
                if self.on_retry:
                    self.on_retry(outage)
                delay_seconds = self.compute_delay(retry_count, outage.retry_after)
                # Timeouts take so long that the run would seem stuck without a warning.
                if isinstance(outage, RequestTimeoutError):
                    log.warning("%s; trying again", outage)
                else:
                    log.info("%s; trying again in %.1f s", outage, delay_seconds)
            await asyncio.sleep(delay_seconds)
        raise AssertionError("unreachable")
