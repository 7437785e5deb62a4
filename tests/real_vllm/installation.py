"""The vLLM environment that `make vllm` installs."""

import os
from pathlib import Path

from support.postgres import skip_missing_dependency

PREFIX = Path.home() / ".cache/taugrid-tests/vllm"
REQUIREMENTS = Path(__file__).with_name("requirements.txt")
FIRST_RESERVED_TOKEN_INDEX = 100


def require_installation():
    installed = PREFIX / "installed.txt"
    if not installed.exists() or installed.read_text() != REQUIREMENTS.read_text():
        skip_missing_dependency(f"the pinned vLLM in {PREFIX}, which `make vllm` installs (Linux, 9 GB)")


def build_environment():
    """The environment variables of a process that imports vLLM: offline, and on loopback only."""
    return {
        "PATH": os.pathsep.join([str(PREFIX / "bin"), os.defpath]),
        "HOME": str(PREFIX),
        "PYTHONPATH": str(Path(__file__).with_name("plugin")),  # Its .dist-info declares the entry point.
        "HF_HUB_OFFLINE": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_WORKER_MULTIPROC_METHOD": "fork",  # With spawn, the engine imports vLLM a second time.
    }


def create_model_directory(directory, family):
    """A model with no weights, and with the trl package's copy of the chat template of `family`."""
    directory.mkdir(parents=True)
    for path in (PREFIX / "model").glob("*.json"):
        content = path.read_bytes()
        for index, token in enumerate(family.special_tokens, FIRST_RESERVED_TOKEN_INDEX):
            content = content.replace(f"<|reserved_special_token_{index}|>".encode(), token.encode())
        (directory / path.name).write_bytes(content)
    (template,) = PREFIX.glob(f"lib/python*/site-packages/trl/chat_templates/{family.template_name}.jinja")
    (directory / "chat_template.jinja").symlink_to(template)
