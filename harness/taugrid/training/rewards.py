"""The reward of a scored episode."""

from collections.abc import Awaitable, Callable
from inspect import iscoroutine
from typing import SupportsFloat

from taugrid.schema.episode import Episode, is_success
from taugrid.scoring.credit import compute_change_credit, compute_per_check_credit
from taugrid_domains.kit.inputs import BadInput, suggest_name
from taugrid_domains.kit.tasks import Task

Reward = Callable[[Episode, Task], float | Awaitable[float]]


def _compute_partial_reward(episode: Episode, task: Task) -> float:
    if is_success(episode.reward):
        return 1.0
    checks = compute_per_check_credit(episode, task) or 0.0
    # Most tasks have one check of the whole database, which alone would give no credit for half the writes.
    writes = compute_change_credit(episode, task) if episode.progress and episode.progress.expected else None
    return checks if writes is None else (checks + writes) / 2


_REWARDS: dict[str, Reward] = {
    "binary": lambda episode, _: float(is_success(episode.reward)),
    "verified": lambda episode, _: float(is_success(episode.verified)),
    "partial": _compute_partial_reward,
}


def find_reward(reward: str | Reward) -> Reward:
    if callable(reward):
        return reward
    if str(reward) not in _REWARDS:
        raise BadInput(f'there is no reward "{reward}". {suggest_name(str(reward), _REWARDS)}')
    return _REWARDS[reward]


def validate_reward(reward: object) -> float:
    if iscoroutine(reward):
        reward.close()
        raise BadInput("Env cannot await the reward function. Give it a plain function, or use AsyncEnv.")
    if not isinstance(reward, SupportsFloat):
        raise BadInput(f"the reward function returned a {type(reward).__name__}. It must return a number.")
    return float(reward)
