"""The command line of `--agent-command`, which may hold secrets and so is never stored."""

import shlex
import shutil
from pathlib import Path

from taugrid.util.redaction import find_command_secrets, redact_secrets
from taugrid_domains.kit.inputs import BadInput

_URL_PLACEHOLDER = "{mcp_url}"
_EXAMPLE = f"'my-agent --mcp {_URL_PLACEHOLDER}'"


class AgentCommand:
    def __init__(self, text: str) -> None:
        try:
            self.argv = shlex.split(text)
        except ValueError as error:
            raise BadInput(f"--agent-command cannot be read: {error}. Quote it as in a shell.") from None
        if "\0" in text or not any(_URL_PLACEHOLDER in argument for argument in self.argv[1:]):
            raise BadInput(
                f"--agent-command must name a program and pass it {_URL_PLACEHOLDER}, as in {_EXAMPLE}."
            )
        if shutil.which(self.argv[0]) is None:
            if "=" in self.argv[0]:
                raise BadInput("--agent-command is run without a shell. Put `env` before NAME=VALUE.")
            raise self.build_start_error("no such program is on PATH, or it is not executable")

    @property
    def program(self) -> str:
        return Path(self.argv[0]).name

    def build_start_error(self, reason: str) -> BadInput:
        return BadInput(
            f"cannot start {self.argv[0]}: {reason}. Give --agent-command the program's full path, "
            f"or name its interpreter, as in 'python agent.py {_URL_PLACEHOLDER}'."
        )

    def build_argv(self, url: str) -> list[str]:
        return [argument.replace(_URL_PLACEHOLDER, url) for argument in self.argv]

    def redact_output(self, output: str, url: str) -> str:
        """Return `output` without `url`, or any credential from the command or the environment."""
        return redact_secrets(
            output, {"command": find_command_secrets([*self.argv, *url.split("/")]), "secret": url}
        )
