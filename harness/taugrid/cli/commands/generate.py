"""Generate a dataset directory from a seed. The same options produce identical files."""

import argparse
import os
import shlex
from collections import Counter
from pathlib import Path

from taugrid.cli.arguments import add_json_flag
from taugrid.cli.output import print_result
from taugrid.data import writer
from taugrid.util.errors import EXIT_SUCCESS
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.generation import DIFFICULTIES, MAX_TASKS, generate
from taugrid_domains.kit.inputs import BadInput, Json, expand_path, parse_document

_OUTPUT_HINT = "Set -o to a new or empty directory."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("domain", metavar="DOMAIN", help="retail, airline, telecom, or a custom domain")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    parser.add_argument(
        "--num-tasks", type=int, default=100, metavar="N", help=f"up to {MAX_TASKS:,} (default: 100)"
    )
    parser.add_argument("--difficulty", choices=DIFFICULTIES, default="medium", help="(default: medium)")
    parser.add_argument("-o", "--output", required=True, metavar="DIRECTORY", help="a new or empty directory")
    add_json_flag(parser)


def _check_output_directory(directory: Path) -> None:
    """Raise `BadInput` unless `directory` is new or empty, and writable.

    Unlike `data pull`, this never replaces a dataset, because stored runs may depend on it.
    """
    try:
        if directory == Path.cwd():
            raise BadInput(f"{directory} is the current directory, which cannot be replaced. {_OUTPUT_HINT}")
        if directory.exists() and any(directory.iterdir()):
            raise BadInput(f"{directory} is not empty, and nothing in it was changed. {_OUTPUT_HINT}")
        existing_parent = next(parent for parent in directory.parents if parent.exists())
    except OSError as error:
        raise BadInput(f"cannot write {directory}: {error.strerror}. {_OUTPUT_HINT}") from None
    if not (existing_parent.is_dir() and os.access(existing_parent, os.W_OK)):
        raise BadInput(
            f"cannot write {directory}: {existing_parent} is not a writable directory. {_OUTPUT_HINT}"
        )


def _write_dataset(directory: Path, dataset: Dataset) -> None:
    version = f"generator {getattr(dataset.manifest, 'generator_version', 'of no stated version')}"
    with writer.lock_directory(directory, _OUTPUT_HINT):
        _check_output_directory(directory)  # Another process may have written to it before the lock.
        writer.write_dataset(directory, dataset.files, repository="taugrid", commit=version)
        # The lock is no longer needed: later writers reject the non-empty directory.
        writer.get_lock_path(directory).unlink()


def _build_summary(directory: Path, dataset: Dataset) -> Json:
    tasks = parse_document(dataset.files["tasks.json"], "tasks.json")
    categories = Counter(category for task in tasks for category in task.get("categories", ()))
    return {
        **dataset.manifest.model_dump(),
        "folder": str(directory),
        "tasks": len(tasks),
        "splits": {name: len(task_ids) for name, task_ids in dataset.splits.items()},
        "categories": dict(sorted(categories.items())),
        "fingerprint": dataset.fingerprint,
    }


def execute(arguments: argparse.Namespace) -> int:
    directory = Path(os.path.realpath(expand_path(arguments.output)))
    _check_output_directory(directory)
    dataset = generate(
        arguments.domain, seed=arguments.seed, num_tasks=arguments.num_tasks, difficulty=arguments.difficulty
    )
    _write_dataset(directory, dataset)
    train_count, test_count = (len(dataset.splits.get(name, ())) for name in ("train", "test"))
    text = (
        f"{dataset.name}: {len(dataset.tasks)} tasks ({train_count} train, {test_count} test) "
        f"in {directory}\n"
        f"Try it: taugrid run --dataset {shlex.quote(str(directory))} --agent oracle --user scripted"
    )
    print_result(arguments, _build_summary(directory, dataset), text)
    return EXIT_SUCCESS
