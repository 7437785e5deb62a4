"""The schema of a sweep file, and its parser."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from taugrid.models.arguments import ModelArguments
from taugrid.runner.config import TEXTS
from taugrid.runner.settings import RunSettings, normalize_setting_names
from taugrid.util.http import parse_url
from taugrid.util.yaml import read_settings
from taugrid_domains.kit.inputs import BadInput, Json, format_validation_error, suggest_name
from taugrid_domains.kit.registry import list_domain_names

SERVED_PREFIX = "hosted_vllm/"
DEFAULT_VLLM_IMAGE = "vllm/vllm-openai:v0.36.0"

_MAX_SWEEP_NAME_LENGTH = 80
# Their values are read as strings, even if YAML would parse them as numbers.
_STRING_KEYS = {*TEXTS, "name", "model", "base", "lora", "image", "args"}
_UNSUPPORTED_SETTING_HINTS = {
    "save_to": "Pass --save-to on the command line",
    "shard": "Pass --shard on the command line",
    "server": 'Set each domain\'s tool server under "servers"',
    **dict.fromkeys(("model", "models"), "The agent's model is agent_llm, and the user's is user_llm"),
    "temperature": "Put it in a model's args, or vary agent_llm_args: [{temperature: 0}, {temperature: 0.7}]",
}
_COMMON_AXES = ("dataset", "agent", "agent_llm", "user", "user_llm", "policy", "fault_intensity", "seed")
_SECTION_EXAMPLES = {
    "matrix": "{agent: [act, react]}",
    "models": "{small: {model: hosted_vllm/Qwen/Qwen3-8B, max_concurrency: 64}}",
    "exclude": "[{agent: act}]",
    "settings": "{num_trials: 4}",
    "budget": "{tokens: 500_000_000, cost: 20}",
    "servers": "{retail: http://127.0.0.1:8701}",
}


def _ensure_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _split_gpu_ids(value: Any) -> Any:
    return [gpu_id.strip() for gpu_id in value.split(",")] if isinstance(value, str) else _ensure_list(value)


def _split_arguments(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


_AxisValues = Annotated[list[Any], BeforeValidator(_ensure_list), Field(min_length=1)]


class ConfigSection(BaseModel):
    """Base class of the mappings in a sweep file."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, raw: Any) -> Any:
        """Accept `-` for `_` in keys, reject unknown keys, and treat a null value as unset."""
        if not isinstance(raw, dict):
            return raw
        normalized = {str(key).replace("-", "_"): value for key, value in raw.items()}
        if len(normalized) < len(raw):
            raise ValueError("a key is set twice, with - and with _. Remove one")
        for key in normalized:
            if key not in cls.model_fields:
                raise ValueError(f'unknown key "{key}". {suggest_name(key, cls.model_fields)}')
        return {key: value for key, value in normalized.items() if value is not None}


class VllmConfig(ConfigSection):
    """A model's `vllm` section: how the docker and k8s backends start its server."""

    gpus: Annotated[list[str], BeforeValidator(_split_gpu_ids)] = []
    """Docker device ids. The k8s backend uses only their count."""
    args: Annotated[list[str], BeforeValidator(_split_arguments)] = []
    image: str | None = None
    start_timeout: float = Field(1800, gt=0)
    """In seconds."""


class ModelEntry(ConfigSection):
    """An entry of `models`: either a model, or a LoRA adapter on another entry."""

    model: str | None = None
    """The litellm model name."""
    base: str | None = None
    """For an adapter, the name of the entry that serves it."""
    lora: str | None = None
    """The adapter's hub id or directory."""
    api_base: str | None = None
    args: ModelArguments | None = None
    max_concurrency: int | None = Field(None, ge=1)
    vllm: VllmConfig | None = None

    @model_validator(mode="after")
    def _check_model_or_adapter(self) -> Self:
        if self.model is None and not (self.base and self.lora):
            raise ValueError('set "model" or, for an adapter, both "base" and "lora"')
        if self.model is not None and (self.base or self.lora):
            raise ValueError(
                '"model" cannot be combined with "base" or "lora". For an adapter, remove "model"'
            )
        if self.base and (self.vllm or self.api_base or self.max_concurrency):
            raise ValueError("an adapter is served by its base model. Set only base, lora and args")
        if self.vllm and not str(self.model).startswith(SERVED_PREFIX):
            raise ValueError(
                f'with a "vllm" section, "model" must start with {SERVED_PREFIX}, '
                f'as in "{SERVED_PREFIX}Qwen/Qwen3-8B"'
            )
        return self


class Budget(ConfigSection):
    """The `budget` section: limits on the sweep's total tokens and on its cost in US dollars."""

    tokens: int | None = Field(default=None, ge=1)
    cost: float | None = Field(default=None, gt=0)


class SweepFile(ConfigSection):
    """The content of a sweep file. docs/sweeps.md describes each key."""

    name: str
    models: dict[str, ModelEntry] = {}
    matrix: dict[str, _AxisValues] = Field(min_length=1)
    exclude: list[dict[str, _AxisValues]] = []
    settings: Json = {}
    budget: Budget = Budget()
    servers: dict[str, str] = {}
    k8s: Json = {}

    @model_validator(mode="after")
    def _check_adapter_bases(self) -> Self:
        bases = [name for name, entry in self.models.items() if str(entry.model).startswith(SERVED_PREFIX)]
        for name, entry in self.models.items():
            if entry.base and entry.base not in bases:
                raise ValueError(
                    f'the base of "{name}" must be an entry whose model starts with {SERVED_PREFIX}, '
                    f'got "{entry.base}". {suggest_name(entry.base, bases) if bases else "Add one."}'
                )
        return self

    @model_validator(mode="after")
    def _check_servers(self) -> Self:
        for domain, url in self.servers.items():
            if domain not in (domain_names := list_domain_names()):
                raise ValueError(f'servers: unknown domain "{domain}". {suggest_name(domain, domain_names)}')
            try:
                parse_url(url, f"servers: the URL of {domain}")
            except BadInput as error:
                raise ValueError(str(error)) from None
        return self

    def get_server_name(self, model_name: str) -> str:
        """Return the entry that serves `model_name`: its base if it is an adapter, or else itself."""
        return self.models[model_name].base or model_name


def slugify_name(text: str) -> str:
    """Replace the characters that are unsafe in a directory name with hyphens."""
    return re.sub(r"[^\w.+]+", "-", text).strip("-.")


def read_sweep_file(path: Path) -> SweepFile:
    """Read and validate a YAML or JSON sweep file.

    Returns:
        The file's content, with setting names normalized and `name` made safe as a directory name.

    Raises:
        BadInput: The file is unreadable or invalid. The settings' values are validated later, per run.
    """
    content = read_settings(path, _STRING_KEYS)
    if not isinstance(content, dict) or "matrix" not in content:
        raise BadInput(
            f'{path} needs a "matrix" of settings to vary. Example: matrix: {_SECTION_EXAMPLES["matrix"]}'
        )
    file = _validate_content(content, path)
    matrix = _normalize_settings(file.matrix, f"{path}, matrix")
    settings = _normalize_settings(file.settings, f"{path}, settings")
    if duplicates := sorted(matrix.keys() & settings.keys()):
        raise BadInput(f"{path}: {duplicates[0]} is in both the matrix and the settings. Remove one.")
    for name in _COMMON_AXES:
        if isinstance(settings.get(name), list):
            raise BadInput(f'{path}, settings: {name} takes one value. To run several, move it to "matrix".')
    return file.model_copy(
        update={
            "name": slugify_name(slugify_name(file.name)[:_MAX_SWEEP_NAME_LENGTH]) or "sweep",
            "matrix": matrix,
            "settings": settings,
            "exclude": [_normalize_settings(exclusion, f"{path}, exclude") for exclusion in file.exclude],
        }
    )


def _validate_content(content: Json, path: Path) -> SweepFile:
    for key in content:
        if str(key).replace("-", "_") in RunSettings.model_fields:
            raise BadInput(f'{path}: {key} is a run setting. Put it under "settings" or "matrix".')
    try:
        return SweepFile.model_validate(content | {"name": content.get("name") or path.stem})
    except ValidationError as error:
        first_error = error.errors()[0]
        message = re.sub(r" or instance of \w+", "", format_validation_error(error))
        # A value_error comes from a validator in this module, and already includes a hint.
        if first_error["type"] != "value_error":
            section = str(first_error["loc"][0])
            if example := _SECTION_EXAMPLES.get(section):
                message += f". Example: {section}: {example}"
        raise BadInput(f"{path}: {message}") from None


def _normalize_settings(raw_settings: Json, location: str) -> Json:
    """Normalize the setting names, and reject the settings that a sweep does not support."""
    for raw_name in raw_settings:
        if hint := _UNSUPPORTED_SETTING_HINTS.get(name := raw_name.replace("-", "_")):
            raise BadInput(f"{location}: {name} is not supported in a sweep. {hint}.")
    return normalize_setting_names(raw_settings, location)
