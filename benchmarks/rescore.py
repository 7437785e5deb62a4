"""Time `taugrid rescore` as a subprocess, including start-up and reading.

The source's episodes are repeated as further trials up to --episodes. Each is replayed in full.
With no source, an oracle's run on fresh-retail is used, which needs no download.
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import orjson
from measurement import MIB, TAUGRID, measure_median_cost
from tabulate import tabulate

import taugrid
from taugrid.formats.export import export_results
from taugrid.schema.results import Results


def repeat_episodes(results: Results, episode_count: int) -> Results:
    """Repeat the episodes without ledgers, as in a τ¹ or τ² file, so that every tool call is replayed."""
    source_episodes, trials = results.episodes, results.info.trials
    episodes = [
        replace(episode, trial=episode.trial + index // len(source_episodes) * trials, ledger=[])
        for index, episode in enumerate(islice(cycle(source_episodes), episode_count))
    ]
    return replace(results, episodes=episodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", type=Path, metavar="SOURCE", help="runs or results files")
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
    options = parser.parse_args()

    rows = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "results.json")
        sources = options.sources or [
            Path(
                taugrid.run(
                    dataset="fresh-retail", agent="oracle", save_to=Path(temporary_directory, "oracle")
                ).source
            )
        ]
        for source in sources:
            results = taugrid.load(source)
            if not results.episodes:
                sys.exit(f"{source} has no episodes to repeat")
            export_results(repeat_episodes(results, options.episodes), "tau2", path)
            # The exit status is 1 if a reward differs.
            cost = measure_median_cost(
                [*TAUGRID, "rescore", path, "--json"], options.repeats, allowed_statuses=(0, 1)
            )
            ms_per_episode = [
                1000 * seconds / options.episodes for seconds in (cost.wall_seconds, cost.cpu_seconds)
            ]
            reproduced_count = orjson.loads(cost.output)["counts"]["same"]
            rows.append([source.name, path.stat().st_size / MIB, *ms_per_episode, reproduced_count])
    print(f"{options.episodes} episodes")
    print(
        tabulate(rows, ["source", "MiB", "wall ms/episode", "CPU ms/episode", "reproduced"], floatfmt=".2f")
    )


if __name__ == "__main__":
    main()
