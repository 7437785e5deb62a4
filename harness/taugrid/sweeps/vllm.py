"""Builds the `vllm serve` command line and weight mounts of a sweep's model, for Docker and Kubernetes."""

from pathlib import Path

from taugrid.sweeps.config import DEFAULT_VLLM_IMAGE, SERVED_PREFIX, VllmConfig
from taugrid.sweeps.plan import Sweep
from taugrid_domains.kit.inputs import BadInput, expand_path

PORT = 8000
CACHE_PATH = "/root/.cache/huggingface"
ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1"}

_WEIGHTS_PATH = "/weights"
_RESERVED_FLAGS = ("--port", "--host", "--served-model-name", "--api-key")
_PARALLELISM_FLAGS = (
    "--tensor-parallel-size",
    "-tp",
    "--pipeline-parallel-size",
    "-pp",
    "--data-parallel-size",
    "-dp",
)


def has_flag(config: VllmConfig, *flags: str) -> bool:
    """Return whether `config.args` contains any of `flags`, in any spelling that vLLM accepts."""
    return any(argument.partition("=")[0].replace("_", "-") in flags for argument in config.args)


def list_mount_paths(sweep: Sweep) -> list[str]:
    """Return the container paths at which local weights may be mounted.

    Adding an adapter to the sweep file renumbers the mounts, so these paths do not identify a model.
    """
    entries = sweep.file.models.values()
    if not any(entry.vllm for entry in entries):
        return []
    return [f"{_WEIGHTS_PATH}/{index}" for index in range(len(entries))]


class ServedModel:
    """A model that has a `vllm` section, together with its adapters.

    Attributes:
        name: The model's key under `models`.
        config: The model's `vllm` section.
        weight_directories: The local weight directories, by their mount path in the container.

    Raises:
        BadInput: A local weight directory does not exist, or `vllm.args` has a flag that taugrid sets.
    """

    def __init__(self, sweep: Sweep, name: str) -> None:
        entry = sweep.file.models[name]
        assert entry.vllm and entry.model, "every model of a stage has a vllm section"
        self.name = name
        self.config = entry.vllm
        self.image = entry.vllm.image or DEFAULT_VLLM_IMAGE
        self.weight_directories: dict[str, Path] = {}
        self._served_name = entry.model.removeprefix(SERVED_PREFIX)
        self._base_directory = sweep.path.parent
        self._weights = self._register_weights(self._served_name)
        self._adapter_weights = {
            adapter_name: self._register_weights(adapter.lora)
            for adapter_name, adapter in sweep.file.models.items()
            if adapter.base == name and adapter.lora
        }
        if has_flag(self.config, *_RESERVED_FLAGS):
            raise BadInput(
                f"models.{name}.vllm.args: taugrid sets the server's address, model name and API key. "
                f"Remove any of {', '.join(_RESERVED_FLAGS)}."
            )

    @property
    def arguments(self) -> list[str]:
        """The arguments that follow `vllm serve`."""
        config = self.config
        arguments = [self._weights, "--served-model-name", self._served_name]
        if len(config.gpus) > 1 and not has_flag(config, *_PARALLELISM_FLAGS):
            arguments += ["--tensor-parallel-size", str(len(config.gpus))]
        if self._adapter_weights:
            arguments += ["--enable-lora", "--lora-modules", *map("=".join, self._adapter_weights.items())]
            # vLLM's default of 1 would serialize requests to different adapters.
            if not has_flag(config, "--max-loras"):
                arguments += ["--max-loras", str(len(self._adapter_weights))]
        return [*arguments, *config.args]

    def _register_weights(self, hub_id_or_path: str) -> str:
        """Return a hub id unchanged. Add a local directory to the mounts, and return its mount path."""
        directory = self._base_directory / expand_path(hub_id_or_path)
        if not directory.is_dir():
            if hub_id_or_path.startswith((".", "~")):
                raise BadInput(
                    f"models.{self.name}: the directory {directory} does not exist. Check the path."
                )
            return hub_id_or_path
        mount_path = f"{_WEIGHTS_PATH}/{len(self.weight_directories)}"
        self.weight_directories[mount_path] = directory.resolve()
        return mount_path
