"""Time `taugrid generate` as a subprocess, including start-up and writing. Exit with 1 if it is too slow."""

import argparse
import sys
import tempfile
from itertools import product
from pathlib import Path
from statistics import median

from measurement import MIB, TAUGRID, measure_command
from tabulate import tabulate

from taugrid_domains.kit.generation import DIFFICULTIES, list_generated_domains

_MAX_SECONDS_PER_TASK = 60 / 10_000


def measure_generation(domain: str, difficulty: str, seed: int, num_tasks: int) -> tuple[float, float]:
    """Return the wall time in seconds and the dataset's size in MiB."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = Path(temporary_directory, "dataset")
        flags = [f"--seed={seed}", f"--num-tasks={num_tasks}", f"--difficulty={difficulty}"]
        cost = measure_command([*TAUGRID, "generate", domain, *flags, "-o", output_directory])
        return cost.wall_seconds, sum(path.stat().st_size for path in output_directory.iterdir()) / MIB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("domains", nargs="*", metavar="DOMAIN", default=list_generated_domains())
    parser.add_argument("--num-tasks", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3, help="one seed per repeat; the median is reported")
    options = parser.parse_args()

    rows, max_seconds = [], 0.0
    for domain, difficulty in product(options.domains, DIFFICULTIES):
        samples = [
            measure_generation(domain, difficulty, seed, options.num_tasks) for seed in range(options.repeats)
        ]
        seconds, size_mib = map(median, zip(*samples, strict=True))
        rows.append([domain, difficulty, seconds, size_mib])
        max_seconds = max(max_seconds, seconds)
    print(f"{options.num_tasks} tasks")
    print(tabulate(rows, ["domain", "difficulty", "wall s", "MiB"], floatfmt=".1f"))
    if max_seconds > (limit := _MAX_SECONDS_PER_TASK * max(options.num_tasks, 10_000)):
        sys.exit(f"generation took {max_seconds:.1f} s, which exceeds the limit of {limit:.0f} s")


if __name__ == "__main__":
    main()
