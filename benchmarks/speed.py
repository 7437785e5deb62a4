"""Check taugrid's speed targets against an installed τ²-bench. docs/speed.md describes the method.

python benchmarks/speed.py --tau2 /path/to/bin/tau2
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from measurement import (
    MIB,
    ROLES,
    TAUGRID,
    Cost,
    build_model_flags,
    get_tree_memory,
    measure_command,
    print_table,
    require_all_passed,
    start_process,
    start_scripted_model,
)

from taugrid.data.catalog import find_dataset

TRIALS, CONCURRENCY = 4, 3  # 3 is τ²'s default.
HIGH_CONCURRENCY, TAU2_HIGH_CONCURRENCY, MEMORY_CONCURRENCY = 1000, 256, 64
# With 1 s of latency an episode lasts about 20 s, so the window samples every phase of an episode.
WARM_UP_SECONDS, WINDOW_SECONDS = 20, 40
RETAIL_TASK_COUNT = 114
SHORT_TRIALS, LONG_TRIALS = 5, 176


class Row(NamedTuple):
    label: str
    tau2_value: str
    taugrid_value: str
    target: str
    met: bool | None


class Harness(NamedTuple):
    name: str
    program: list[str]
    roles: tuple[str, ...]
    """The roles with a model flag. τ² has none for its judge, so the scripted model has an alias for it."""

    def build_run_command(
        self, domain: str, provider: str, trials: int, concurrency: int, *extra_flags: str
    ) -> list[str]:
        size_flags = f"--num-trials={trials}", f"--max-concurrency={concurrency}"
        return [
            *self.program,
            "run",
            f"--domain={domain}",
            *build_model_flags(provider, self.roles),
            *size_flags,
            *extra_flags,
        ]


TAUGRID_HARNESS = Harness("taugrid", TAUGRID, ROLES)


def get_tasks_path(domain: str) -> Path:
    return Path(find_dataset(domain).origin, "tasks.json")


def print_progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def measure_run(
    harness: Harness, domain: str, *extra_flags: str, provider: str = "openai", trials: int = TRIALS
) -> tuple[float, Cost]:
    """Return the CPU milliseconds per episode and the total cost of the run."""
    with (
        start_scripted_model(get_tasks_path(domain)) as model,
        tempfile.TemporaryDirectory() as temporary_directory,
    ):
        run_directory = Path(temporary_directory, "run")
        command = harness.build_run_command(
            domain, provider, trials, CONCURRENCY, f"--save-to={run_directory}", *extra_flags
        )
        cost = measure_command(command, model.environment)
        episode_count = require_all_passed(run_directory)
        print_progress(
            f"{harness.name} {domain} {provider} {' '.join(extra_flags)}: {episode_count} passed, "
            f"requests {model.get_request_counts()}, "
            f"{cost.cpu_seconds:.1f} s of CPU in {cost.wall_seconds:.1f} s"
        )
    return 1000 * cost.cpu_seconds / episode_count, cost


def measure_cpu(tau2: Harness | None) -> Iterator[Row]:
    def build_row(label: str, taugrid_value: float, tau2_value: float | None, target: float) -> Row:
        if tau2_value is None:
            return Row(label, "", f"{taugrid_value:.1f} ms", f"{target:g}× less", None)
        speedup = tau2_value / taugrid_value
        return Row(
            label,
            f"{tau2_value:,.0f} ms",
            f"{taugrid_value:.1f} ms, {speedup:.1f}× less",
            f"{target:g}× less",
            speedup >= target,
        )

    http = measure_run(TAUGRID_HARNESS, "retail")[0]
    mcp = measure_run(TAUGRID_HARNESS, "retail", "--transport=mcp")[0]
    litellm = measure_run(TAUGRID_HARNESS, "retail", provider="custom_openai")[0]
    retail = measure_run(tau2, "retail")[0] if tau2 else None
    yield build_row(f"CPU per episode, retail × {TRIALS} trials, HTTP", http, retail, 30)
    airline = measure_run(TAUGRID_HARNESS, "airline")[0]
    yield build_row("The same for airline", airline, measure_run(tau2, "airline")[0] if tau2 else None, 30)
    yield build_row("Retail over MCP", mcp, retail, 12)
    yield build_row("Retail through litellm", litellm, retail, 3.5)


def measure_with_latency(
    harness: Harness, concurrency: int, warm_up_seconds: float, window_seconds: float
) -> tuple[float, int]:
    """Return the model requests per second and the peak memory, both after the warm-up."""
    # τ² gives the openai/ route a pool of only ten connections.
    command = harness.build_run_command("retail", "hosted_vllm", 100, concurrency)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory,
        start_scripted_model(get_tasks_path("retail"), latency=1) as model,
        start_process([*command, f"--save-to={temporary_directory}/run"], model.environment) as process,
    ):
        while sum(model.get_request_counts()) <= len(ROLES):
            if process.poll() is not None:
                sys.exit(f"{harness.name} exited early, with status {process.returncode}")
            time.sleep(0.2)
        time.sleep(warm_up_seconds)
        start_time, peak_memory = time.perf_counter(), 0
        initial_request_count = sum(model.get_request_counts())
        while time.perf_counter() - start_time < window_seconds:
            time.sleep(1)
            peak_memory = max(peak_memory, get_tree_memory(process.pid))
        request_count = sum(model.get_request_counts()) - initial_request_count
        return request_count / (time.perf_counter() - start_time), peak_memory


def measure_concurrency(tau2: Harness | None) -> Iterator[Row]:
    def measure_harness(harness: Harness, concurrency: int) -> tuple[float, float]:
        rate, memory = measure_with_latency(harness, concurrency, WARM_UP_SECONDS, WINDOW_SECONDS)
        baseline_memory = measure_with_latency(harness, 1, 0, 3)[1]
        print_progress(
            f"{harness.name}, {concurrency} concurrent: {rate:.0f} requests/s, {memory / MIB:.0f} MiB"
        )
        return rate / concurrency, (memory - baseline_memory) / (concurrency - 1) / MIB

    rate_ratio, memory = measure_harness(TAUGRID_HARNESS, HIGH_CONCURRENCY)
    tau2_value = measure_harness(tau2, TAU2_HIGH_CONCURRENCY) if tau2 else None
    yield Row(
        "Share of the ideal request rate, model latency 1 s",
        f"{tau2_value[0]:.0%} at {TAU2_HIGH_CONCURRENCY} concurrent" if tau2_value else "",
        f"{rate_ratio:.1%} at {HIGH_CONCURRENCY:,} concurrent",
        "90%",
        rate_ratio >= 0.9,
    )
    tau2_memory = f"{tau2_value[1]:.1f} MiB" if tau2_value else ""
    yield Row(
        "Memory per concurrent episode", tau2_memory, f"{memory:.2f} MiB", "under 0.5 MiB", memory < 0.5
    )


def measure_startup(tau2: Harness | None) -> Iterator[Row]:
    def measure_help_cpu(harness: Harness) -> float:
        offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        return statistics.median(
            measure_command([*harness.program, "--help"], offline).cpu_seconds for _ in range(5)
        )

    taugrid_value = measure_help_cpu(TAUGRID_HARNESS)
    yield Row(
        "`--help`",
        f"{measure_help_cpu(tau2):.1f} s" if tau2 else "",
        f"{taugrid_value:.2f} s",
        "under 0.3 s",
        taugrid_value < 0.3,
    )


def measure_cpu_growth(_: Harness | None) -> Iterator[Row]:
    """τ² is excluded: rewriting its results file 20,000 times would take days."""
    startup_cpu_seconds = measure_run(TAUGRID_HARNESS, "retail", "--num-tasks=1", trials=1)[1].cpu_seconds
    sizes = [RETAIL_TASK_COUNT * trials for trials in (SHORT_TRIALS, LONG_TRIALS)]
    costs = [
        measure_run(TAUGRID_HARNESS, "retail", trials=trials)[1] for trials in (SHORT_TRIALS, LONG_TRIALS)
    ]
    short, long = (
        1000 * (cost.cpu_seconds - startup_cpu_seconds) / size
        for cost, size in zip(costs, sizes, strict=True)
    )
    yield Row(
        f"CPU per episode at {sizes[1]:,} against {sizes[0]}, excluding start-up",
        "",
        f"{long:.1f} against {short:.1f} ms",
        "at most 10% more",
        long <= 1.1 * short,
    )


def measure_memory_growth(_: Harness | None) -> Iterator[Row]:
    concurrency_flag = f"--max-concurrency={MEMORY_CONCURRENCY}"
    short, long = (
        measure_run(TAUGRID_HARNESS, "retail", concurrency_flag, trials=trials)[1].peak_memory / MIB
        for trials in (SHORT_TRIALS, LONG_TRIALS)
    )
    label = f"Peak memory at {RETAIL_TASK_COUNT * LONG_TRIALS:,} against {RETAIL_TASK_COUNT * SHORT_TRIALS}"
    yield Row(label, "", f"{long:.0f} against {short:.0f} MiB", "at most 10% more", long <= 1.1 * short)


BENCHMARKS = {
    "cpu": measure_cpu,
    "live": measure_concurrency,
    "start": measure_startup,
    "growth": measure_cpu_growth,
    "memory": measure_memory_growth,
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tau2", type=Path, help="the tau2 executable; without it only taugrid is measured")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    options = parser.parse_args()
    tau2 = Harness("τ²", [str(options.tau2.resolve())], ROLES[:2]) if options.tau2 else None
    rows = [row for name in options.only for row in BENCHMARKS[name](tau2)]
    verdicts = {True: "met", False: "MISSED", None: ""}
    print_table([[*row[:-1], verdicts[row.met]] for row in rows], ["Measure", "τ²", "taugrid", "Target", ""])
    return any(row.met is False for row in rows)


if __name__ == "__main__":
    sys.exit(main())
