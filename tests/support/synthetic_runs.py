"""Synthetic results, for tests of analysis and export."""

from support.shop_runs import CANCEL, build_shop_task
from taugrid.formats.tau2.writer import write_tau2
from taugrid.schema.episode import Episode
from taugrid.schema.results import Results, RunInfo
from taugrid_domains.kit.tasks import Task

FIELDS_NOT_IN_CSV = (
    "settings",
    "resilience",
    "partial_credit",
    "checks",
    "by_category",
    "by_writes",
    "by_complexity",
    "complexity_weighted",
    "reference_recall",
    "tool_calls",
    "latency",
    "anomalies",
    "hints",
)
"""The metrics that need more than a CSV export holds."""
_REWARDS = {"1": 1.0, "0": 0.0, "?": None}


def build_results(trials_by_task, **info):
    """Each task is a string with a character for each trial: 1, 0, ? (unscored) or - (not run)."""
    episodes = [
        Episode(
            str(task_index),
            trial,
            "agent_outage" if symbol == "?" else "user_stop",
            None,
            *[_REWARDS[symbol]] * 2,
        )
        for task_index, symbols in enumerate(trials_by_task)
        for trial, symbol in enumerate(symbols)
        if symbol != "-"
    ]
    tasks = {
        str(task_index): Task.model_validate(build_shop_task(CANCEL, id=str(task_index)))
        for task_index in range(len(trials_by_task))
    }
    defaults = {"dataset": "shop", "domain": "retail", "user": "llm", "policy": "Be kind."}
    return Results(
        "made up", RunInfo(trials=max(map(len, trials_by_task)), **defaults | info), tasks, episodes
    )


def save_results(results, path):
    path.write_bytes(b"".join(write_tau2(results)))
    return path
