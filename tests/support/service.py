"""Run `taugrid service` in a subprocess."""

import asyncio
import json
import os
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from support.cli import COMMAND
from support.models import build_tool_calls
from support.servers import wait_until
from support.shop_runs import CANCEL, STOP

SERVICE_TOKEN = "a-token-for-the-service"


@dataclass
class RunningService:
    url: str
    api: httpx.Client
    """A client that sends the service token."""
    process: subprocess.Popen
    generated_token: str | None
    log: Path

    @property
    def env(self):
        """Environment variables that point `taugrid remote` at this service."""
        return {"TAUGRID_SERVICE": self.url, "TAUGRID_TOKEN": SERVICE_TOKEN}

    def submit_run(self, **settings):
        response = self.api.post("/runs", json={"dataset": "shop", **settings})
        assert response.status_code == 201, response.text
        return f"/runs/{response.json()['id']}"

    def get(self, path, **query):
        response = self.api.get(path, params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def stream_events(self, run_path):
        with self.api.stream("GET", f"{run_path}/events") as response:
            assert response.headers["Content-Type"].startswith("text/event-stream")
            yield from (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))

    def wait_for_run(self, run_path, condition):
        return next(filter(condition, self.stream_events(run_path)))

    def wait_for_end(self, run_path):
        return list(self.stream_events(run_path))[-1]


@contextmanager
def start_service(directory, *arguments, env=None):
    command = [*COMMAND, "service", "--port", "0", "--json", *map(str, arguments)]
    env = os.environ | {"TAUGRID_TOKEN": SERVICE_TOKEN} | (env or {})
    output, log = directory / "service.out", directory / "service.log"
    with (
        output.open("w") as stdout,
        log.open("a") as stderr,
        subprocess.Popen(command, cwd=directory, env=env, stdout=stdout, stderr=stderr) as process,
    ):
        try:
            wait_until(lambda: output.read_text().endswith("}\n") or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            startup_info = json.loads(output.read_text())
            headers = {"Authorization": f"Bearer {startup_info['token'] or SERVICE_TOKEN}"}
            with httpx.Client(base_url=startup_info["url"], headers=headers, timeout=120) as api:
                yield RunningService(startup_info["url"], api, process, startup_info["token"], log)
        finally:
            process.kill()
    assert "Traceback" not in log.read_text(), log.read_text()


class BlockingAgent:
    """A model that cancels the small shop's order. After `free` episodes it waits for `release`."""

    def __init__(self, free):
        self.episodes = 0
        self._unblocked_count = free
        self._released = threading.Event()

    def release(self):
        self._released.set()

    @property
    def holding(self):
        return self.episodes > self._unblocked_count

    async def __call__(self, request):
        if request["messages"][-1]["role"] == "tool":
            return "It is cancelled."
        self.episodes += 1
        while self.holding and not self._released.is_set():  # noqa: ASYNC110 (another thread sets it)
            await asyncio.sleep(0.01)
        return build_tool_calls(CANCEL)


def reply_as_customer(request):
    return STOP if "It is cancelled." in str(request["messages"][-1]) else "Cancel my order."
