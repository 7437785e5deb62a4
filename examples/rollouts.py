"""Sample a group of episodes of one task, as GRPO does, and print each one's reward and advantage.

python examples/rollouts.py http://localhost:8000/v1 MODEL --user-model MODEL
"""

import argparse
import asyncio
import os
from contextlib import AsyncExitStack
from statistics import fmean

from openai import AsyncOpenAI

import taugrid


async def run_rollout(env: taugrid.AsyncEnv, client: AsyncOpenAI, model: str, seed: int) -> float:
    _, info = await env.reset(seed=seed)
    while True:
        reply = await client.chat.completions.create(
            model=model, messages=info["messages"], tools=info["tools"], temperature=1.0
        )
        _, reward, terminated, truncated, info = await env.step(reply.choices[0].message)
        if terminated or truncated:
            return reward


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("api_base", help="an OpenAI-compatible server")
    parser.add_argument("model", help="the model being trained")
    parser.add_argument("--user-model", required=True, help="the user simulator's model, on the same server")
    parser.add_argument("--dataset", default="fresh-retail")
    parser.add_argument("--group", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0, help="selects the task")
    options = parser.parse_args()
    user_settings = {
        "user_llm": f"hosted_vllm/{options.user_model}",
        "user_llm_args": {"api_base": options.api_base},
    }
    async with AsyncExitStack() as stack:
        api_key = os.environ.get("HOSTED_VLLM_API_KEY", "none")
        client = await stack.enter_async_context(AsyncOpenAI(base_url=options.api_base, api_key=api_key))
        envs = [
            await stack.enter_async_context(
                taugrid.AsyncEnv(options.dataset, reward="partial", **user_settings)
            )
            for _ in range(options.group)
        ]
        # One seed gives the whole group the same task and the same faults.
        rewards = await asyncio.gather(
            *(run_rollout(env, client, options.model, options.seed) for env in envs)
        )
    for reward in rewards:
        print(f"reward {reward:.2f}, advantage {reward - fmean(rewards):+.2f}")


if __name__ == "__main__":
    asyncio.run(main())
