"""Submit and manage runs on a harness service. Set TAUGRID_TOKEN to the service's token."""

import argparse
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tabulate import tabulate

from taugrid.cli.arguments import add_dataset_flag, add_json_flag
from taugrid.cli.commands import export as export_command
from taugrid.cli.commands import run as run_command
from taugrid.cli.output import print_result
from taugrid.cli.progress import ProgressBar, print_above_bar
from taugrid.formats.load import find_source_dataset, load_named_dataset, stream_source
from taugrid.remote.client import ServiceClient
from taugrid.remote.transfer import build_submission, download_run
from taugrid.schema.service_api import ACTIVE, PORT, Run
from taugrid.util.env import read_secret
from taugrid.util.errors import EXIT_INCOMPLETE, EXIT_SUCCESS
from taugrid.util.terminal import print_status
from taugrid_domains.kit.inputs import BadInput, expand_path

_DEFAULT_SERVICE_URL = f"http://127.0.0.1:{PORT}"

_ActionHandler = Callable[[ServiceClient, argparse.Namespace], int]


def _print_run_state(run: Run, arguments: argparse.Namespace) -> int:
    text = f"Run {run.id} is {run.state}: {run.scored} of {run.planned} episodes are scored."
    print_result(arguments, run.model_dump(mode="json"), text)
    return EXIT_SUCCESS


def _wait_for_run(service: ServiceClient, run: Run) -> Run:
    """Show the progress and warnings of `run` until it ends, and return its final state."""

    def report_disconnect() -> None:
        print_above_bar("Lost the connection to the service. Reconnecting.")

    print_above_bar(f"Following run {run.id} at {service.address}")
    printed_messages: set[str] = set()
    with ProgressBar() as progress_bar:
        progress_bar.show_bar(run.planned, run.scored + run.unscored)
        for update in service.follow_run(run.id, report_disconnect):
            run = update
            status_messages = [run.message] if run.message and run.state in ACTIVE else []
            for message in (*run.warnings, *status_messages):
                if message not in printed_messages:
                    print_above_bar(message)
                    printed_messages.add(message)
            progress_bar.set_progress(run.scored + run.unscored, f"{run.unscored} unscored, {run.state}")
    return run


def _follow_and_summarize(service: ServiceClient, run: Run, arguments: argparse.Namespace) -> int:
    from taugrid.cli.text.metrics import format_summary

    try:
        run = _wait_for_run(service, run)
    except KeyboardInterrupt:
        print_status(f"The run continues on the service. To stop it: taugrid remote cancel {run.id}")
        return EXIT_INCOMPLETE
    if run.bad_input:
        raise BadInput(f"run {run.id} failed: {run.message}")
    run_metrics = service.get_metrics(run.id)
    print_result(
        arguments,
        {**run_metrics, "id": run.id, "state": run.state, "message": run.message},
        f"{format_summary(run_metrics)}\n\nRun {run.id} is {run.state}.",
    )
    if run.state == "done":
        return EXIT_SUCCESS
    reason = run.message or "The run was cancelled."
    print_status(f"{reason}\nTo run the remaining episodes: taugrid remote resume {run.id}")
    return EXIT_INCOMPLETE


def _report_started_run(service: ServiceClient, run: Run, arguments: argparse.Namespace) -> int:
    if arguments.no_follow:
        return _print_run_state(run, arguments)
    return _follow_and_summarize(service, run, arguments)


def _submit_run(service: ServiceClient, arguments: argparse.Namespace) -> int:
    submission = build_submission(run_command.build_settings(arguments))
    return _report_started_run(service, service.submit_run(submission), arguments)


def _resume_run(service: ServiceClient, arguments: argparse.Namespace) -> int:
    return _report_started_run(service, service.resume_run(arguments.run), arguments)


def _follow_run(service: ServiceClient, arguments: argparse.Namespace) -> int:
    return _follow_and_summarize(service, service.get_run(arguments.run), arguments)


def _cancel_run(service: ServiceClient, arguments: argparse.Namespace) -> int:
    return _print_run_state(service.cancel_run(arguments.run), arguments)


def _format_run_row(run: Run) -> list[str]:
    agent = " on ".join(filter(None, map(run.settings.get, ("agent", "agent_llm")))) or "tool-calling"
    submitted_at = f"{run.submitted.astimezone():%Y-%m-%d %H:%M}"
    return [run.id, run.state, f"{run.scored}/{run.planned}", run.settings["dataset"], agent, submitted_at]


def _list_runs(service: ServiceClient, arguments: argparse.Namespace) -> int:
    if runs := service.list_runs():
        headers = ["run", "state", "scored", "dataset", "agent", "submitted"]
        text = tabulate(map(_format_run_row, runs), headers, disable_numparse=True)
    else:
        text = "No runs yet. Start one with `taugrid remote submit`."
    print_result(arguments, {"runs": [run.model_dump(mode="json") for run in runs]}, text)
    return EXIT_SUCCESS


def _check_export_dataset(directory: Path, arguments: argparse.Namespace) -> None:
    """Raise the export's dataset errors early, so that they name the run's id and not `directory`."""
    with stream_source(directory, transcripts=False) as stored_results:
        results = replace(stored_results, source=arguments.run)
        if arguments.format == export_command.SFT_FORMAT:
            find_source_dataset(results, arguments.dataset)
        elif arguments.dataset:
            load_named_dataset(results, arguments.dataset)


def _export_run(service: ServiceClient, arguments: argparse.Namespace) -> int:
    export_command.check_sft_flags(arguments)
    if arguments.dataset and not arguments.format:
        raise BadInput("--dataset has no effect without --format. Add --format, or remove --dataset.")
    with TemporaryDirectory(prefix="taugrid-") as temporary_directory:
        directory = Path(temporary_directory) if arguments.format else arguments.output
        episode_count, planned_count = download_run(service, arguments.run, directory)
        cautions = []
        if episode_count < planned_count:
            cautions.append(f"The run is unfinished: it has {episode_count} of its {planned_count} episodes.")
        if not arguments.format:
            export_command.print_export_result(arguments, episode_count, cautions)
            return EXIT_SUCCESS
        _check_export_dataset(directory, arguments)
        return export_command.write_export(directory, arguments, cautions)


def _add_service_flag(parser: argparse.ArgumentParser, default: str) -> None:
    help_text = f"(default: $TAUGRID_SERVICE or {_DEFAULT_SERVICE_URL})"
    parser.add_argument("--service", metavar="URL", default=default, help=help_text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _add_service_flag(parser, os.environ.get("TAUGRID_SERVICE") or _DEFAULT_SERVICE_URL)
    subparsers = parser.add_subparsers(metavar="ACTION", required=True)

    def add_action(name: str, handler: _ActionHandler, summary: str) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.set_defaults(handler=handler)
        _add_service_flag(subparser, argparse.SUPPRESS)
        if handler is _submit_run:
            run_command.add_arguments(subparser)
        else:
            add_json_flag(subparser)
        if handler not in (_submit_run, _list_runs):
            subparser.add_argument("run", metavar="RUN", help="the run's id")
        if handler in (_submit_run, _resume_run):
            subparser.add_argument("--no-follow", action="store_true", help="print the run's id and exit")
        return subparser

    add_action("submit", _submit_run, "start a run with the settings of `taugrid run`, and follow it")
    add_action("list", _list_runs, "list the runs, newest first")
    add_action("follow", _follow_run, "show a run's progress, then its summary")
    add_action("cancel", _cancel_run, "stop a run, keeping its finished episodes")
    add_action("resume", _resume_run, "run the missing and unscored episodes, and follow the run")
    export_parser = add_action("export", _export_run, "download a run, optionally in another format")
    export_parser.add_argument(
        "-o",
        "--output",
        type=expand_path,
        required=True,
        metavar="PATH",
        help="a directory or, with --format, a file",
    )
    export_parser.add_argument("--format", choices=export_command.ALL_FORMATS)
    add_dataset_flag(export_parser, "with --format: the run's dataset, if its local name differs")
    export_command.add_sft_flags(export_parser)
    export_parser.set_defaults(rescore=False)


def execute(arguments: argparse.Namespace) -> int:
    if not (token := read_secret("TAUGRID_TOKEN")):
        raise BadInput("TAUGRID_TOKEN is not set. Set TAUGRID_TOKEN to the harness service's token.")
    handler: _ActionHandler = arguments.handler
    with closing(ServiceClient(arguments.service, token)) as service:
        return handler(service, arguments)
