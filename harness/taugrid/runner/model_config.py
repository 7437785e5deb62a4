"""The model and the arguments of each role, from the settings or from a stored run."""

import logging
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from taugrid.models.arguments import (
    CONNECTION_ARGUMENTS,
    RequestOptions,
    add_default_temperature,
    is_connection_argument,
    is_sampling_argument,
)
from taugrid.models.discovery import API_BASE_VARIABLES, resolve_model
from taugrid.runner.participant_config import ParticipantConfig
from taugrid.runner.settings import RunSettings
from taugrid.schema.editions import EditionRules
from taugrid.schema.episode import Role
from taugrid.schema.results import RunInfo
from taugrid.util.redaction import remove_secrets
from taugrid_domains.kit.inputs import BadInput, Json
from taugrid_domains.kit.tasks import Task

DEFAULT_USER_LLM = "gpt-5.2"

# The usual names without a prefix, resolved without the seconds that importing litellm takes.
_PROVIDER_PATTERNS = {"openai": re.compile(r"gpt-|o\d"), "anthropic": re.compile("claude-")}

log = logging.getLogger(__name__)

ROLES: tuple[Role, ...] = ("agent", "user", "judge")


@dataclass(frozen=True)
class ModelConfig:
    name: str
    arguments: Json

    @property
    def provider(self) -> str:
        if "/" in self.name:
            return self.name.partition("/")[0]
        for provider, pattern in _PROVIDER_PATTERNS.items():
            if pattern.match(self.name):
                return provider
        from taugrid.models.litellm import get_provider_name

        return get_provider_name(self.name)

    @property
    def connection(self) -> Json:
        return {name: value for name, value in self.arguments.items() if is_connection_argument(name)}

    def get_recorded_arguments(self, *, operational: bool) -> Json:
        """Return the operational arguments, or else all others, without credentials."""
        names = {*CONNECTION_ARGUMENTS, *RequestOptions.model_fields}
        selected = {name: value for name, value in self.arguments.items() if (name in names) == operational}
        return dict(remove_secrets(selected))


def _resolve_model_config(
    role: Role,
    name: str | None,
    arguments: Json | None,
    default_name: str | None = None,
    temperature: float | None = 0.0,
) -> ModelConfig:
    name, arguments = resolve_model(role, name, add_default_temperature(arguments, temperature))
    if not (name := name or default_name):
        raise BadInput(
            f"the {role} needs a model. Name one with --{role}-llm, such as --{role}-llm gpt-5.2. "
            "A baseline such as --agent oracle needs none."
        )
    return ModelConfig(name, arguments)


def _needs_judge(task: Task) -> bool:
    return bool(task.criteria.nl_assertions) and "NL_ASSERTION" in task.criteria.reward_basis


def choose_models(
    settings: RunSettings, participants: ParticipantConfig, rules: EditionRules, tasks: Iterable[Task]
) -> dict[Role, ModelConfig]:
    models: dict[Role, ModelConfig] = {}
    if participants.agent.uses_model:
        models["agent"] = _resolve_model_config("agent", settings.agent_llm, settings.agent_llm_args)
    user_has_model = bool(participants.user and participants.user.uses_model)
    # No server is asked for its model unless that model would be used.
    user_name = settings.user_llm or (None if user_has_model else DEFAULT_USER_LLM)
    user = _resolve_model_config(
        "user", user_name, settings.user_llm_args, DEFAULT_USER_LLM, rules.user_temperature
    )
    if user_has_model:
        models["user"] = user
    if any(map(_needs_judge, tasks)):
        if settings.judge_llm and settings.judge_llm != user.name:
            models["judge"] = _resolve_model_config(
                "judge", settings.judge_llm, settings.judge_llm_args, user.name
            )
        elif "user" in models or settings.user_llm or settings.judge_llm:
            inherited_arguments = user.arguments if settings.judge_llm_args is None else user.connection
            arguments = {"temperature": 0.0, **inherited_arguments, **(settings.judge_llm_args or {})}
            models["judge"] = ModelConfig(user.name, arguments)
    if settings.user_llm and all(
        model.name != user.name for role, model in models.items() if role != "agent"
    ):
        log.warning("--user-llm is not used: the user has no model, and no task needs a judge.")
    return models


def get_sampling(arguments: Json | None) -> Json:
    """Return the model arguments that scores depend on."""
    return ModelConfig("", arguments or {}).get_recorded_arguments(operational=False)


def list_unset_settings(settings: RunSettings, roles: Collection[Role] = ROLES) -> list[str]:
    """Return the model settings that would take a default.

    A role's server in the environment sets its model. Connection arguments leave its sampling unset.
    """
    names = []
    for role in roles:
        if not (getattr(settings, f"{role}_llm") or os.environ.get(API_BASE_VARIABLES[role], "").strip()):
            names.append(f"{role}_llm")
        if not any(map(is_sampling_argument, getattr(settings, f"{role}_llm_args") or {})):
            names.append(f"{role}_llm_args")
    return names


def uses_model_defaults(settings: RunSettings) -> bool:
    participants = ParticipantConfig(settings)
    has_model: dict[Role, object] = {
        "agent": participants.agent.uses_model,
        "user": (participants.user and participants.user.uses_model) or settings.user_llm,
        "judge": settings.judge_llm,
    }
    return bool(list_unset_settings(settings, [role for role in ROLES if has_model[role]]))


def get_recorded_models(info: RunInfo) -> Json:
    """Return the `*_llm` and `*_llm_args` settings of a stored run."""
    recorded: Json = {}
    for role in ROLES:
        if name := info.settings.get(f"{role}_llm"):
            recorded[f"{role}_llm"] = name
            recorded[f"{role}_llm_args"] = get_sampling(info.settings.get(f"{role}_llm_args"))
    return recorded


def get_recorded_defaults(info: RunInfo) -> Json:
    """Return the part of `get_recorded_models` that the run's command did not choose."""
    recorded = get_recorded_models(info)
    if info.unset_settings is not None:
        return {name: value for name, value in recorded.items() if name in info.unset_settings}
    # A format-1 run may lack `unset_settings`. No default names a provider or samples other than greedily.
    return {
        name: value
        for name, value in recorded.items()
        if ("/" not in value if isinstance(value, str) else value in ({}, {"temperature": 0}))
    }


def choose_recorded_models(
    settings: RunSettings,
    participants: ParticipantConfig,
    rules: EditionRules,
    tasks: Iterable[Task],
    recorded: Json,
) -> dict[Role, ModelConfig]:
    """Call `choose_models`, with the values in `recorded` in place of defaults."""
    inherited = {name: recorded[name] for name in list_unset_settings(settings) if name in recorded}
    names = {name: value for name, value in inherited.items() if name.endswith("_llm")}
    if not (participants.user and participants.user.uses_model):
        names.pop("user_llm", None)
    if names.get("judge_llm") == recorded.get("user_llm"):  # The judge follows the user's model.
        names.pop("judge_llm", None)
    models = choose_models(settings.model_copy(update=names), participants, rules, tasks)
    for role, model in models.items():
        sampling = inherited.get(f"{role}_llm_args")
        if sampling is not None and sampling != (defaults := get_sampling(model.arguments)):
            connection = {name: value for name, value in model.arguments.items() if name not in defaults}
            models[role] = replace(model, arguments=connection | sampling)
    return models
