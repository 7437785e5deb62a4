"""compose.yaml, resolved with settings from .env.example."""

import json
import os
import re
import shutil
import subprocess

from support.postgres import skip_missing_dependency
from support.reference import REPOSITORY

EXAMPLE = (REPOSITORY / ".env.example").read_text()


def parse_settings(text):
    return re.findall(r"^#([A-Z_]+)=(.*)", text, re.MULTILINE)


SETTINGS = parse_settings(EXAMPLE)


def command_succeeds(*command):
    return shutil.which(command[0]) and subprocess.run(command, capture_output=True).returncode == 0


def require_compose_plugin():
    if not command_succeeds("docker", "compose", "version"):
        skip_missing_dependency("Docker's compose plugin")


def resolve_services(**settings):
    require_compose_plugin()
    command = ["docker", "compose", "--env-file", os.devnull, "config", "--format", "json"]
    environment = {name: value for name, value in os.environ.items() if name not in dict(SETTINGS)}
    return json.loads(subprocess.check_output(command, cwd=REPOSITORY, env=environment | settings))[
        "services"
    ]
