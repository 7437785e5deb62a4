"""Runs under vLLM's Python. Parses each `vllm serve` command of the JSON object in the first file, and
writes the options, or the error, to the second."""

import json
import sys
from pathlib import Path

from vllm import envs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.entrypoints.common.cli_args import validate_api_server_args
from vllm.reasoning import ReasoningParserManager
from vllm.utils.argparse_utils import FlexibleArgumentParser

OPTION_NAMES = ("host", "port")


def parse_command(parser, subcommand, command):
    try:
        options = parser.parse_args(command[1:])
        subcommand.validate(options)
        validate_api_server_args(options)
        if options.reasoning_parser:
            ReasoningParserManager.get_reasoning_parser(options.reasoning_parser)
    except (Exception, SystemExit) as error:
        return {"error": repr(error)}
    return {name: getattr(options, name) for name in OPTION_NAMES}


if __name__ == "__main__":
    input_path, output_path = map(Path, sys.argv[1:])
    parser, subcommand = FlexibleArgumentParser(), ServeSubcommand()
    subcommand.subparser_init(parser.add_subparsers(dest="subparser"))
    commands = json.loads(input_path.read_text())
    options = {name: parse_command(parser, subcommand, command) for name, command in commands.items()}
    output_path.write_text(json.dumps({"options": options, "variables": list(envs.environment_variables)}))
