"""The synchronous Gymnasium environment, and its asynchronous counterpart."""

import asyncio
import string
import weakref
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import replace
from inspect import isawaitable
from pathlib import Path
from typing import Any, Self, TypeVar

import gymnasium
from gymnasium import Space
from gymnasium.utils.seeding import np_random
from pydantic import BaseModel

from taugrid.schema.episode import Episode
from taugrid.schema.messages import Turn
from taugrid.training.actions import Action
from taugrid.training.rewards import Reward, validate_reward
from taugrid.training.session import OnOutage, Session, Start, Step
from taugrid_domains.kit.inputs import BadInput, Json
from taugrid_domains.kit.toolkit import Side

_SAMPLE_LETTERS, _SAMPLE_LENGTH = list(string.ascii_lowercase), 12

Value = TypeVar("Value")

IDS: dict[Side, str] = {"agent": "taugrid/Agent-v0", "user": "taugrid/User-v0"}


class AnyText(Space[Any]):
    """Any string. Gymnasium's `Text` space needs a fixed alphabet and a maximum length."""

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        return "".join(self.np_random.choice(_SAMPLE_LETTERS, _SAMPLE_LENGTH))

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class TextOrMessage(AnyText):
    def contains(self, x: Any) -> bool:
        return isinstance(x, str | Mapping | BaseModel | Turn)


def _wait_for_result(future: Future[Value]) -> Value:
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, the call must not continue in the background.


class _Environment:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._first_seed = session.first_seed
        weakref.finalize(self, session.close)

    @property
    def task_ids(self) -> tuple[str, ...]:
        """The tasks that `reset` draws from."""
        return self._session.task_ids

    @property
    def episode(self) -> Episode | None:
        """The complete episode, including what the learner did not see. None until it ends."""
        return self._session.episode

    def _resolve_seed(self, seed: int | None) -> int | None:
        initial_seed, self._first_seed = self._first_seed, None
        return initial_seed if seed is None else seed


class Env(_Environment, gymnasium.Env[str, Action]):
    """An environment in which the caller's actions replace one side's model.

    Args:
        dataset: The name or directory of a dataset.
        side: The side that the learner takes.
        reward: "binary", "verified", "partial", or a function of the episode and its task.
        on_outage: Whether an unscored episode raises `Outage` or is truncated with a NaN reward.
        render_mode: Must be None.
        **settings: The flags of `taugrid run`, with underscores.

    Raises:
        BadInput: An argument is invalid.
    """

    def __init__(
        self,
        dataset: str | Path | None = None,
        *,
        side: Side = "agent",
        reward: str | Reward = "binary",
        on_outage: OnOutage = "raise",
        render_mode: None = None,
        **settings: Any,
    ) -> None:
        if render_mode is not None:
            raise BadInput('there is nothing to render: info["messages"] is the chat. Omit render_mode.')
        settings |= {} if dataset is None else {"dataset": dataset}
        super().__init__(Session(side, reward, on_outage, settings))
        self.observation_space, self.action_space = AnyText(), TextOrMessage()
        arguments = {"side": side, "reward": reward, "on_outage": on_outage, **settings}
        self.spec = replace(gymnasium.spec(IDS[side]), kwargs=arguments)

    def reset(self, *, seed: int | None = None, options: Json | None = None) -> Start:
        super().reset(seed=(seed := self._resolve_seed(seed)))
        return _wait_for_result(self._session.reset(self.np_random, seed, options))

    def step(self, action: Action) -> Step:
        with self._session.submit_step(action) as step:
            observation, reward, terminated, truncated, info = _wait_for_result(step)
        return observation, validate_reward(reward()), terminated, truncated, info

    def close(self) -> None:
        if closing := self._session.close():
            closing.result()


class AsyncEnv(_Environment):
    """`Env` with awaitable methods. It takes the same arguments, except `render_mode`."""

    def __init__(
        self,
        dataset: str | Path | None = None,
        *,
        side: Side = "agent",
        reward: str | Reward = "binary",
        on_outage: OnOutage = "raise",
        **settings: Any,
    ) -> None:
        settings |= {} if dataset is None else {"dataset": dataset}
        super().__init__(Session(side, reward, on_outage, settings))
        self.np_random, _ = np_random()

    async def reset(self, *, seed: int | None = None, options: Json | None = None) -> Start:
        if (seed := self._resolve_seed(seed)) is not None:
            self.np_random, _ = np_random(seed)
        return await asyncio.wrap_future(self._session.reset(self.np_random, seed, options))

    async def step(self, action: Action) -> Step:
        with self._session.submit_step(action) as step:
            observation, reward, terminated, truncated, info = await asyncio.wrap_future(step)
        value = await reward_value if isawaitable(reward_value := reward()) else reward_value
        return observation, validate_reward(value), terminated, truncated, info

    async def close(self) -> None:
        if closing := self._session.close():
            await asyncio.wrap_future(closing)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
