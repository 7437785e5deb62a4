"""A `vllm serve` process on loopback."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import httpx

from real_vllm.installation import build_environment, create_model_directory, require_installation
from support.servers import find_free_port, wait_until

START_TIMEOUT = 1200


class VllmServer:
    def __init__(self, launch, family, directory):
        require_installation()
        self.launch, self.family, self.directory = launch, family, directory
        self.model_name = launch.command[2]
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log_path = directory / "vllm.log"
        # vLLM takes a hub id for a path if the working directory has it, so the command needs no change.
        create_model_directory(directory / self.model_name, family)
        with self._log_path.open("w") as log:
            self._process = subprocess.Popen(
                [*launch.command, "--host", "127.0.0.1", "--port", str(self.port)],
                cwd=directory,
                env=launch.environment | build_environment(),
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def read_log(self):
        return self._log_path.read_text()

    def get_exit_status(self):
        return self._process.poll()

    def is_listening(self):
        assert self.get_exit_status() is None, self.read_log()
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/version", timeout=60).is_success

    def get_health_statuses(self):
        """The statuses of the launch's health checks, on this server's port in place of the default one."""
        urls = (httpx.URL(url).copy_with(port=self.port) for url in self.launch.health_urls)
        return {httpx.get(url, timeout=60).status_code for url in urls}

    def stop(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # The engine is a child process.
        self._process.wait()


@contextmanager
def run_vllm(launch, family, directory):
    server = VllmServer(launch, family, directory)
    try:
        wait_until(server.is_listening, START_TIMEOUT)
        yield server
    finally:
        server.stop()
