"""Reading environment variables, secrets and the .env file."""

import io
import os
from pathlib import Path

from taugrid.util.redaction import register_secrets
from taugrid_domains.kit.inputs import BadInput, describe_confusable, read_text

_ENV_FILE = Path(".env")
# Ignored in .env: the tool server would inherit these variables and load code from an untrusted directory.
_CODE_LOADING_PREFIXES = ("PYTHON", "LD_", "DYLD_")


def load_env_file() -> None:
    """Set each variable that ./.env defines and the environment does not.

    Raises:
        BadInput: A line is malformed. The message never quotes a value.
    """
    if not os.path.exists(_ENV_FILE) or _ENV_FILE.is_dir():  # noqa: PTH110 (Path.exists may raise)
        return

    from dotenv import dotenv_values, parser

    text = read_text(_ENV_FILE)
    # dotenv would skip a malformed line, and the setting would silently keep its default.
    for binding in parser.parse_stream(io.StringIO(text)):
        source_text = binding.original.string  # Includes the preceding blank lines.
        line_number = binding.original.line + source_text.removesuffix(source_text.lstrip()).count("\n")
        if binding.error:
            raise BadInput(f"{_ENV_FILE}, line {line_number}: write it as NAME=VALUE, and close any quote.")
        if confusable := describe_confusable((binding.key or "")[:1]) or describe_confusable(
            (binding.value or "")[:1]
        ):
            raise BadInput(f"{_ENV_FILE}, line {line_number}: it has {confusable}.")
    for name, value in dotenv_values(stream=io.StringIO(text)).items():
        if value is not None and not name.startswith(_CODE_LOADING_PREFIXES):
            os.environ.setdefault(name, value)


def read_secret(name: str) -> str | None:
    """Return the variable `name`, else the content of the file at `{name}_FILE`, else None.

    Raises:
        BadInput: The file is unreadable or empty.
    """
    if value := os.environ.get(name, "").strip():
        return value
    if not (secret_path := os.environ.get(f"{name}_FILE")):
        return None
    try:
        value = read_text(Path(secret_path)).strip()
    except BadInput as error:
        raise BadInput(f"{name}_FILE: {error}") from None
    if not value:
        raise BadInput(f"{name}_FILE names {secret_path}, which is empty. Put the secret in it.")
    register_secrets({name: value})
    return value


def get_token_variable(domain: str) -> str:
    """Return the name of the environment variable that holds the tool server token for `domain`."""
    return f"TAUGRID_SERVER_TOKEN_{domain.upper().replace('-', '_')}"


def read_server_token(domain: str) -> str:
    """Return the control token of the tool server for `domain`.

    Raises:
        BadInput: The token's environment variable is not set.
    """
    if not (token := read_secret(get_token_variable(domain))):
        raise BadInput(f"the {domain} tool server needs its token. Set {get_token_variable(domain)} to it.")
    return token
