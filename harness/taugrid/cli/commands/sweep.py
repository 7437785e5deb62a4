"""Run a matrix of evaluations, and write a summary table and a report. Repeating the command resumes it."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from taugrid.cli.arguments import add_json_flag
from taugrid.cli.output import print_json, print_result
from taugrid.util.errors import EXIT_INCOMPLETE, EXIT_SUCCESS, Outage, ServerUnreachableError
from taugrid.util.terminal import print_status
from taugrid_domains.kit.inputs import BadInput, Json

if TYPE_CHECKING:
    from taugrid.sweeps.plan import Sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("file", type=Path, metavar="FILE", help="the sweep, as YAML or JSON")
    add_argument(
        "--backend",
        choices=["local", "docker", "k8s"],
        default="local",
        help="local uses running model servers; docker and k8s start vLLM (default: %(default)s)",
    )
    add_argument("--dry-run", action="store_true", help="validate, and print the runs or k8s manifests")
    add_argument("--save-to", type=Path, metavar="DIRECTORY", help="(default: runs/NAME)")
    add_argument("--shard", metavar="I/N", help="run shard I of N; `taugrid merge` combines the shards")
    add_argument(
        "--stage", metavar="MODEL", help="execute only the runs of one agent model that has a vllm section"
    )
    add_argument("--shared-store", action="store_true", help="record into the database at TAUGRID_DATABASE")
    add_argument("--cancel", action="store_true", help="k8s: remove the sweep's jobs and models")
    add_json_flag(parser)


def _check_flags(arguments: argparse.Namespace) -> None:
    if arguments.backend == "k8s":
        if arguments.shard or arguments.stage or arguments.shared_store:
            raise BadInput(
                "--backend k8s shards the sweep itself. Remove --shard, --stage and --shared-store."
            )
    elif arguments.cancel:
        raise BadInput("--cancel requires --backend k8s. Stop other sweeps with Ctrl-C.")
    if arguments.cancel and arguments.dry_run:
        raise BadInput("--cancel and --dry-run cannot be combined. Remove one of them.")
    if arguments.backend == "docker" and arguments.shared_store:
        raise BadInput("--backend docker stores its runs in a directory. Remove --shared-store.")


def _read_records(arguments: argparse.Namespace, sweep: "Sweep", run_names: Sequence[str]) -> dict[str, Json]:
    """Read the stored records of `run_names` from the store that the flags select."""
    from taugrid.sweeps.plan import read_directory_records
    from taugrid.sweeps.stores import get_shared_database_url, read_shared_records

    if arguments.backend == "k8s" and not arguments.dry_run:
        from taugrid.sweeps.k8s.store import read_cluster_records

        return read_cluster_records(sweep, run_names)
    if arguments.shared_store and not arguments.dry_run:
        return read_shared_records(sweep, run_names, get_shared_database_url())
    return read_directory_records(sweep, run_names)


def _print_dry_run(sweep: "Sweep", arguments: argparse.Namespace) -> None:
    from taugrid.sweeps.dry_run import build_dry_run, format_dry_run

    dry_run = build_dry_run(sweep, sweep.get_stage(arguments.stage).runs if arguments.stage else sweep.runs)
    if arguments.backend != "k8s":
        print_result(arguments, dry_run, format_dry_run)
        return

    import yaml

    from taugrid.sweeps import k8s

    manifests = k8s.render_manifests(sweep)
    if arguments.json:
        print_json({**dry_run, "manifests": manifests})
    else:
        print_status(format_dry_run(dry_run))
        print(yaml.safe_dump_all(manifests, sort_keys=False, allow_unicode=True), end="")


def _execute_locally(sweep: "Sweep", arguments: argparse.Namespace) -> tuple[int, bool]:
    """Execute the sweep with the local or Docker backend.

    Returns:
        The number of episodes that still have no score, and whether the budget is exhausted.
    """
    from taugrid.cli.progress import ProgressBar, run_in_terminal
    from taugrid.sweeps.limits import check_open_files
    from taugrid.sweeps.local import SweepExecutor
    from taugrid.sweeps.stores import (
        check_unchanged,
        get_shared_database_url,
        open_directory_stores,
        open_shared_stores,
    )

    stages = [sweep.get_stage(arguments.stage)] if arguments.stage else sweep.stages
    runs = [run for stage in stages for run in stage.runs]
    check_open_files(sweep, runs)
    stores_context = (
        open_shared_stores(sweep, get_shared_database_url())
        if arguments.shared_store
        else open_directory_stores(sweep)
    )
    with stores_context as stores, ProgressBar() as progress_bar:
        for run in runs if arguments.shared_store else ():  # Other shards may be about to start the run.
            check_unchanged(run, stores[run], even_if_empty=True)
        executor = SweepExecutor(sweep, runs, stores, progress_bar)
        if arguments.backend == "docker":
            from taugrid.sweeps.docker import run_with_docker

            coroutine = run_with_docker(executor, stages)
        else:
            coroutine = executor.execute_runs(runs)
        try:
            run_in_terminal(coroutine, runs[0].plan.settings.log_level)
        except ServerUnreachableError as error:
            # In a cluster the URL is generated, so the server is restarting and a retry should succeed.
            raise (Outage(str(error)) if arguments.shared_store else error) from None
    if (remaining_count := executor.count_remaining(runs)) and (budget_usage := executor.budget.exhausted):
        print_status(f"The budget is spent ({budget_usage}). Raise it to continue.")
        # In a cluster, report success: restarting the job would not help.
        return 0 if arguments.shared_store else remaining_count, True
    return remaining_count, False


def _execute_sweep(sweep: "Sweep", arguments: argparse.Namespace) -> int:
    remaining_count, is_budget_exhausted = None, False
    if arguments.backend == "k8s":
        from taugrid.sweeps import k8s

        k8s.run_sweep(sweep)
    else:
        remaining_count, is_budget_exhausted = _execute_locally(sweep, arguments)
    if arguments.shared_store or sweep.shard.count > 1:
        directory = None if arguments.shared_store else str(sweep.directory)
        text = f"The shard is complete, in {directory}. `taugrid merge` combines it with the others."
        print_result(
            arguments,
            {"folder": directory, "left": remaining_count},
            text if directory and not remaining_count else "",
        )
    else:
        from taugrid.report.sweep import format_sweep_outputs, write_sweep_outputs

        summary = write_sweep_outputs(sweep.directory)
        print_result(arguments, summary, format_sweep_outputs)
        remaining_count = (
            summary["planned"] - summary["scored"] if remaining_count is None else remaining_count
        )
    if remaining_count:
        hint = "Raise the budget, and run" if is_budget_exhausted else "Run"
        print_status(f"{remaining_count:,} episodes have no score. {hint} the same command to resume.")
    return EXIT_INCOMPLETE if remaining_count else EXIT_SUCCESS


def execute(arguments: argparse.Namespace) -> int:
    _check_flags(arguments)

    from taugrid.runner.settings import Shard
    from taugrid.sweeps.dry_run import check_models
    from taugrid.sweeps.plan import Sweep
    from taugrid.sweeps.stores import check_directories

    sweep = Sweep(
        arguments.file,
        Shard.from_string(arguments.shard),
        arguments.save_to,
        partial(_read_records, arguments),
    )
    if arguments.cancel:
        from taugrid.sweeps import k8s

        k8s.cancel_sweep(sweep)
        print_result(arguments, {"cancelled": sweep.name}, "")
        return EXIT_SUCCESS
    check_models(sweep, addresses_known=arguments.backend == "local" and not arguments.dry_run)
    if arguments.backend == "docker":
        from taugrid.sweeps.docker import get_served_models

        get_served_models(sweep)  # Validates the vllm sections.
    if not arguments.shared_store:
        check_directories(sweep)
    if arguments.dry_run:
        _print_dry_run(sweep, arguments)
        return EXIT_SUCCESS
    try:
        return _execute_sweep(sweep, arguments)
    except KeyboardInterrupt:
        print_status("Stopped. The finished episodes are kept. Run the same command to resume.")
        return EXIT_INCOMPLETE
