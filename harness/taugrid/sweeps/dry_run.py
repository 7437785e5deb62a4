"""Validates a sweep's models, and summarizes its runs for `--dry-run`."""

from collections import defaultdict
from collections.abc import Sequence

from taugrid.runner.resources import connect_model
from taugrid.sweeps.budget import check_prices
from taugrid.sweeps.plan import Sweep, SweepRun, prefix_errors
from taugrid.util.formatting import format_table
from taugrid.util.http import HttpClient
from taugrid.util.terminal import escape_control_characters
from taugrid_domains.kit.inputs import Json


def check_models(sweep: Sweep, *, addresses_known: bool) -> None:
    """Validate the arguments and prices of every model, without sending a request.

    Args:
        sweep: The planned sweep.
        addresses_known: Whether a model with a `vllm` section must already have an `api_base`. Pass False
            if a backend will start the model and assign its URL.

    Raises:
        BadInput: A model's arguments are invalid, or a cost budget lacks a model's prices.
    """
    with prefix_errors(sweep.path):
        check_prices(sweep)
        for run in sweep.runs:
            for role, model in run.plan.models.items():
                is_served = role in run.models and sweep.file.models[run.models[role]].vllm
                placeholder = {"api_base": "http://vllm"} if is_served and not addresses_known else {}
                with prefix_errors(f"run {run.name}"):
                    connect_model(run.plan, model.name, model.arguments | placeholder, HttpClient())


def build_dry_run(sweep: Sweep, runs: Sequence[SweepRun]) -> Json:
    """Return the output of `--dry-run --json` for `runs`, which are all or some of the sweep's runs."""
    return {
        "name": sweep.name,
        "folder": str(sweep.directory),
        "episodes": sum(run.episode_count for run in runs),
        "runs": [
            {
                "name": run.name,
                "cell": run.cell,
                "tasks": len(run.plan.tasks),
                "trials": run.plan.settings.num_trials,
                "episodes": run.episode_count,
                "models": {role: model.name for role, model in run.plan.models.items()},
            }
            for run in runs
        ],
        "stages": [{"name": stage.name, "models": stage.models} for stage in sweep.stages],
    }


def format_dry_run(dry_run: Json) -> str:
    """Render the result of `build_dry_run` for the terminal."""
    rows = [
        [run["name"], *(f"{run[key]:,}" for key in ("tasks", "trials", "episodes"))]
        for run in dry_run["runs"]
    ]
    models_by_role: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for run in dry_run["runs"]:
        for role, model in run["models"].items():
            models_by_role[role][model] = None
    run_count = f"{len(rows):,} run{'s' * (len(rows) != 1)}"
    lines = [
        format_table(rows, ["run", "tasks", "trials", "episodes"]),
        "",
        *(f"The {role} uses {', '.join(models)}" for role, models in models_by_role.items()),
        f"{run_count} and {dry_run['episodes']:,} episodes, to be saved in {dry_run['folder']}",
    ]
    return escape_control_characters("\n".join(lines))
