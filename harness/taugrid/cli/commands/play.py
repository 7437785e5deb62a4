"""Run one episode in which you are the customer or the agent, and print its score."""

import argparse
from tempfile import TemporaryDirectory

from taugrid.cli.arguments import format_flag
from taugrid.runner.settings import RunSettings, parse_settings
from taugrid.schema.episode import GRADED_ENDINGS, Episode
from taugrid.util.errors import EXIT_INCOMPLETE, EXIT_SUCCESS
from taugrid.util.terminal import escape_control_characters, print_status
from taugrid_domains.kit.inputs import BadInput, Json, expand_path

_DEFAULT_DATASET = "fresh-retail"
_RUN_SETTING_NAMES = (
    *("task_split_name", "tasks", "policy", "seed", "max_steps", "faults", "time_scale", "server"),
    *("agent", "agent_llm", "agent_llm_args", "few_shot_displays_path", "context_budget"),
    *("user", "user_llm", "user_llm_args", "judge_llm", "judge_llm_args"),
)
_CHECK_LABELS = {True: "met", False: "NOT MET", None: "not judged"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--as", dest="side", choices=("user", "agent"), default="user", help="(default: user)"
    )
    parser.add_argument(
        *("--dataset", "--domain", "-d"),
        default=_DEFAULT_DATASET,
        metavar="NAME_OR_DIRECTORY",
        help=f"(default: {_DEFAULT_DATASET})",
    )
    parser.add_argument("--task-id", "--task-ids", metavar="ID", help="(default: the split's first task)")
    parser.add_argument("--save-to", metavar="DIRECTORY", help="save the episode as a run")
    for name in _RUN_SETTING_NAMES:
        field = RunSettings.model_fields[name]
        parser.add_argument(format_flag(name), metavar=field.title, help=field.description)


def _build_settings(arguments: argparse.Namespace, temporary_directory: str) -> RunSettings:
    flags: Json = {
        name: value
        for name, value in vars(arguments).items()
        if name in RunSettings.model_fields and value is not None
    }
    side = arguments.side
    if flags.setdefault(side, "human") != "human":
        raise BadInput(f"--as {side} makes you the {side}. Remove --{side}, or change --as.")
    task_selection = {"num_tasks": 1} if arguments.task_id is None else {"task_ids": [arguments.task_id]}
    return parse_settings({"save_to": temporary_directory, **task_selection, **flags})


def _format_score(episode: Episode) -> str:
    lines = [f"Task {episode.task_id}: reward {episode.reward:g}, verified {episode.verified:g}"]
    lines.append(
        f"Ending: {episode.ending}" + ("" if episode.ending in GRADED_ENDINGS else ", which scores 0")
    )
    lines += [
        f"  {_CHECK_LABELS[check.met]:<11}{check.component}: {check.subject}"
        for check in episode.checks
        if check.scoring
    ]
    lines += [
        f"  {difference.table} {difference.id} {difference.field}: "
        f"expected {difference.expected!r}, found {difference.actual!r}"
        for difference in episode.differences
    ]
    return "\n".join(lines)


def execute(arguments: argparse.Namespace) -> int:
    from taugrid.cli.progress import run_in_terminal
    from taugrid.formats.load import open_source
    from taugrid.participants.human import UserQuitError, print_message
    from taugrid.runner.execution import execute_run
    from taugrid.runner.plan import build_run_plan
    from taugrid.store.run_store import FILE_NAME

    if arguments.save_to and (expand_path(arguments.save_to) / FILE_NAME).exists():
        raise BadInput(f"{arguments.save_to} already contains a run. Set --save-to to another directory.")
    with TemporaryDirectory(prefix="taugrid-play-") as temporary_directory:
        plan = build_run_plan(_build_settings(arguments, temporary_directory))
        try:
            outcome = run_in_terminal(execute_run(plan))
        except (KeyboardInterrupt, UserQuitError):
            print_status("\nYou quit before the episode ended, so there is no score.")
            return EXIT_INCOMPLETE
        episode = open_source(outcome.directory).episodes[0]
    last_message = episode.transcript[-1] if episode.transcript else None
    if last_message and last_message.side != arguments.side and episode.ending in ("user_stop", "agent_stop"):
        print_message(last_message)
    if not episode.scored:
        print_status(f"\nThe episode has no score: {episode.problem}")
        return EXIT_INCOMPLETE
    print_status("")
    print(escape_control_characters(_format_score(episode)))
    return EXIT_SUCCESS
