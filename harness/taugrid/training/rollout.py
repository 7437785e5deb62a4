"""One episode of the ordinary loop, suspended at each model request of the learner."""

import asyncio
from dataclasses import replace
from typing import NamedTuple

from taugrid.models.arguments import RequestOptions
from taugrid.models.model import Model
from taugrid.models.parsing import parse_completion
from taugrid.participants.base import EpisodeEndedError
from taugrid.runner.episode import EpisodeRunner
from taugrid.schema.episode import Episode
from taugrid.training.planning import LEARNER
from taugrid.training.runtime import BackgroundRuntime
from taugrid.util.retry import RetryPolicy
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.tasks import Task
from taugrid_domains.kit.toolkit import Side


class _PendingRequest(NamedTuple):
    request: Json
    completion: asyncio.Future[Json]


class Rollout:
    """The provider of the learner's model, so the learner receives the same requests as in a run."""

    address: str | None = None

    def __init__(
        self, runtime: BackgroundRuntime, runner: EpisodeRunner, side: Side, task: Task, seed: int
    ) -> None:
        self._side = side
        self._requests: asyncio.Queue[_PendingRequest | None] = asyncio.Queue()
        self._pending: _PendingRequest | None = None
        self._abandoned = False
        learner = Model(LEARNER, self, {}, RequestOptions.model_validate({}), RetryPolicy(0), float("inf"))
        models = {**runner.models, side: learner}
        learner_runner = replace(runner, plan=replace(runner.plan, seed=seed), models=models)
        self._episode_task = runtime.create_task(learner_runner.run_episode(task, 0))
        self._episode_task.add_done_callback(lambda _: self._requests.put_nowait(None))

    async def create_completion(self, request: Json, timeout_seconds: float) -> tuple[Json, float | None]:
        if self._abandoned:  # A custom agent may catch the exception and retry.
            raise asyncio.CancelledError
        pending = _PendingRequest(request, asyncio.get_running_loop().create_future())
        self._requests.put_nowait(pending)
        completion = await pending.completion
        turn = parse_completion(completion)
        if self._side == "user" and (turn.cut_off or not (turn.calls or turn.has_text)):
            # From a simulated user this is an outage. From a learner, it is a mistake.
            raise EpisodeEndedError(
                "user_error", "its reply was cut off" if turn.cut_off else "its reply was empty"
            )
        return completion, 0.0

    async def advance_episode(self, completion: Json | None = None) -> Json | Episode:
        """Respond to the pending request. Return the next request, or else the scored episode."""
        if self._pending and completion and not self._pending.completion.done():
            self._pending.completion.set_result(completion)
        self._pending = None
        if not self._episode_task.done():
            self._pending = await self._requests.get()
        return self._pending.request if self._pending else self._episode_task.result()

    async def abandon_episode(self) -> None:
        self._abandoned = True
        if self._pending and not self._pending.completion.done() and self._requests.empty():
            # A normal ending, so that the episode is deleted on the tool server.
            self._pending.completion.set_exception(
                EpisodeEndedError("abandoned", "the environment was reset")
            )
        else:
            self._episode_task.cancel()
        await asyncio.gather(self._episode_task, return_exceptions=True)
