"""`reset`, `step` and `close`, written once. Each returns a future, to block on or to await."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from itertools import takewhile
from typing import Any, Literal

import numpy as np
import orjson
from gymnasium.error import ResetNeeded

from taugrid.participants.base import View
from taugrid.schema.episode import Ending, Episode
from taugrid.schema.messages import Result, Turn
from taugrid.training.actions import build_completion
from taugrid.training.planning import build_learner_settings, get_shared_plan
from taugrid.training.rewards import Reward, find_reward
from taugrid.training.rollout import Rollout
from taugrid.training.runtime import BackgroundRuntime
from taugrid.util.errors import Outage
from taugrid_domains.kit.inputs import BadInput, Json, suggest_name
from taugrid_domains.kit.tasks import Task
from taugrid_domains.kit.toolkit import Side

OnOutage = Literal["raise", "truncate"]
Start = tuple[str, Json]
Step = tuple[str, float, bool, bool, Json]
PendingStep = tuple[str, Callable[[], object], bool, bool, Json]
"""A step whose reward the caller computes, so that a slow reward function blocks no other environment."""

_TRUNCATIONS: frozenset[Ending] = frozenset({"max_steps", "timeout", "too_many_faults"})
_SEED_LIMIT = 2**63
_NO_EPISODE = "no episode is in progress. Call reset() first."


def _get_observation(messages: list[Json]) -> str:
    """Return the content received since the learner's last turn."""
    latest = takewhile(lambda message: message["role"] not in ("assistant", "system"), reversed(messages))
    return "\n".join(reversed([message["content"] or "" for message in latest]))


class _EpisodeState:
    """The state of the episode in progress."""

    def __init__(self, rollout: Rollout, task: Task, seed: int) -> None:
        self.rollout, self.task, self.seed = rollout, task, seed
        self.request: Json = {"messages": []}
        self.interrupted = False


class Session:
    def __init__(self, side: Side, reward: str | Reward, on_outage: OnOutage, settings: Json) -> None:
        if on_outage not in ("raise", "truncate"):
            raise BadInput(f'on_outage is "raise" or "truncate", and not "{on_outage}".')
        self._side, self._reward, self._on_outage = side, find_reward(reward), on_outage
        parsed = build_learner_settings(side, settings)
        self._plan = get_shared_plan(side, parsed)
        self.task_ids = tuple(self._plan.tasks)
        self.first_seed = parsed.seed
        self.episode: Episode | None = None
        self._runtime: BackgroundRuntime | None = None
        self._state: _EpisodeState | None = None
        self._active_call: asyncio.Task[Any] | None = None

    def reset(self, rng: np.random.Generator, seed: int | None, options: Json | None) -> Future[Start]:
        # Both are always drawn, so that naming one task does not shift the episodes that follow.
        drawn_task, drawn_seed = (
            self.task_ids[rng.integers(len(self.task_ids))],
            int(rng.integers(_SEED_LIMIT)),
        )
        task = self._select_task(options or {}, drawn_task)
        if not (self._runtime and self._runtime.running):
            self._runtime, self._state, self._active_call = (
                BackgroundRuntime.acquire_shared(self._plan),
                None,
                None,
            )
        return self._runtime.submit_coroutine(
            self._start_episode(self._runtime, task, drawn_seed if seed is None else seed % _SEED_LIMIT)
        )

    @contextmanager
    def submit_step(self, action: object) -> Iterator[Future[PendingStep]]:
        """Yield the step's future, to be waited for inside the block."""
        state = self._state
        if not (self._runtime and self._runtime.running and state) or state.interrupted:
            raise ResetNeeded(_NO_EPISODE)
        try:
            yield self._runtime.submit_coroutine(self._apply_action(action))
        except (asyncio.CancelledError, KeyboardInterrupt):
            state.interrupted = True  # The step may have been applied, and its result is lost.
            raise

    def close(self) -> Future[None] | None:
        runtime, self._runtime = self._runtime, None
        return runtime.release_shared(self._close_session()) if runtime and runtime.running else None

    def _select_task(self, options: Mapping[str, Any], default_task_id: str) -> Task:
        if not isinstance(options, Mapping):
            raise BadInput('the options of reset are a dict, as in options={"task_id": "0"}.')
        for name in options.keys() - {"task_id"}:
            raise BadInput(f'reset has no option "{name}". Its one option is "task_id".')
        task_id = default_task_id if options.get("task_id") is None else str(options["task_id"])
        if task_id in self._plan.tasks:
            return self._plan.tasks[task_id]
        is_in_dataset = task_id in self._plan.dataset.tasks
        hint = "Choose its tasks with task_split_name or task_ids." if is_in_dataset else None
        raise BadInput(
            f'this environment has no task "{task_id}". {hint or suggest_name(task_id, self.task_ids)}'
        )

    async def _cancel_active_call(self) -> None:
        """Cancel the call in progress, if there is one."""
        while self._active_call:
            self._active_call.cancel()
            await asyncio.wait([self._active_call])

    async def _abandon_episode(self) -> None:
        state, self._state = self._state, None
        if state:
            await asyncio.shield(state.rollout.abandon_episode())

    @asynccontextmanager
    async def _track_call(self) -> AsyncIterator[None]:
        self._active_call = asyncio.current_task()
        try:
            yield
        except BaseException:
            # After a cancelled call, it is unknown whether the action was applied.
            await self._abandon_episode()
            raise
        finally:
            self._active_call = None

    async def _close_session(self) -> None:
        await self._cancel_active_call()
        await self._abandon_episode()

    async def _start_episode(self, runtime: BackgroundRuntime, task: Task, seed: int) -> Start:
        await self._cancel_active_call()
        async with self._track_call():
            await self._abandon_episode()
            self.episode = None
            rollout = Rollout(runtime, await runtime.get_episode_runner(), self._side, task, seed)
            self._state = state = _EpisodeState(rollout, task, seed)
            outcome = await rollout.advance_episode()
            # `reset` cannot say that an episode is over, so the first step does.
            if isinstance(outcome, Episode):
                self._check_scored(outcome)
            else:
                state.request = outcome
            return _get_observation(state.request["messages"]), self._build_info(state)

    async def _apply_action(self, action: object) -> PendingStep:
        if self._active_call:
            raise BadInput("an environment takes one call at a time. Make one for each concurrent episode.")
        if (state := self._state) is None:
            raise ResetNeeded(_NO_EPISODE)
        completion = build_completion(action, state.request)
        async with self._track_call():
            outcome = await state.rollout.advance_episode(completion)
            if isinstance(outcome, Episode):
                self._state = None
                return self._build_final_step(state, outcome, completion["choices"][0]["message"])
            state.request = outcome
            return _get_observation(outcome["messages"]), lambda: 0.0, False, False, self._build_info(state)

    def _check_scored(self, episode: Episode) -> None:
        if not episode.scored and self._on_outage == "raise":
            self.episode = episode
            raise Outage(f"task {episode.task_id} has no score, because of an outage: {episode.problem}")

    def _build_final_step(self, state: _EpisodeState, episode: Episode, action: Json) -> PendingStep:
        self._check_scored(episode)
        self.episode = episode
        if messages := state.request["messages"]:
            state.request = state.request | {
                "messages": [*messages, action, *self._get_final_messages(episode, action)]
            }
        info: Json = self._build_info(state) | {
            "ending": episode.ending,
            "problem": episode.problem,
            "scored": episode.scored,
            "success": episode.reward == 1,
            "verified": episode.verified == 1,
        }
        truncated = not episode.scored or episode.ending in _TRUNCATIONS
        reward = partial(self._reward, episode, state.task) if episode.scored else lambda: math.nan
        return _get_observation(info["messages"]), reward, not truncated, truncated, info

    def _get_final_messages(self, episode: Episode, action: Json) -> list[Json]:
        """Return the messages after the learner's last turn, which no request holds."""
        view = View(self._side, "", [], {}, self._plan.rules)
        for message in episode.transcript:
            view.observe_message(message)
        latest = takewhile(
            lambda message: not (isinstance(message, Turn) and message.side == self._side),
            reversed(view.messages),
        )
        # A result belongs in a chat only after the call that it answers, which act and react do not make.
        call_ids = {call["id"] for call in action.get("tool_calls", ())}
        return view.chat(
            [message for message in latest if not isinstance(message, Result) or message.call_id in call_ids][
                ::-1
            ]
        )

    def _build_info(self, state: _EpisodeState) -> Json:
        # Copied, so that a caller who edits them changes neither the episode nor the dataset.
        request: Json = orjson.loads(
            orjson.dumps({"messages": state.request["messages"], "tools": state.request.get("tools", [])})
        )
        return {"task_id": state.task.id, "seed": state.seed, "policy": self._plan.policy, **request}
