"""Create a custom domain: a working package with records, tools, a policy, tasks and a test."""

import argparse
import shlex
from pathlib import Path

from taugrid.cli.arguments import add_json_flag
from taugrid.cli.output import print_result
from taugrid.cli.scaffold import write_project
from taugrid.util.errors import EXIT_SUCCESS
from taugrid_domains.kit.plugins.discovery import DOMAINS_VARIABLE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("name", metavar="NAME", help="the name of the domain, such as clinic")
    add_argument(
        "-o", "--output", type=Path, metavar="DIRECTORY", help="a new or empty directory (default: ./NAME)"
    )
    add_json_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    name = arguments.name
    directory = (arguments.output or Path(name)).resolve()
    files = [str(path) for path in write_project(name, directory)]
    lines = [
        f"Wrote {directory}:",
        *(f"  {file}" for file in files),
        "\nTry it:",
        f"  export {DOMAINS_VARIABLE}={shlex.quote(str(directory))}",
        f"  taugrid audit {name}",
        f"  taugrid run --dataset {name} --agent oracle --user scripted",
    ]
    print_result(arguments, {"name": name, "folder": str(directory), "files": files}, "\n".join(lines))
    return EXIT_SUCCESS
