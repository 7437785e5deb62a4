"""Time an environment's reset, its step and a whole episode, sequentially and concurrently.

The agent replays each task's reference calls and the user is scripted, so no model is called. CPU time
covers this process and excludes the tool server.
"""

import argparse
import asyncio
import time
from collections import defaultdict
from statistics import median

from tabulate import tabulate

from taugrid.data.catalog import find_dataset
from taugrid.schema.messages import ToolCall, Turn
from taugrid.training import AsyncEnv, Env

Script = list[Turn]


def build_scripts(dataset: str, task_ids: tuple[str, ...]) -> dict[str, Script]:
    tasks = find_dataset(dataset).tasks
    return {
        task.id: [
            *(Turn(calls=[ToolCall(action.name, action.arguments)]) for action in task.actions),
            Turn("; ".join([*(task.criteria.communicate_info or []), "Goodbye."])),
        ]
        for task in map(tasks.__getitem__, task_ids)
    }


def measure_sequential(env: Env, scripts: dict[str, Script], episode_count: int) -> None:
    durations = defaultdict(list)
    for seed in range(episode_count):
        start_time = time.perf_counter()
        _, info = env.reset(seed=seed)
        durations["reset"].append(time.perf_counter() - start_time)
        for action in scripts[info["task_id"]]:
            start_time = time.perf_counter()
            is_done = any(env.step(action)[2:4])
            durations["last step, with scoring" if is_done else "step with a call"].append(
                time.perf_counter() - start_time
            )
            if is_done:
                break
    rows = [[name, len(seconds), median(seconds) * 1000] for name, seconds in durations.items()]
    print(tabulate(rows, ["Env", "count", "median ms"], floatfmt=".2f"))


async def measure_concurrent(envs: list[AsyncEnv], scripts: dict[str, Script], round_count: int) -> None:
    rewards, steps = [], 0

    async def run_episodes(env_index: int, env: AsyncEnv) -> None:
        nonlocal steps
        async with env:
            for round_index in range(round_count):
                _, info = await env.reset(seed=env_index * round_count + round_index)
                for action in scripts[info["task_id"]]:
                    _, reward, terminated, truncated, _ = await env.step(action)
                    steps += 1
                    if terminated or truncated:
                        rewards.append(reward)
                        break

    wall_seconds, cpu_seconds = time.perf_counter(), time.process_time()
    await asyncio.gather(*(run_episodes(env_index, env) for env_index, env in enumerate(envs)))
    wall_seconds, cpu_seconds = time.perf_counter() - wall_seconds, time.process_time() - cpu_seconds
    print(
        f"\n{len(envs)} AsyncEnvs: {len(rewards)} episodes with a mean reward of "
        f"{sum(rewards) / len(rewards):.2f}. Including resets: "
        f"{steps / wall_seconds:,.0f} steps per second and "
        f"{cpu_seconds / steps * 1000:.2f} ms of CPU per step."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--dataset", default="fresh-retail", help="a dataset in which only the agent has tools"
    )
    parser.add_argument("--transport", default="http")
    parser.add_argument("--episodes", type=int, default=300, help="episodes to run sequentially")
    parser.add_argument("--envs", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=4, help="episodes per concurrent environment")
    options = parser.parse_args()
    settings = {"dataset": options.dataset, "transport": options.transport, "user": "scripted"}
    with Env(**settings) as env:
        start_time = time.perf_counter()
        env.reset()
        print(f"The first reset, which starts the server, took {time.perf_counter() - start_time:.2f} s.\n")
        scripts = build_scripts(options.dataset, env.task_ids)
        measure_sequential(env, scripts, options.episodes)
        asyncio.run(
            measure_concurrent([AsyncEnv(**settings) for _ in range(options.envs)], scripts, options.rounds)
        )


if __name__ == "__main__":
    main()
