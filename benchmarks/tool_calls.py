"""Measure whether a tool call is slower on a database ten times the size.

Every reference call of each generated dataset is made in process, on both databases in turn. The exit status
is 1 if a tool that is not a search is over 50% slower.
"""

import sys
import time
from collections import defaultdict
from statistics import median
from typing import Any

import orjson
from measurement import print_table

from taugrid.data.catalog import find_dataset, list_generated_datasets
from taugrid_domains.kit.runtime.environment import Call, TaskEnvironment
from taugrid_domains.kit.runtime.executor import ToolExecutor, load_records
from taugrid_domains.kit.state import Records, Writes, merge_writes, to_json_text

SCALE_FACTOR, PASS_COUNT, MAX_SLOWDOWN = 10, 5, 1.5
SEARCH_TOOL_PREFIXES = ("search_", "list_all_")


def _add_suffix(value: Any, suffix: str) -> Any:
    if isinstance(value, dict):
        return {name: _add_suffix(item, suffix) for name, item in value.items()}
    if isinstance(value, list):
        return [_add_suffix(item, suffix) for item in value]
    return value + suffix if isinstance(value, str) else value


def enlarge_records(records: Records) -> Records:
    """Prepend copies that match no lookup, so that a linear scan must read all of them."""
    return {
        table: {
            f"{key}~{copy_index}": to_json_text(_add_suffix(orjson.loads(text), f"~{copy_index}"))
            for copy_index in range(1, SCALE_FACTOR if len(texts) > 1 else 1)
            for key, text in texts.items()
        }
        | texts
        for table, texts in records.items()
    }


def measure_tool_calls(name: str) -> dict[str, list[float]]:
    """Return each tool's median microseconds on the original and the enlarged database."""
    dataset = find_dataset(name)
    records = load_records(dataset)
    executors = ToolExecutor(dataset, records), ToolExecutor(dataset, enlarge_records(records))
    durations: defaultdict[str, list[list[float]]] = defaultdict(lambda: [[], []])
    for task in dataset.tasks.values():
        environments = [TaskEnvironment(executor, task) for executor in executors]
        for size_index, environment in [*enumerate(environments)] * PASS_COUNT:
            writes: Writes = {}
            for action in task.actions:
                start_time = time.perf_counter()
                output = environment.call_tool(Call(action.side, action.name, action.arguments), writes)
                durations[action.name][size_index].append(1e6 * (time.perf_counter() - start_time))
                writes = merge_writes(writes, output.writes)
    return {tool: list(map(median, samples)) for tool, samples in durations.items()}


def main() -> int:
    rows, exceeds_limit = [], False
    for name in list_generated_datasets():
        medians_by_tool = measure_tool_calls(name)
        non_search_medians = {
            tool: medians
            for tool, medians in medians_by_tool.items()
            if not tool.startswith(SEARCH_TOOL_PREFIXES)
        }
        worst_tool = max(
            non_search_medians, key=lambda tool: non_search_medians[tool][1] / non_search_medians[tool][0]
        )
        ratio = non_search_medians[worst_tool][1] / non_search_medians[worst_tool][0]
        exceeds_limit |= ratio > MAX_SLOWDOWN
        overall_medians = [
            f"{median(medians[size_index] for medians in medians_by_tool.values()):.0f}"
            for size_index in (0, 1)
        ]
        rows.append([name, len(medians_by_tool), *overall_medians, f"{worst_tool}, {ratio:.2f}×"])
    print_table(rows, ["Dataset", "Tools", "Median µs", f"At {SCALE_FACTOR}×", "Largest slowdown"])
    return exceeds_limit


if __name__ == "__main__":
    sys.exit(main())
