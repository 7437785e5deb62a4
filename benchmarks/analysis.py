"""Time the analysis commands on a large run as subprocesses, including start-up.

The oracle runs fresh-retail with flaky tools, so that some episodes fail. Its episodes get synthetic model
usage and are duplicated up to --trials trials per task.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from random import Random

from measurement import MIB, TAUGRID, measure_median_cost
from tabulate import tabulate

import taugrid
from taugrid.schema.episode import Episode
from taugrid.schema.messages import Turn, Usage
from taugrid.scoring.activity import summarize_activity
from taugrid.store.run_store import open_store

TASK_COUNT, ORACLE_TRIAL_COUNT = 100, 4


def add_usage(episode: Episode, rng: Random) -> None:
    for turn in (
        message for message in episode.transcript if isinstance(message, Turn) and not message.given
    ):
        turn.usage = Usage(1, rng.randint(2000, 8000), rng.randint(20, 200), rng.uniform(0.3, 4), 0.01)
        episode.usage[turn.side] = episode.usage.get(turn.side, Usage()) + turn.usage
    episode.activity = summarize_activity(episode)


def build_run(run_directory: Path, trial_count: int) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        oracle_results = taugrid.run(
            dataset="fresh-retail",
            agent="oracle",
            num_tasks=TASK_COUNT,
            num_trials=ORACLE_TRIAL_COUNT,
            faults="flaky",
            time_scale=0,
            save_to=Path(temporary_directory, "oracle"),
        )
    rng = Random(0)
    for episode in oracle_results.episodes:
        add_usage(episode, rng)
    run_directory.mkdir(parents=True)
    with open_store(run_directory, write=True) as store:
        tasks = {
            task_id: task.model_dump(exclude_unset=True) for task_id, task in oracle_results.tasks.items()
        }
        store.save_run_info(replace(oracle_results.info, trials=trial_count), tasks)
        for episode in oracle_results.episodes:
            for trial in range(episode.trial, trial_count, ORACLE_TRIAL_COUNT):
                store.add_episode(replace(episode, trial=trial))


def parse_options(description: str, *, repeats: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--trials", type=int, default=100, help=f"trials per task ({TASK_COUNT} tasks)")
    parser.add_argument("--repeats", type=int, default=repeats, help="the median is reported")
    parser.add_argument(
        "--run", type=Path, metavar="DIRECTORY", help="save the run here, or reuse it if it exists"
    )
    return parser.parse_args()


def main() -> None:
    options = parse_options(__doc__, repeats=5)

    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = (options.run or Path(temporary_directory, "run")).resolve()
        if not run_directory.exists():
            build_run(run_directory, options.trials)
        commands = {
            "metrics": ["metrics", run_directory],
            "compare": ["compare", run_directory, run_directory],
            "export --format tau2": ["export", run_directory, "--format=tau2", "-o", "results.json"],
            "diagnose": ["diagnose", run_directory],
            "rescore": ["rescore", run_directory],
        }
        costs = {
            name: measure_median_cost([*TAUGRID, *arguments], options.repeats)
            for name, arguments in commands.items()
        }
        rows = [
            [name, cost.wall_seconds, cost.cpu_seconds, cost.peak_memory // MIB]
            for name, cost in costs.items()
        ]
        print(f"{len(taugrid.load(run_directory, transcripts=False).episodes):,} episodes")
    print(tabulate(rows, ["command", "wall s", "CPU s", "peak MiB"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
