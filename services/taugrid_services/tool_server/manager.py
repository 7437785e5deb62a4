"""Opening, caching and deleting episodes, and handling their tool calls for every transport."""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache

import orjson
from cachetools import LRUCache
from pydantic import TypeAdapter

from taugrid.faults.profile import FaultProfile, parse_profile
from taugrid.schema.episode import LedgerEntry
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput, Json, wrap_validation_errors
from taugrid_domains.kit.runtime.environment import TaskEnvironment
from taugrid_domains.kit.runtime.executor import get_executor_id
from taugrid_domains.kit.state import to_json_text
from taugrid_domains.kit.tasks import Task
from taugrid_domains.kit.toolkit import SIDES, Side
from taugrid_services.common.app import NotFoundError
from taugrid_services.tool_server.datasets import DatasetRegistry
from taugrid_services.tool_server.episode import LOG_FULL_MESSAGE, EpisodeState, Event
from taugrid_services.tool_server.storage import Storage
from taugrid_services.tool_server.telemetry import Telemetry

MAX_EPISODES = 100_000
RECOUNT_INTERVAL_SECONDS = 60
FULL_RECOUNT_INTERVAL_SECONDS = 5
"""Replaces `RECOUNT_INTERVAL_SECONDS` while the server is full."""

_MAX_CACHE_BYTES = 256 << 20
_EMPTY_EPISODE_BYTES = 4096
_MAX_CACHED_ENVIRONMENTS = 512
_NOT_FOUND_MESSAGE = "There is no such episode. It may have been deleted, or have expired."
_CLOCK_RESOLUTION_MS = 1  # Of the event loop. Added to each delay so that no response is early.


class CapacityExceededError(Exception):
    """The server has its maximum number of open episodes."""


class EpisodeLimiter:
    """Limits the number of open episodes without a database query per episode.

    It tracks this server's episodes in memory, and recounts periodically to include those of other replicas.

    Args:
        limit: The maximum number of open episodes, or 0 for no limit.
        count_episodes: Returns the number of episodes in the database.
    """

    def __init__(self, limit: int, count_episodes: Callable[[], Awaitable[int]]) -> None:
        self._limit = limit
        self._count_episodes = count_episodes
        self._open_count = 0
        self._counted_at = -math.inf
        self._count_lock = asyncio.Lock()

    async def acquire_slot(self) -> None:
        """Reserve a slot for one episode, or raise `CapacityExceededError`."""
        if not self._limit:
            return
        if self._is_count_stale():
            async with self._count_lock:
                if self._is_count_stale():
                    self._open_count = await self._count_episodes()
                    self._counted_at = time.monotonic()
        if self._open_count >= self._limit:
            raise CapacityExceededError(
                f"The tool server is full: it holds {self._limit:,} open episodes. Wait for some to end, "
                "delete finished ones, or raise the server's --max-episodes."
            )
        self._open_count += 1

    def release_slot(self) -> None:
        self._open_count -= 1

    def _is_count_stale(self) -> bool:
        is_full = self._open_count >= self._limit
        interval = FULL_RECOUNT_INTERVAL_SECONDS if is_full else RECOUNT_INTERVAL_SECONDS
        return time.monotonic() - self._counted_at >= interval


class EpisodeManager:
    """The episodes of a tool server. The database holds all state, and memory is only a cache.

    A method that is given an unknown, deleted or expired episode raises `NotFoundError`.

    Args:
        datasets: The served datasets.
        storage: The database, which replicas may share.
        faults: The default fault profile.
        max_episodes: The maximum number of open episodes, or 0 for no limit.
    """

    def __init__(
        self,
        datasets: DatasetRegistry,
        storage: Storage,
        faults: FaultProfile,
        max_episodes: int = MAX_EPISODES,
    ) -> None:
        self.datasets = datasets
        self.faults = faults
        self.telemetry = Telemetry()
        self._storage = storage
        self._limiter = EpisodeLimiter(max_episodes, storage.count_episodes)
        self._stopping = asyncio.Event()
        self._get_environment = lru_cache(maxsize=_MAX_CACHED_ENVIRONMENTS)(self._build_environment)
        self._episodes_by_id: LRUCache[str, EpisodeState] = LRUCache(_MAX_CACHE_BYTES, _estimate_bytes)
        self._ids_by_key: LRUCache[str, str] = LRUCache(2 * _MAX_CACHE_BYTES // _EMPTY_EPISODE_BYTES)

    async def open_episode(
        self, dataset: Dataset, task: Json, *, solo: bool, draw_seed: str, faults: FaultProfile
    ) -> EpisodeState:
        """Create and store an episode.

        Args:
            dataset: A dataset from `self.datasets`.
            task: The task's definition.
            solo: Whether the agent also gets the user's tools.
            draw_seed: The seed of the fault injector.
            faults: The episode's fault profile.

        Raises:
            BadInput: If the task is invalid.
            CapacityExceededError: If the server is full.
        """
        row = {
            "id": secrets.token_hex(16),
            "agent_key": secrets.token_urlsafe(24),
            "user_key": secrets.token_urlsafe(24),
            "dataset": get_executor_id(dataset),
            "task": to_json_text(task),
            "solo": solo,
            "draw_seed": draw_seed,
            "faults": to_json_text(faults.to_json()),
            "opened_at": time.time(),
        }
        episode = self._build_episode(row)
        await self._limiter.acquire_slot()
        try:
            await self._storage.add_episode(row)
        except BaseException:
            self._limiter.release_slot()
            raise
        self.telemetry.opened_episodes.inc()
        return self._cache_episode(episode)

    async def get_by_id(self, episode_id: str) -> EpisodeState:
        """Return an episode, up to date with the database."""
        if (episode := self._episodes_by_id.get(episode_id)) is None:
            return await self._load_episode(episode_id, by_key=False)
        async with episode.lock:
            await self._sync_episode(episode)
        return episode

    async def get_by_key(self, key: str) -> tuple[EpisodeState, Side]:
        """Return the episode and the side that the key in a side's URL identifies."""
        cached_episode = self._episodes_by_id.get(self._ids_by_key.get(key, ""))
        episode = cached_episode or await self._load_episode(key, by_key=True)
        return episode, "agent" if key == episode.keys["agent"] else "user"

    async def call_tool(
        self, episode: EpisodeState, side: Side, tool: str, body: bytes, idempotency_key: str | None
    ) -> LedgerEntry:
        """Run and store a call whose JSON arguments are `body`, and return after any injected delay.

        No lock or transaction is held during the delay.
        """
        start_time, loop_start_time = time.perf_counter(), asyncio.get_running_loop().time()
        async with episode.lock:
            while (entry := episode.get_idempotent_response(side, tool, idempotency_key)) is None:
                if episode.is_full:
                    # A tool error gets a looping agent scored. An outage would rerun the episode.
                    content = f"Error: {LOG_FULL_MESSAGE}. The call was not carried out."
                    entry = LedgerEntry(side, tool, None, idempotency_key, error=True, content=content)
                    break
                event = episode.handle_call(side, tool, body, idempotency_key)
                if await self._append_event(episode, event) and (entry := event.entry):
                    break
        if entry.delay_ms:
            # An absolute time: rounding a remaining time to clock ticks would reveal the tool's run time.
            respond_at = loop_start_time + (entry.delay_ms + _CLOCK_RESOLUTION_MS) / 1000
            with suppress(TimeoutError):
                async with asyncio.timeout_at(respond_at):
                    await self._stopping.wait()
        elapsed_seconds = time.perf_counter() - start_time
        self.telemetry.count_call(entry, episode.environment.executor.domain, elapsed_seconds)
        return entry

    def release_delayed_responses(self) -> None:
        """End all current and future injected delays, so that the server can stop."""
        self._stopping.set()

    async def set_faults(self, episode: EpisodeState, faults: FaultProfile) -> None:
        """Replace an episode's fault profile, or raise `BadInput` if its log is full."""
        async with episode.lock:
            while not episode.is_full:
                if await self._append_event(episode, Event(faults=faults.to_json())):
                    return
        raise BadInput(f"faults: {LOG_FULL_MESSAGE}. Open a new episode.")

    async def expire_episodes(self, cutoff_time: float) -> None:
        """Delete the episodes that have been idle since `cutoff_time`, a Unix time."""
        for episode_id, last_event in await self._storage.list_last_events(opened_before=cutoff_time):
            if last_event is None or orjson.loads(last_event).get("at", 0) < cutoff_time:
                self.telemetry.expired_episodes.inc(await self._delete_if_exists(episode_id))

    async def delete_episode(self, episode_id: str) -> None:
        if not episode_id.isprintable() or not await self._delete_if_exists(episode_id):
            raise NotFoundError(_NOT_FOUND_MESSAGE)

    async def _delete_if_exists(self, episode_id: str) -> bool:
        self._episodes_by_id.pop(episode_id, None)
        if was_deleted := await self._storage.delete_episode(episode_id):
            self._limiter.release_slot()
        return was_deleted

    def _build_environment(self, executor_id: str, task_json: str, solo: bool) -> TaskEnvironment:
        if executor_id not in self.datasets.executors:
            raise NotFoundError("This episode was opened on a dataset that this server does not serve.")
        with wrap_validation_errors("task"):
            task = Task.model_validate_json(task_json)
            return TaskEnvironment(self.datasets.executors[executor_id], task, solo=solo)

    def _build_episode(self, row: Json) -> EpisodeState:
        environment = self._get_environment(row["dataset"], row["task"], row["solo"])
        keys = {side: row[f"{side}_key"] for side in SIDES}
        faults = _parse_stored_profile(row["faults"])
        return EpisodeState(row["id"], keys, environment, row["draw_seed"], faults)

    def _cache_episode(self, episode: EpisodeState) -> EpisodeState:
        """Return the cached instance, which a concurrent request may have added first."""
        self._ids_by_key.update(dict.fromkeys(episode.keys.values(), episode.id))
        return self._episodes_by_id.setdefault(episode.id, episode)

    async def _load_episode(self, id_or_key: str, *, by_key: bool) -> EpisodeState:
        row = await self._storage.get_episode(id_or_key, by_key=by_key) if id_or_key.isprintable() else None
        if row is None:
            raise NotFoundError(_NOT_FOUND_MESSAGE)
        if row["dataset"] not in self.datasets.executors:  # Another replica may have discovered it first.
            await self.datasets.refresh_datasets()
        episode = self._build_episode(row)
        await self._sync_episode(episode)
        return self._cache_episode(episode)

    async def _sync_episode(self, episode: EpisodeState) -> None:
        """Apply the stored events that `episode` does not have yet."""
        if (event_texts := await self._storage.list_events(episode.id, episode.event_count)) is None:
            self._episodes_by_id.pop(episode.id, None)
            raise NotFoundError(_NOT_FOUND_MESSAGE)
        for event_json in event_texts:
            self._apply_event(episode, _get_event_adapter().validate_json(event_json), event_json)

    async def _append_event(self, episode: EpisodeState, event: Event) -> bool:
        """Store and apply `event`. If another replica appended first, sync instead and return False."""
        event_json = to_json_text(event)
        if await self._storage.append_event(episode.id, episode.event_count, event_json):
            self._apply_event(episode, event, event_json)
            return True
        await self._sync_episode(episode)
        return False

    def _apply_event(self, episode: EpisodeState, event: Event, event_json: str) -> None:
        episode.apply_event(event, len(event_json.encode()))
        if episode.id in self._episodes_by_id:
            self._episodes_by_id[episode.id] = episode  # Assignment makes the cache update its size.


@lru_cache(maxsize=1)
def _get_event_adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


@lru_cache(maxsize=64)
def _parse_stored_profile(profile_json: str) -> FaultProfile:
    return parse_profile(orjson.loads(profile_json), "faults")


def _estimate_bytes(episode: EpisodeState) -> int:
    return min(_EMPTY_EPISODE_BYTES + episode.log_bytes, _MAX_CACHE_BYTES)
