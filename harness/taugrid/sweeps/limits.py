"""Limits a sweep's concurrency per model endpoint, and checks it against the open-file limit."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence

from taugrid.models.discovery import find_endpoint
from taugrid.runner.model_config import ModelConfig
from taugrid.runner.open_files import get_max_concurrency
from taugrid.sweeps.config import SERVED_PREFIX, SweepFile
from taugrid.sweeps.plan import Sweep, SweepRun
from taugrid.util.errors import OPEN_FILES_HINT
from taugrid_domains.kit.inputs import BadInput

_NO_ENDPOINT = ""
"""The endpoint key of runs that call no model."""


class EndpointLimiter:
    """Holds one semaphore per model endpoint.

    An episode sends one request at a time, so it needs one slot at each endpoint that it calls. An endpoint's
    limit is the lowest `max_concurrency` of its models or, if none sets one, of its runs.
    """

    def __init__(self, file: SweepFile, runs: Sequence[SweepRun]) -> None:
        model_limits: defaultdict[str, list[int]] = defaultdict(list)
        run_limits: defaultdict[str, list[int]] = defaultdict(list)
        self._endpoints_by_run: dict[SweepRun, list[str]] = {}
        for run in runs:
            endpoints_by_role = {role: _get_endpoint_key(model) for role, model in run.plan.models.items()}
            self._endpoints_by_run[run] = list(dict.fromkeys(endpoints_by_role.values())) or [_NO_ENDPOINT]
            for endpoint in self._endpoints_by_run[run]:
                run_limits[endpoint].append(run.plan.concurrency)
            for role, name in run.models.items():
                if limit := file.models[name].max_concurrency:
                    model_limits[endpoints_by_role[role]].append(limit)
        self._semaphores = {
            endpoint: asyncio.Semaphore(min(model_limits[endpoint] or run_limits[endpoint]))
            for endpoint in run_limits
        }

    def get_queue_key(self, run: SweepRun) -> str:
        """Return the run's first endpoint, normally the agent's. Each key has an independent queue."""
        return self._endpoints_by_run[run][0]

    def get_semaphores(self, run: SweepRun) -> list[asyncio.Semaphore]:
        """Return the semaphores that an episode of `run` must acquire, in an order that prevents deadlock."""
        return [self._semaphores[endpoint] for endpoint in sorted(self._endpoints_by_run[run])]


def _get_endpoint_key(model: ModelConfig) -> str:
    if url := find_endpoint(model.name, model.connection):
        return url.rstrip("/")
    # A self-hosted model has no URL until a backend starts it.
    return model.name if model.name.startswith(SERVED_PREFIX) else model.provider


def check_open_files(sweep: Sweep, runs: Sequence[SweepRun]) -> None:
    """Raise `BadInput` if the open-file limit is too low for the peak concurrency of `runs`."""
    max_concurrency = get_max_concurrency([run.plan for run in sweep.runs])
    if max_concurrency < (peak_concurrency := _estimate_peak_concurrency(sweep, runs)):
        raise BadInput(
            f"the sweep may run {peak_concurrency:,} episodes concurrently, and the open-file limit allows "
            f"{max_concurrency:,}. {OPEN_FILES_HINT}, or lower max_concurrency."
        )


def _estimate_peak_concurrency(sweep: Sweep, runs: Sequence[SweepRun]) -> int:
    """Return an upper bound: the sum of each queue's highest limit, capped at the episode count."""
    limiter = EndpointLimiter(sweep.file, runs)
    limits_by_queue = Counter[str]()
    for run in runs:
        queue_key = limiter.get_queue_key(run)
        model_limits = (sweep.file.models[name].max_concurrency or 0 for name in run.models.values())
        limits_by_queue[queue_key] = max(limits_by_queue[queue_key], run.plan.concurrency, *model_limits)
    return min(limits_by_queue.total(), sum(run.episode_count for run in runs))
