"""Measure the cost per episode of each taugrid interface. A baseline agent runs, so no model is called.

python benchmarks/interfaces.py [--postgres postgresql://USER:PASSWORD@127.0.0.1:5432/postgres]
"""

import argparse
import json
import os
import secrets
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measurement import (
    MIB,
    TAUGRID,
    create_temporary_database,
    get_tree_cpu_seconds,
    measure_command,
    print_table,
    require_all_passed,
    start_server,
)

from taugrid.data.catalog import find_dataset

RUN_COMMAND = [*TAUGRID, "run"]
ORACLE_FLAGS = ["--dataset=fresh-retail", "--agent=oracle", "--num-trials=10"]
EPISODE_COUNT = 1000

Row = list[str]


def measure_row(name: str, episode_count: int, command: list[object], *server_pids: int) -> Row:
    """Measure `command`, adding the CPU time of `server_pids`, which are not in its process tree."""
    initial_cpu_seconds = sum(map(get_tree_cpu_seconds, server_pids))
    cost = measure_command(command)
    cpu_seconds = cost.cpu_seconds + sum(map(get_tree_cpu_seconds, server_pids)) - initial_cpu_seconds
    metrics = (
        f"{cost.wall_seconds:.1f}",
        f"{1000 * cpu_seconds / episode_count:.2f}",
        f"{cost.peak_memory / MIB:.0f}",
    )
    return [name, f"{episode_count:,}", *metrics]


def write_enlarged_retail(directory: Path, scale_factor: int) -> Path:
    """Write fresh-retail with every customer and order duplicated under new ids."""
    dataset = find_dataset("fresh-retail")
    directory.mkdir()
    for name, content in dataset.files.items():
        (directory / name).write_bytes(content)
    db = json.loads(dataset.files["db.json"])
    for table in ("users", "orders"):
        db[table] |= {
            f"{key}-{copy_index}": record
            for copy_index in range(1, scale_factor)
            for key, record in db[table].items()
        }
    (directory / "db.json").write_text(json.dumps(db))
    return directory


def build_external_agent_command() -> str:
    """Return a minimal MCP agent: curl starts a conversation, calls one read tool and ends it."""
    arguments = ["curl", "--silent", "--fail"]
    for tool in ("start_conversation", "list_all_product_types", "end_conversation"):
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": {}}}
        arguments += ["--header", "Accept: application/json, text/event-stream", "--json", json.dumps(call)]
        arguments += ["{mcp_url}", "--next"]
    return shlex.join(arguments[:-1])


def measure_interfaces(temporary_directory: Path, postgres: str | None) -> Iterator[Row]:
    def measure_passing_run(
        name: str, episode_count: int, *flags: object, server_pids: tuple[int, ...] = ()
    ) -> Row:
        directory = temporary_directory / name
        row = measure_row(name, episode_count, [*RUN_COMMAND, *flags, f"--save-to={directory}"], *server_pids)
        assert require_all_passed(directory) == episode_count
        return row

    yield measure_passing_run("fresh-retail", EPISODE_COUNT, *ORACLE_FLAGS)
    yield measure_passing_run("The same over MCP", EPISODE_COUNT, *ORACLE_FLAGS, "--transport=mcp")
    enlarged_dataset = write_enlarged_retail(temporary_directory / "larger", 10)
    yield measure_passing_run(
        "The same with 10 times the customers and orders",
        EPISODE_COUNT,
        *ORACLE_FLAGS,
        f"--dataset={enlarged_dataset}",
    )
    yield measure_passing_run("fresh-airline", EPISODE_COUNT, *ORACLE_FLAGS, "--dataset=fresh-airline")
    yield measure_passing_run("fresh-telecom", EPISODE_COUNT, *ORACLE_FLAGS, "--dataset=fresh-telecom")
    yield measure_passing_run(
        "tau2-telecom, every task once", 2285, "--dataset=telecom", "--agent=oracle", "--task-split-name=full"
    )
    if postgres:
        with (
            create_temporary_database(postgres) as database,
            start_server("serve", "--dataset=fresh-retail", f"--database={database.url}") as (url, pid),
        ):
            server_pids = pid, database.server_pid
            yield measure_passing_run(
                "A tool server on PostgreSQL",
                EPISODE_COUNT,
                *ORACLE_FLAGS,
                f"--server={url}",
                server_pids=server_pids,
            )
    with start_server("service", f"--database={temporary_directory / 'service.sqlite'}") as (url, pid):
        yield measure_row(
            "The harness service",
            EPISODE_COUNT,
            [*TAUGRID, "remote", "submit", *ORACLE_FLAGS, f"--service={url}"],
            pid,
        )
    command = [
        *RUN_COMMAND,
        "--dataset=fresh-retail",
        "--user=scripted",
        "--num-trials=3",
        "--agent-command",
        build_external_agent_command(),
    ]
    yield measure_row("An external agent (curl, 3 calls), one process per episode", 300, command)
    yield measure_passing_run("A large run", 10 * EPISODE_COUNT, *ORACLE_FLAGS, "--num-trials=100")
    resume_command = [
        *RUN_COMMAND,
        *ORACLE_FLAGS,
        "--num-trials=101",
        f"--save-to={temporary_directory / 'A large run'}",
    ]
    yield measure_row("Resuming it for 100 more", 10 * EPISODE_COUNT + 100, resume_command)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--postgres", help="URL of a local server that allows CREATE DATABASE")
    options = parser.parse_args()
    os.environ["TAUGRID_TOKEN"] = secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as temporary_directory:
        rows = list(measure_interfaces(Path(temporary_directory), options.postgres))
    print_table(rows, ["", "Episodes", "Wall s", "CPU ms per episode", "Peak MiB of the command"])


if __name__ == "__main__":
    main()
