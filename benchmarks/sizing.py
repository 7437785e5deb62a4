"""Measure a large sweep's cost in the harness, a tool-server replica, PostgreSQL and the run store.

python benchmarks/sizing.py postgresql://USER:PASSWORD@127.0.0.1:5432/postgres
"""

import argparse
import json
import os
import secrets
import tempfile
from pathlib import Path

import httpx
from measurement import (
    TAUGRID,
    create_temporary_database,
    get_tree_cpu_seconds,
    measure_command,
    print_table,
    require_all_passed,
    start_scripted_model,
    start_server,
)
from prometheus_client.parser import text_string_to_metric_families

from taugrid.data.catalog import find_dataset

KIB = 1024


def get_tool_call_count(url: str) -> float:
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics").text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name.endswith("calls_total")
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("postgres", help="URL of a local server that allows CREATE DATABASE")
    parser.add_argument("--dataset", default="tau2-retail")
    parser.add_argument("--num-trials", type=int, default=10)
    options = parser.parse_args()
    dataset = find_dataset(options.dataset)
    token = secrets.token_hex(16)
    os.environ |= {"TAUGRID_TOKEN": token, f"TAUGRID_SERVER_TOKEN_{dataset.domain.upper()}": token}
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        create_temporary_database(options.postgres) as tool_database,
        create_temporary_database(options.postgres) as store_database,
        start_server("serve", f"--dataset={dataset.origin}", f"--database={tool_database.url}") as (
            url,
            replica_pid,
        ),
        start_scripted_model(Path(dataset.origin, "tasks.json")) as model,
    ):
        settings = {f"{role}_llm": f"openai/{role}" for role in ("agent", "user", "judge")}
        settings |= {"num_trials": options.num_trials, "max_concurrency": 64}
        sweep_path = Path(temporary_directory, "sweep.json")
        matrix = {"dataset": [dataset.origin]}
        sweep_path.write_text(
            json.dumps({"matrix": matrix, "settings": settings, "servers": {dataset.domain: url}})
        )
        episode_count = len(dataset.get_split(dataset.default_split)) * options.num_trials

        before = (
            get_tree_cpu_seconds(replica_pid),
            get_tree_cpu_seconds(store_database.server_pid),
            store_database.get_size(),
            tool_database.get_size(),
        )
        sweep_command = [*TAUGRID, "sweep", sweep_path]
        harness_cost = measure_command(
            [*sweep_command, "--shared-store"], model.environment | {"TAUGRID_DATABASE": store_database.url}
        )
        after = (
            get_tree_cpu_seconds(replica_pid),
            get_tree_cpu_seconds(store_database.server_pid),
            store_database.get_size(),
            tool_database.get_size(),
        )
        replica_cpu, postgres_cpu, store_growth, tool_database_growth = (
            final - initial for final, initial in zip(after, before, strict=True)
        )
        call_count = get_tool_call_count(url)

        local_directory = Path(temporary_directory, "local")
        measure_command([*sweep_command, f"--save-to={local_directory}"], model.environment)
        (store_path,) = local_directory.glob("*/run.sqlite")
        require_all_passed(store_path.parent)

        # The oracle calls no model, so the harness sends tool calls at the maximum rate.
        oracle_call_count, oracle_replica_cpu = get_tool_call_count(url), get_tree_cpu_seconds(replica_pid)
        trials_flag = f"--num-trials={2 * options.num_trials}"
        oracle_cost = measure_command(
            [*TAUGRID, "run", "-d", dataset.origin, "--agent=oracle", trials_flag, f"--server={url}"]
        )
        oracle_call_count, oracle_replica_cpu = (
            get_tool_call_count(url) - oracle_call_count,
            get_tree_cpu_seconds(replica_pid) - oracle_replica_cpu,
        )

        rows = [
            ["Tool calls per episode", f"{call_count / episode_count:.1f}"],
            ["Harness CPU per episode", f"{1000 * harness_cost.cpu_seconds / episode_count:.1f} ms"],
            ["Replica CPU per episode", f"{1000 * replica_cpu / episode_count:.1f} ms"],
            ["PostgreSQL CPU per episode, both databases", f"{1000 * postgres_cpu / episode_count:.1f} ms"],
            [
                "Tool calls per second on one replica, observed",
                f"{oracle_call_count / oracle_cost.wall_seconds:.0f}",
            ],
            ["Tool calls per second of replica CPU", f"{oracle_call_count / oracle_replica_cpu:.0f}"],
            ["Run store growth per episode, PostgreSQL", f"{store_growth / episode_count / KIB:.1f} KiB"],
            [
                "Run store growth per episode, SQLite",
                f"{store_path.stat().st_size / episode_count / KIB:.1f} KiB",
            ],
            [
                "Tool database growth per episode, until vacuumed",
                f"{tool_database_growth / episode_count / KIB:.1f} KiB",
            ],
        ]
    print_table(rows, [f"{dataset.name}, {episode_count:,} episodes", ""])


if __name__ == "__main__":
    main()
