"""Helpers that run a command against the scripted model and measure its process tree."""

import json
import os
import resource
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import psutil
import psycopg
from tabulate import tabulate
from yarl import URL

TAUGRID = [sys.executable, "-m", "taugrid"]
ROLES = ("agent", "user", "judge")
MIB = 1 << 20


@dataclass(frozen=True)
class ScriptedModel:
    url: str

    @property
    def environment(self) -> dict[str, str]:
        """Environment variables that point taugrid, τ² and litellm at this server."""
        base_urls = dict.fromkeys(("OPENAI_API_BASE", "OPENAI_BASE_URL", "HOSTED_VLLM_API_BASE"), self.url)
        return {**os.environ, **base_urls, "OPENAI_API_KEY": "none", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}

    def get_request_counts(self) -> list[int]:
        counts = httpx.get(self.url.removesuffix("/v1") + "/stats", timeout=60).json()["requests"]
        return [counts.get(role, 0) for role in ROLES]


def build_model_flags(provider: str, roles: Sequence[str] = ROLES) -> list[str]:
    return [f"--{role}-llm={provider}/{role}" for role in roles]


@contextmanager
def start_scripted_model(tasks: Path, latency: float = 0) -> Iterator[ScriptedModel]:
    script = Path(__file__).with_name("scripted_model.py")
    command = [sys.executable, str(script), f"--tasks={tasks}", "--port=0", f"--latency={latency}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout is not None
            yield ScriptedModel(server.stdout.readline().strip())
        finally:
            server.terminate()


def _list_process_tree(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def get_tree_memory(pid: int) -> int:
    with suppress(psutil.Error):
        return sum(process.memory_info().rss for process in _list_process_tree(pid))
    return 0


def get_tree_cpu_seconds(pid: int) -> float:
    """Return the CPU time of the process tree, including children that have exited."""
    return sum(sum(process.cpu_times()[:4]) for process in _list_process_tree(pid))


@contextmanager
def start_process(
    command: Sequence[object], environment: dict[str, str] | None = None
) -> Iterator[subprocess.Popen[str]]:
    """Start `command` in a temporary directory, and kill it on exit."""
    with (
        tempfile.TemporaryDirectory() as working_directory,
        subprocess.Popen(
            list(map(str, command)),
            env=environment,
            cwd=working_directory,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def start_server(
    subcommand: str, *flags: object, environment: dict[str, str] | None = None
) -> Iterator[tuple[str, int]]:
    """Start a tool server or harness service with TAUGRID_TOKEN, and yield its URL and process id."""
    command = [*TAUGRID, subcommand, "--port=0", "--json", *map(str, flags)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            lines = iter(server.stdout.readline, "}\n")
            yield (
                json.loads(
                    "".join(
                        line or sys.exit(f"taugrid {subcommand} exited before it printed its URL")
                        for line in lines
                    )
                    + "}"
                )["url"],
                server.pid,
            )
        finally:
            server.terminate()


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    wall_seconds: float
    peak_memory: int
    output: str


def _get_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_command(
    command: Sequence[object],
    environment: dict[str, str] | None = None,
    *,
    allowed_statuses: Sequence[int] = (0,),
) -> Cost:
    """Measure the process tree of `command`. Exit if its status is not in `allowed_statuses`."""
    start_cpu_seconds, start_time, peak_memory = _get_children_cpu_seconds(), time.perf_counter(), 0
    with (
        tempfile.TemporaryFile("w+") as output,
        tempfile.TemporaryFile("w+") as stderr,
        tempfile.TemporaryDirectory() as working_directory,
    ):
        arguments = list(map(str, command))
        process = subprocess.Popen(
            arguments, env=environment, cwd=working_directory, stdout=output, stderr=stderr
        )
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
            peak_memory = max(peak_memory, get_tree_memory(process.pid))
        if process.returncode not in allowed_statuses:
            stderr.seek(0)
            sys.exit(f"{' '.join(arguments)} failed:\n{stderr.read()[-2000:]}")
        output.seek(0)
        return Cost(
            _get_children_cpu_seconds() - start_cpu_seconds,
            time.perf_counter() - start_time,
            peak_memory,
            output.read(),
        )


def measure_median_cost(
    command: Sequence[object], repeats: int, *, allowed_statuses: Sequence[int] = (0,)
) -> Cost:
    """Run `command` `repeats` times, and return the cost with the median wall time."""
    costs = [measure_command(command, allowed_statuses=allowed_statuses) for _ in range(repeats)]
    return sorted(costs, key=lambda cost: cost.wall_seconds)[repeats // 2]


def require_all_passed(source: Path) -> int:
    """Return the episode count. Exit if any episode failed, because a failed episode does less work."""
    process = subprocess.run([*TAUGRID, "metrics", str(source), "--json"], capture_output=True, check=True)
    metrics: dict[str, int] = json.loads(process.stdout)
    if metrics["passed"] != metrics["planned"]:
        sys.exit(f"only {metrics['passed']} of {metrics['planned']} episodes passed in {source}")
    return metrics["passed"]


def print_table(rows: Sequence[Sequence[Any]], headers: Sequence[str]) -> None:
    print(tabulate(rows, headers, tablefmt="github", disable_numparse=True))


@dataclass(frozen=True)
class Database:
    url: str
    server_pid: int

    def get_size(self) -> int:
        with psycopg.connect(self.url) as connection:
            return int(connection.execute("SELECT pg_database_size(current_database())").fetchall()[0][0])


@contextmanager
def create_temporary_database(server_url: str) -> Iterator[Database]:
    """Create a database on a local PostgreSQL server, and drop it on exit."""
    name = f"taugrid_benchmark_{secrets.token_hex(4)}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield Database(
                str(URL(server_url).with_path(name)), psutil.Process(connection.info.backend_pid).ppid()
            )
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
