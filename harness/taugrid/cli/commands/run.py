"""Evaluate an agent. Repeating the command resumes the run."""

import argparse
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from taugrid.cli.arguments import add_json_flag, format_flag
from taugrid.cli.output import print_result
from taugrid.runner.config import load_settings
from taugrid.runner.settings import RunSettings, parse_settings
from taugrid.util.errors import EXIT_INCOMPLETE, EXIT_SUCCESS
from taugrid.util.terminal import print_status
from taugrid_domains.kit.inputs import BadInput, Json

_FLAG_ALIASES = {"dataset": ["--domain", "-d"]}
# τ² flags that taugrid rejects, each with the reason.
_UNSUPPORTED_FLAGS = {
    "--user-persona": "τ² accepts it and never uses it. Use --persona instead",
    "--auto-review": "use `taugrid review` on the finished run",
    "--review-mode": "use `taugrid review` on the finished run",
    "--review-model": "use `taugrid review` on the finished run",
    "--retrieval-config": "it belongs to τ²'s banking domain, which taugrid does not have",
    "--retrieval-config-kwargs": "it belongs to τ²'s banking domain, which taugrid does not have",
    "--audio-native": "taugrid supports text conversations only",
}


class _RejectFlagAction(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, namespace: Any, values: Any, option_string: Any = None
    ) -> None:
        raise BadInput(f"remove {option_string}: {_UNSUPPORTED_FLAGS[option_string]}.")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name, field in RunSettings.model_fields.items():
        options: Json = {"metavar": field.title}
        help_text = field.description or ""
        if field.annotation is bool:
            options = {"action": argparse.BooleanOptionalAction if field.default else "store_true"}
        elif field.default is True:
            options = {"action": "store_true"}
        elif not field.is_required() and field.default is not None:
            help_text += f" (default: {field.default})"
        if get_origin(field.annotation) is Literal and "metavar" in options and not field.title:
            options["choices"] = get_args(field.annotation)
        if name == "task_ids":
            options["nargs"] = "+"
        flags = [format_flag(name), *_FLAG_ALIASES.get(name, [])]
        parser.add_argument(*flags, default=argparse.SUPPRESS, help=help_text, **options)
    parser.add_argument(
        "--config",
        type=Path,
        metavar="PATH",
        help="a YAML or JSON settings file, or a run's directory or record; flags override it",
    )
    add_json_flag(parser, "the metrics")
    parser.add_argument(
        *_UNSUPPORTED_FLAGS,
        action=_RejectFlagAction,
        nargs="?",
        default=argparse.SUPPRESS,
        help=argparse.SUPPRESS,
    )


def build_settings(arguments: argparse.Namespace) -> RunSettings:
    """Build the run's settings from the flags and `--config`. Flags take precedence."""
    flags = {name: value for name, value in vars(arguments).items() if name in RunSettings.model_fields}
    return load_settings(arguments.config, flags) if arguments.config else parse_settings(flags)


def execute(arguments: argparse.Namespace) -> int:
    settings = build_settings(arguments)

    from taugrid.analysis.metrics import metrics
    from taugrid.cli.progress import ProgressBar, run_in_terminal
    from taugrid.cli.text.metrics import format_summary
    from taugrid.formats.load import stream_source
    from taugrid.runner.execution import execute_run
    from taugrid.runner.resume import plan_run

    plan = plan_run(settings)
    progress_bar = ProgressBar()
    try:
        with progress_bar:
            outcome = run_in_terminal(execute_run(plan, progress_bar), settings.log_level)
    except KeyboardInterrupt:
        progress = (
            f"The finished episodes are in {progress_bar.directory}"
            if progress_bar.directory
            else "No episode had started"
        )
        print_status(f"Stopped. {progress}. Run the same command to resume.")
        return EXIT_INCOMPLETE
    with stream_source(outcome.directory, transcripts=False) as results:
        run_metrics = metrics(results)
    print_result(arguments, run_metrics, f"{format_summary(run_metrics)}\n\nSaved in {results.source}")
    if outcome.remaining_count:
        print_status(f"{outcome.remaining_count} episodes have no score. Run the same command to resume.")
        return EXIT_INCOMPLETE
    if run_metrics["scored"] < run_metrics["planned"]:
        print_status(f"Shard {settings.shard} is complete. `taugrid merge` combines it with the others.")
    return EXIT_SUCCESS
