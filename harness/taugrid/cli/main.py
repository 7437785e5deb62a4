"""The `taugrid` command. Only the chosen command's module is imported, which keeps start-up short."""

import argparse
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import NoReturn

_COMMAND_SUMMARIES = {
    "demo": "run a complete evaluation with no model, network or Docker",
    "run": "evaluate an agent, or resume a run",
    "sweep": "run a matrix of evaluations locally, with Docker or on Kubernetes",
    "merge": "merge the shards of a run or a sweep",
    "play": "act as the customer or the agent in the terminal",
    "serve": "start a tool server",
    "service": "start the harness service, which executes submitted runs",
    "remote": "submit, list, follow, cancel or resume runs on a harness service",
    "metrics": "summarise a run or a results file",
    "compare": "test whether one run is better than another",
    "diagnose": "classify failed episodes, and summarise tool usage",
    "review": "review the conversations with a model",
    "report": "write one or more runs as one HTML page",
    "view": "browse runs, live, in a web browser",
    "show": "print an episode",
    "rescore": "score stored conversations again",
    "export": "write a run in τ²'s or τ¹'s format, as CSV or as training data",
    "data": "list or download datasets",
    "generate": "generate a database and tasks from a seed",
    "audit": "find the tasks of a dataset whose scores are unreliable",
    "new-domain": "create a project for a custom domain",
}
_EXIT_INTERRUPTED = 130
_LOCALE_HINT = "Use a UTF-8 name and a UTF-8 locale, as with LC_ALL=C.UTF-8."


class _CommandParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        from taugrid.util.redaction import find_command_secrets, redact_secrets

        # The message may quote the arguments. Long opaque values are kept: they may be the mistake.
        super().error(redact_secrets(message, {"options": find_command_secrets(message.split())["options"]}))


def _print_error(message: object) -> None:
    from taugrid.util.redaction import redact_secrets
    from taugrid.util.terminal import print_status

    print_status(f"error: {redact_secrets(str(message))}")


def _import_command(command: str) -> ModuleType:
    """Import the module of `command`. The services register theirs as entry points."""
    for entry_point in metadata.entry_points(group="taugrid.commands", name=command):
        return importlib.import_module(entry_point.module)
    return importlib.import_module(f"taugrid.cli.commands.{command.replace('-', '_')}")


def _parse_command_name(argv: Sequence[str]) -> str:
    parser = argparse.ArgumentParser(
        prog="taugrid",
        description="Evaluate tool-using agents on τ-bench-style tasks, over the network.",
        epilog="commands:\n"
        + "\n".join(f"  {name:<12}{summary}" for name, summary in _COMMAND_SUMMARIES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"taugrid {metadata.version('taugrid')}")
    parser.add_argument(
        "command", metavar="COMMAND", choices=_COMMAND_SUMMARIES, help="see `taugrid COMMAND --help`"
    )
    return str(parser.parse_args(argv[:1] or ["--help"]).command)


def _prepare_streams() -> None:
    # A socket would reuse a closed standard descriptor, and libuv aborts when it closes descriptors 0 to 2.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout = sys.stdout or io.StringIO()
    sys.stderr = sys.stderr or io.StringIO()
    if (stdout := sys.__stdout__) and stdout is sys.stdout and isinstance(stdout.buffer, io.RawIOBase):
        # With PYTHONUNBUFFERED, a signal truncates a large write to a pipe. A buffered writer completes it.
        sys.stdout = open(stdout.fileno(), "w", buffering=1, closefd=False)  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")


def _flush_or_discard_output() -> None:
    """Flush standard output. Discard unwritable output, which would raise again at interpreter exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _execute_command(name: str, argv: Sequence[str]) -> int:
    from taugrid.util.env import load_env_file
    from taugrid_domains.kit.inputs import expand_path

    "".join(argv).encode()  # Fail before any work if the locale could not decode an argument.
    load_env_file()
    command = _import_command(name)
    parser = _CommandParser(prog=f"taugrid {name}", description=command.__doc__, allow_abbrev=False)
    parser.register("type", Path, expand_path)
    command.add_arguments(parser)
    exit_status: int = command.execute(parser.parse_args(argv))
    sys.stdout.flush()
    return exit_status


def _execute_and_report_errors(name: str, argv: Sequence[str]) -> int:
    from taugrid.util.errors import EXIT_BAD_INPUT, EXIT_INCOMPLETE, RERUN_HINT, Outage, get_os_error_hint
    from taugrid.util.log_redaction import redact_process_output
    from taugrid_domains.kit.inputs import BadInput

    redact_process_output()
    try:
        return _execute_command(name, argv)
    except BadInput as error:
        _print_error(error)
        return EXIT_BAD_INPUT
    except UnicodeEncodeError as error:
        character = ascii(error.object[error.start])
        _print_error(f"a name or value has {character}, which this locale cannot encode. {_LOCALE_HINT}")
        return EXIT_BAD_INPUT
    except Outage as error:
        _print_error(error)
    except BrokenPipeError:  # The reader closed the pipe, as `head` does.
        pass
    except OSError as error:
        problem = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
        _print_error(f"{problem}. {get_os_error_hint(error) or f'Fix this error. {RERUN_HINT}'}")
    _flush_or_discard_output()
    return EXIT_INCOMPLETE


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: the process's arguments), and return the exit status."""
    argv = sys.argv[1:] if argv is None else argv
    _prepare_streams()
    name = _parse_command_name(argv)
    # Imports and episodes allocate many objects but few cycles, so the default threshold wastes CPU time.
    gc.set_threshold(100_000, 20, 20)
    # SIGTERM raises KeyboardInterrupt, so that temporary files and directories are removed.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _execute_and_report_errors(name, argv[1:])
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return _EXIT_INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
