"""Run the `taugrid` command in a subprocess."""

import json
import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "taugrid"]


def run_cli(*arguments, status=0, cwd=None, env=None, input=None):
    """Run `taugrid`, and assert that it exits with `status` and prints no traceback."""
    process = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | (env or {}),
        input=input or "",
        timeout=600,
        check=False,
    )
    assert "Traceback" not in process.stderr, process.stderr
    assert process.returncode == status, process.stderr
    return process


def run_cli_json(*arguments, **options):
    return json.loads(run_cli(*arguments, "--json", **options).stdout)
