"""The demo: baselines on fresh-retail, without and with injected faults."""

from pathlib import Path

from taugrid.analysis.metrics import metrics
from taugrid.analysis.types import RunMetrics
from taugrid.cli.text.metrics import format_summary
from taugrid.diagnosis import open_evidence
from taugrid.formats.load import open_source
from taugrid.report import write_report
from taugrid.runner.execution import execute_run
from taugrid.runner.plan import build_run_plan
from taugrid.runner.settings import parse_settings
from taugrid.schema.results import Results
from taugrid.tool_client.client import ToolServerClient
from taugrid.tool_client.local_server import start_local_server
from taugrid.util.formatting import format_percentage, format_table
from taugrid.util.http import HttpClient
from taugrid.util.retry import RetryPolicy
from taugrid.util.terminal import print_status

_DATASET = "fresh-retail"
_TASK_COUNT = 60
_FAULT_PRESET = "chaos"
_TIME_SCALE = 0.005
_SCORE_BASELINES = {
    "oracle": "makes the reference calls",
    "noop": "does nothing",
    "transfer": "transfers to a human immediately",
}
_RETRY_BASELINES = {
    "oracle": "never retries",
    "oracle-blind": "retries every failed call",
    "oracle-careful": "checks state before repeating a write",
}
_NEXT_STEPS = f"""\
To evaluate a real model, such as one that vLLM serves:

  export HOSTED_VLLM_API_BASE=http://localhost:8000/v1
  taugrid run --dataset {_DATASET} --agent-llm hosted_vllm/Qwen/Qwen3-8B --user-llm hosted_vllm/Qwen/Qwen3-8B

Any litellm model name works. --faults flaky injects tool faults, and --dataset retail runs τ²'s tasks."""


def _get_faulty_run_name(agent: str) -> str:
    return f"{agent}-{_FAULT_PRESET}"


async def run_demo(directory: Path) -> tuple[dict[str, RunMetrics], dict[str, RunMetrics]]:
    """Run the baselines under `directory`. Return their metrics by agent: without faults, and with faults."""
    async with start_local_server([_DATASET], mcp=False) as local_server, HttpClient() as http:
        await local_server.wait_until_ready()
        server = ToolServerClient(local_server.address, local_server.token, http, RetryPolicy())

        async def run_baseline(name: str, **settings: object) -> Results:
            print_status(f"Running {name} through the tool server at {local_server.address}")
            plan = build_run_plan(
                parse_settings(
                    {"dataset": _DATASET, "num_tasks": _TASK_COUNT, "save_to": directory / name, **settings}
                )
            )
            return open_source((await execute_run(plan, server=server)).directory, transcripts=False)

        faults = {"faults": _FAULT_PRESET, "time_scale": _TIME_SCALE}
        clean = {
            agent: await run_baseline(agent, agent=agent) for agent in _SCORE_BASELINES | _RETRY_BASELINES
        }
        faulty = {
            agent: await run_baseline(_get_faulty_run_name(agent), agent=agent, **faults)
            for agent in _RETRY_BASELINES
        }
    return (
        {agent: metrics(results) for agent, results in clean.items()},
        {agent: metrics(results, clean[agent]) for agent, results in faulty.items()},
    )


def write_demo_report(directory: Path, path: Path) -> None:
    """Write the report of the runs in `directory`. Runs with faults are first, because they have failures."""
    names = [*map(_get_faulty_run_name, _RETRY_BASELINES), *(_RETRY_BASELINES | _SCORE_BASELINES)]
    write_report([open_evidence(directory / name) for name in names], path)


def _build_resilience_row(agent: str, run_metrics: RunMetrics) -> list[object]:
    fault_cost, resilience = run_metrics["against_clean"], run_metrics["resilience"]
    assert fault_cost and resilience  # Every demo run with faults has a fault-free counterpart.
    return [
        f"{agent}: {_RETRY_BASELINES[agent]}",
        format_percentage(fault_cost["clean_pass_rate"]),
        format_percentage(fault_cost["pass_rate"]),
        format_percentage(resilience["recovery_rate"]),
        resilience["blind_retries"],
        resilience["doubled_writes"],
        f"{fault_cost['extra_calls']:+.1f}",
    ]


def format_demo_summary(clean: dict[str, RunMetrics], faulty: dict[str, RunMetrics]) -> str:
    """Format the two results of `run_demo` for the terminal."""
    baseline_rows = [
        [
            f"{agent}: {behaviour}",
            format_percentage(clean[agent]["pass_hat_k"].get("1")),
            format_percentage(clean[agent]["verified_pass_hat_k"].get("1")),
        ]
        for agent, behaviour in _SCORE_BASELINES.items()
    ]
    resilience_rows = [_build_resilience_row(agent, run_metrics) for agent, run_metrics in faulty.items()]
    sections = [
        "\n" + format_summary(clean["oracle"]),
        "The baselines give the upper and lower bounds of the score:",
        format_table(baseline_rows, ["baseline", "official", "verified"]),
        f"The same tasks with the {_FAULT_PRESET} preset's faults injected:",
        format_table(
            resilience_rows,
            ["baseline", "clean", "faulty", "recovered", "blind\nretries", "doubled\nwrites", "extra\ncalls"],
        ),
        _NEXT_STEPS,
    ]
    return "\n\n".join(sections)
