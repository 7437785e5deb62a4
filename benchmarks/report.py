"""Time building the report of a large run in a subprocess, and opening it in headless Chromium.

The run comes from benchmarks/analysis.py. Page load is timed from navigation until the grid is rendered,
and until every chart is rendered.
"""

import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

from analysis import build_run, parse_options
from measurement import TAUGRID, measure_median_cost
from playwright.sync_api import Browser, sync_playwright
from tabulate import tabulate

_CHARTS_RENDERED = "[...document.querySelectorAll('.chart')].every((chart) => chart.querySelector('.trace'))"


def measure_page_load(browser: Browser, report: Path) -> list[tuple[float, float]]:
    """Return (wall, main-thread CPU) seconds to render the grid, the charts and one episode."""
    with browser.new_page() as page:
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable")

        def wait_and_read_clocks(condition: str = "true") -> tuple[float, float]:
            page.wait_for_function(f"() => {condition}")
            wall_time, metrics = time.perf_counter(), devtools.send("Performance.getMetrics")["metrics"]
            return wall_time, next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

        initial = wait_and_read_clocks()
        page.goto(report.as_uri(), wait_until="commit")
        grid = wait_and_read_clocks("document.querySelector('a.cell')")
        charts = wait_and_read_clocks(_CHARTS_RENDERED)
        page.evaluate("document.querySelector('a.cell.failed').click()")
        episode = wait_and_read_clocks("document.querySelector('dialog[open] .turn')")
    spans = (initial, grid), (initial, charts), (charts, episode)
    return [(end[0] - start[0], end[1] - start[1]) for start, end in spans]


def main() -> None:
    options = parse_options(__doc__, repeats=3)

    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory, report = (
            (options.run or Path(temporary_directory, "run")).resolve(),
            Path(temporary_directory, "report.html"),
        )
        if not run_directory.exists():
            build_run(run_directory, options.trials)
        build_cost = measure_median_cost([*TAUGRID, "report", run_directory, "-o", report], options.repeats)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page_loads = [measure_page_load(browser, report) for _ in range(options.repeats)]
        print(f"{report.stat().st_size / 1e6:.1f} MB, Chromium {browser.version}")
    names = "build", "open: grid", "open: charts", "first episode"
    steps = zip(
        names,
        [[(build_cost.wall_seconds, build_cost.cpu_seconds)], *zip(*page_loads, strict=True)],
        strict=True,
    )
    rows = [[name, *map(median, zip(*durations, strict=True))] for name, durations in steps]
    print(tabulate(rows, ["step", "wall s", "CPU s"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
