"""Run `taugrid serve` in a subprocess."""

import json
import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from support.cli import COMMAND
from support.servers import TOKEN, RunningServer


@dataclass
class ServerProcess(RunningServer):
    process: subprocess.Popen
    generated_token: str | None

    def stop(self, signal):
        """Send `signal`, and return the exit status and the output after the start-up JSON."""
        self.process.send_signal(signal)
        return self.process.wait(60), self.process.stdout.read()


@contextmanager
def start_server_process(*arguments, cwd, env=None):
    command = [*COMMAND, "serve", "--port", "0", "--json", *map(str, arguments)]
    env = os.environ | {"TAUGRID_TOKEN": TOKEN} | (env or {})
    with subprocess.Popen(
        command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            startup_output = ""
            while not startup_output.endswith("}\n"):
                line = process.stdout.readline()
                assert line, startup_output
                startup_output += line
            url, token = (json.loads(startup_output)[name] for name in ("url", "token"))
            headers = {"Authorization": f"Bearer {token or TOKEN}"}
            with httpx.Client(base_url=url, headers=headers, timeout=60) as control:
                yield ServerProcess(url, control, process, token)
        finally:
            process.kill()
