"""Running the pending episodes of one or more runs concurrently."""

import asyncio
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Protocol

from taugrid.runner.episode import EpisodeRunner
from taugrid.runner.queue import EpisodeQueue, PendingEpisode
from taugrid.schema.episode import Episode
from taugrid.util.errors import open_task_group

# Consecutive episodes of one run share a system prompt, which a model server keeps in its prefix cache.
_BLOCK_SIZE = 16


class ProgressListener(Protocol):
    def on_start(self, directory: Path, planned_count: int, scored_count: int, /) -> None: ...

    def on_episode(self, episode: Episode, /) -> None: ...


@dataclass(frozen=True, eq=False)
class ScheduledRun:
    queue: EpisodeQueue
    runner: EpisodeRunner
    semaphores: Sequence[asyncio.Semaphore]
    """Each episode holds one slot of each. Runs must list shared ones in one order, to avoid deadlock."""
    on_episode: Callable[[Episode], None]
    group: str = ""
    """The runs of one group advance evenly. A group never waits for another group's turn."""
    tasks: set[asyncio.Task[None]] = field(default_factory=set)
    """The episodes in progress."""


def _interleave_episodes(runs: Sequence[ScheduledRun]) -> Iterator[tuple[ScheduledRun, PendingEpisode]]:
    """Yield trial by trial, a block of each run in turn, so that stopped runs have similar coverage."""

    def get_sort_key(item: tuple[ScheduledRun, PendingEpisode]) -> tuple[bool, int, float]:
        run, pending = item
        block_start = pending.task_index - pending.task_index % _BLOCK_SIZE
        return pending.is_retry, pending.trial, block_start / len(run.queue.plan.tasks)

    return heapq.merge(*(zip(repeat(run), run.queue.iterate_pending()) for run in runs), key=get_sort_key)


class Scheduler:
    """A run stops at its queue's `abort_reason`. No episode starts while `should_stop` returns true."""

    def __init__(
        self, runs: Sequence[ScheduledRun], should_stop: Callable[[], object] = lambda: False
    ) -> None:
        self._should_stop = should_stop
        self._groups: defaultdict[str, list[ScheduledRun]] = defaultdict(list)
        for run in runs:
            self._groups[run.group].append(run)

    async def run_pending_episodes(self) -> None:
        async with open_task_group() as task_group:
            for runs in self._groups.values():
                task_group.create_task(self._start_episodes(runs, task_group))

    async def _start_episodes(self, runs: Sequence[ScheduledRun], task_group: asyncio.TaskGroup) -> None:
        for run, pending in _interleave_episodes(runs):
            for semaphore in run.semaphores:
                await semaphore.acquire()
            if self._should_stop() or run.queue.abort_reason:
                _release_slots(run)
                if self._should_stop() or all(member.queue.abort_reason for member in runs):
                    return
                continue
            task = task_group.create_task(_run_episode(run, pending))
            run.tasks.add(task)
            task.add_done_callback(partial(_release_slots, run))


async def _run_episode(run: ScheduledRun, pending: PendingEpisode) -> None:
    run.on_episode(await run.queue.run_episode(run.runner, pending))
    if run.queue.abort_reason:
        for task in run.tasks - {asyncio.current_task()}:
            if not task.cancelling():
                task.cancel()


def _release_slots(run: ScheduledRun, finished_task: asyncio.Task[None] | None = None) -> None:
    if finished_task:
        run.tasks.remove(finished_task)
    for semaphore in run.semaphores:
        semaphore.release()
