"""Episodes as a pandas data frame."""

from __future__ import annotations

from dataclasses import asdict

from taugrid.analysis.breakdowns import Categories, compute_complexity, get_categories
from taugrid.analysis.usage import Price, Prices, apply_price, get_price, load_prices
from taugrid.schema.episode import USAGE_COLUMNS, CallCounts, Episode, is_success
from taugrid.schema.results import Results
from taugrid.scoring.credit import CREDIT_FUNCTIONS
from taugrid.util.extras import is_installed, require_module
from taugrid_domains.kit.inputs import Json

# `from taugrid import *` imports this module without the pandas extra.
if is_installed("pandas"):
    import pandas as pd

_RUN_COLUMNS = ("dataset", "domain", "agent", "agent_llm", "user", "user_llm", "labels")
_EPISODE_COLUMNS = ("task_id", "trial", "ending", "scored", "reward", "verified", "seconds")
_RECALL_COLUMNS = ("reads", "reads_made", "writes", "writes_made")
_CALL_FIELDS_BY_COLUMN = {"calls": "made", "call_errors": "errors", "calls_faulted": "faulted"}
_NUMERIC_COLUMNS = [
    "passed",
    "complexity",
    *CREDIT_FUNCTIONS,
    *_RECALL_COLUMNS,
    *_CALL_FIELDS_BY_COLUMN,
    *USAGE_COLUMNS,
]


def _build_row(
    run: Results, episode: Episode, prices: dict[str, Price], categories: Categories | None
) -> Json:
    task = run.tasks[episode.task_id]
    row = {
        "source": run.source,
        **{name: getattr(run.info, name) for name in _RUN_COLUMNS},
        **{name: getattr(episode, name) for name in _EPISODE_COLUMNS},
        "categories": get_categories(task, categories),
        "complexity": compute_complexity(task),
    }
    if episode.scored:
        row["passed"] = is_success(episode.reward)
        row |= {name: compute_credit(episode, task) for name, compute_credit in CREDIT_FUNCTIONS.items()}
    if episode.recall:
        row |= asdict(episode.recall)
    if episode.activity:
        call_counts = episode.activity.calls.get("agent", CallCounts())
        row |= {column: getattr(call_counts, field) for column, field in _CALL_FIELDS_BY_COLUMN.items()}
    for role, usage in episode.usage.items():
        priced_usage = apply_price(usage, get_price(getattr(run.info, f"{role}_llm"), prices))
        row |= {f"{role}_{name}": value for name, value in asdict(priced_usage).items()}
    return row


def frame(*runs: Results, prices: Prices | None = None, categories: Categories | None = None) -> pd.DataFrame:
    """Return a data frame with one row per episode. Unscored and unknown values are NaN, so means skip them.

    Args:
        runs: The runs whose episodes become rows.
        prices: Custom token prices by model name, or the path of a YAML or JSON file that holds them.
        categories: Category names by task id, which replace the categories in the tasks.

    Raises:
        BadInput: `prices` is invalid, or the `pandas` extra is not installed.
    """
    require_module("pandas", "taugrid.frame")
    custom_prices = {} if prices is None else load_prices(prices)
    rows = [_build_row(run, episode, custom_prices, categories) for run in runs for episode in run.episodes]
    table = pd.DataFrame(
        rows, columns=["source", *_RUN_COLUMNS, *_EPISODE_COLUMNS, "categories", *_NUMERIC_COLUMNS]
    )
    return table.astype(dict.fromkeys(["reward", "verified", *_NUMERIC_COLUMNS], float))
