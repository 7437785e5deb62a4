"""List the datasets, or download an official one."""

import argparse
from pathlib import Path

from tabulate import tabulate

from taugrid.cli.arguments import add_json_flag
from taugrid.cli.output import print_result
from taugrid.data import catalog
from taugrid.util.errors import EXIT_SUCCESS
from taugrid.util.terminal import print_status
from taugrid_domains.kit.dataset import Dataset, Manifest
from taugrid_domains.kit.inputs import BadInput, Json, expand_path, suggest_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(required=True, metavar="{list,pull}")
    list_parser = subparsers.add_parser(
        "list", help="list the datasets and their directories", allow_abbrev=False
    )
    list_parser.set_defaults(action=_list_datasets)
    pull_parser = subparsers.add_parser(
        "pull", help="download and convert an official dataset", allow_abbrev=False
    )
    pull_parser.set_defaults(action=_pull_dataset)
    pull_parser.add_argument("name", metavar="NAME", help=", ".join(catalog.OFFICIAL))
    pull_parser.add_argument(
        "--from",
        dest="checkout",
        type=expand_path,
        metavar="CHECKOUT",
        help="read a local checkout of the dataset's repository instead of downloading",
    )
    pull_parser.add_argument(
        "-o",
        "--output",
        type=expand_path,
        metavar="DIRECTORY",
        help="the output directory (default: in the cache)",
    )
    for subparser in (list_parser, pull_parser):
        add_json_flag(subparser)


def execute(arguments: argparse.Namespace) -> int:
    arguments.action(arguments)
    return EXIT_SUCCESS


def _get_modified_files(manifest: Manifest) -> list[str]:
    return list(getattr(manifest, "modified", None) or [])


def _pull_dataset(arguments: argparse.Namespace) -> None:
    from taugrid.data.upstream.pull import pull_dataset

    name = catalog.get_canonical_name(arguments.name)
    if name in catalog.list_generated_datasets():
        raise BadInput(f"{name} is generated on demand, so there is nothing to pull. Use --dataset {name}.")
    if name not in catalog.OFFICIAL:
        raise BadInput(f'there is no official dataset "{name}". {suggest_name(name, catalog.OFFICIAL)}')
    dataset = pull_dataset(name, arguments.output or catalog.get_cache_directory() / name, arguments.checkout)
    if modified_files := _get_modified_files(dataset.manifest):
        print_status(
            f"warning: {name} is modified, so its scores may not be comparable with published ones. "
            f"These files differ from the pinned commit: {', '.join(modified_files)}"
        )
    summary = {
        "name": name,
        "folder": dataset.origin,
        "tasks": len(dataset.tasks),
        "fingerprint": dataset.fingerprint,
        "modified": modified_files,
    }
    print_result(arguments, summary, f"{name}: {len(dataset.tasks)} tasks in {dataset.origin}")


def _describe_dataset(name: str, directory: Path | None) -> Json:
    if directory is None:
        status = "not pulled" if name in catalog.OFFICIAL else "generated"
        return {"name": name, "status": status, "folder": None, "modified": []}
    try:
        modified_files = _get_modified_files(Dataset.from_directory(directory).manifest)
        status = "modified" if modified_files else "ready"
    except BadInput as error:
        print_status(f"warning: {error}")
        modified_files, status = [], "unreadable"
    return {"name": name, "status": status, "folder": str(directory.resolve()), "modified": modified_files}


def _list_datasets(arguments: argparse.Namespace) -> None:
    directories = catalog.list_stored_datasets()
    names = dict.fromkeys([*catalog.OFFICIAL, *catalog.list_generated_datasets(), *sorted(directories)])
    rows = [_describe_dataset(name, directories.get(name)) for name in names]
    cells = [[row["name"], row["status"], row["folder"]] for row in rows]
    table = tabulate(cells, ["name", "status", "directory"], disable_numparse=True)
    print_result(arguments, {"datasets": rows, "cache": str(catalog.get_cache_directory())}, table)
