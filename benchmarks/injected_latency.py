"""Measure how much episodes that wait on injected latency slow a fault-free episode on the same server.

    python benchmarks/injected_latency.py [--waiting 1000] [--passes 5] [--transport mcp]

Two identical servers start. One hosts the waiting episodes, each with a delayed call on its own connection.
Fault-free episodes then alternate between the two, so that other load on the machine affects both.
The exit status is 1 if the slowdown is over 20%.
"""

import argparse
import asyncio
import statistics
import sys
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass

import uvloop

from taugrid.data.catalog import find_dataset
from taugrid.schema.messages import ToolCall
from taugrid.tool_client.client import TRANSPORTS, RemoteEpisode, ToolServerClient, TransportName
from taugrid.tool_client.local_server import start_local_server
from taugrid.util.http import HttpClient
from taugrid.util.network import raise_open_file_limit
from taugrid.util.retry import RetryPolicy
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.tasks import Task

DATASET = "fresh-retail"
MAX_SLOWDOWN = 0.2
LONG_LATENCY_PROFILE = {"rules": [{"kind": "latency", "median_ms": 600_000}]}


@dataclass
class EpisodeClient:
    server: ToolServerClient
    transport: TransportName

    async def open_episode(self, task: Task, faults: Json | str) -> RemoteEpisode:
        request = {"task_id": task.id, "faults": faults}
        return await RemoteEpisode.open(
            self.server, request, TRANSPORTS[self.transport], "", self.server.retry
        )

    async def time_episode(self, task: Task) -> float:
        """Return the seconds to open an episode, make its reference calls, read its outcome and close it."""
        start_time = time.perf_counter()
        episode = await self.open_episode(task, "none")
        for action in task.actions:
            await episode.call_tool(action.side, ToolCall(action.name, action.arguments))
        if (await episode.get_outcome()).differences:
            sys.exit(f"task {task.id} did not reach its reference state")
        await episode.close()
        return time.perf_counter() - start_time

    async def start_delayed_calls(self, task: Task, count: int) -> list[asyncio.Task[object]]:
        """Start `count` tool calls, and return once the server is delaying every response."""
        episodes = [await self.open_episode(task, LONG_LATENCY_PROFILE) for _ in range(count)]
        call = ToolCall("list_all_product_types", {})
        delayed_calls: list[asyncio.Task[object]] = [
            asyncio.create_task(episode.call_tool("agent", call)) for episode in episodes
        ]
        for episode in episodes:
            while not (await episode.get_outcome()).calls:  # noqa: ASYNC110 (polls a remote server)
                await asyncio.sleep(0.01)
        return delayed_calls


async def measure_episodes(options: argparse.Namespace, tasks: list[Task]) -> tuple[list[float], list[float]]:
    """Return the durations of the same episodes on the idle server and on the busy server."""
    async with AsyncExitStack() as stack:
        http = await stack.enter_async_context(HttpClient())
        servers = [
            await stack.enter_async_context(start_local_server([DATASET], mcp=options.transport == "mcp"))
            for _ in range(2)
        ]
        for server in servers:
            await server.wait_until_ready()
        idle_client, busy_client = (
            EpisodeClient(
                ToolServerClient(server.address, server.token, http, RetryPolicy(0)), options.transport
            )
            for server in servers
        )
        for task in tasks:  # Warms the servers' caches.
            await idle_client.time_episode(task)
            await busy_client.time_episode(task)
        delayed_calls = await busy_client.start_delayed_calls(tasks[0], options.waiting)
        idle_durations: list[float] = []
        busy_durations: list[float] = []
        for index, task in enumerate(tasks * options.passes):
            pairs = [(idle_client, idle_durations), (busy_client, busy_durations)]
            for client, durations in pairs if index % 2 else reversed(pairs):
                durations.append(await client.time_episode(task))
        if any(call.done() for call in delayed_calls):
            sys.exit("a delayed call finished before the measurement ended. Lower --passes.")
        for call in delayed_calls:
            call.cancel()
        await asyncio.gather(*delayed_calls, return_exceptions=True)
        return idle_durations, busy_durations


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--waiting", type=int, default=1000, help="episodes that wait (default: %(default)s)")
    parser.add_argument("--passes", type=int, default=5, help="passes over the tasks (default: %(default)s)")
    parser.add_argument("--transport", choices=TRANSPORTS, default="http")
    options = parser.parse_args()
    raise_open_file_limit()
    idle_durations, busy_durations = uvloop.run(
        measure_episodes(options, list(find_dataset(DATASET).tasks.values()))
    )
    print(
        f"{len(idle_durations)} episodes per server over {options.transport}, "
        f"with {options.waiting:,} waiting"
    )
    slowdowns = []
    for name, average in (("median", statistics.median), ("mean", statistics.fmean)):
        idle_seconds, busy_seconds = average(idle_durations), average(busy_durations)
        slowdowns.append(busy_seconds / idle_seconds - 1)
        print(
            f"{name:<7}{idle_seconds * 1000:6.2f} ms idle, "
            f"{busy_seconds * 1000:6.2f} ms busy: {slowdowns[-1]:+.1%}"
        )
    return int(max(slowdowns) > MAX_SLOWDOWN)


if __name__ == "__main__":
    sys.exit(main())
