"""Validation of submitted run settings. It uses an allowlist, so a new setting is rejected by default."""

import orjson
from pydantic import BaseModel, Field, create_model

from taugrid.data.catalog import OFFICIAL, get_canonical_name, list_generated_datasets, list_stored_datasets
from taugrid.faults.profile import parse_profile
from taugrid.participants.base import ParticipantSpec
from taugrid.participants.registry import AGENTS, USERS, WRAPPERS
from taugrid.runner.settings import RunSettings, normalize_setting_names
from taugrid.schema.results import AGENT_NAMES, USER_NAMES
from taugrid_domains.kit.inputs import BadInput, Json, suggest_name, wrap_validation_errors
from taugrid_domains.kit.toolkit import exceeds_json_limits
from taugrid_services.harness_service.model_restrictions import validate_model_settings

CONTENT_SETTINGS = ("tasks", "policy_text")
"""The settings that can be large. They are stored separately and left out of run listings."""
MAX_SETTINGS_BYTES = 1 << 20
"""The limit on all other settings together, as JSON."""
ALLOWED_SETTINGS = (
    *("dataset", "task_split_name", "task_set_name", "task_ids", "num_tasks", "num_trials", "seed"),
    *("tasks", "policy_text"),
    *("agent", "agent_llm", "agent_llm_args", "context_budget"),
    *("user", "persona", "user_llm", "user_llm_args", "judge_llm", "judge_llm_args"),
    *("max_steps", "max_errors", "max_faults", "timeout", "enforce_communication_protocol"),
    *("faults", "fault_intensity", "time_scale", "transport"),
    *("max_concurrency", "workers", "provider_limit", "max_retries", "retry_delay", "request_timeout"),
    *("probe", "allow_model_change", "auto_resume", "log_level"),
)
_REJECTED_SETTING_HINTS = {
    "policy": 'The service reads no file: send the policy itself as "policy_text".',
    "few_shot_displays_path": "The service reads no file: few-shot uses the examples in the dataset.",
    "save_to": "The service stores the run, and `taugrid remote export` copies it to a directory.",
    "server": "The service's operator sets the tool servers in TAUGRID_SERVERS.",
}


def _list_unattended(specs: dict[str, ParticipantSpec]) -> list[str]:
    """Return the names of the participants that need neither a person nor an external process."""
    return [name for name, spec in specs.items() if not (spec.interactive or spec.external)]


# Custom code is in no registry, so it is rejected before anything imports it.
_ALLOWED_AGENTS = (*_list_unattended(AGENTS), *WRAPPERS, *AGENT_NAMES)
_ALLOWED_USERS = (*_list_unattended(USERS), *USER_NAMES)

_FIELDS: Json = {
    name: (field.annotation, field)
    for name, field in RunSettings.model_fields.items()
    if name in ALLOWED_SETTINGS
}
_FIELDS["tasks"] = (list[Json] | None, Field(None, description="custom tasks, in τ¹'s or τ²'s format"))
Submission: type[BaseModel] = create_model("Submission", __config__=RunSettings.model_config, **_FIELDS)


def validate_submission(raw_settings: Json) -> Json:
    """Validate a submission. `restrict_model` checks its models later, once they are resolved.

    Returns:
        The settings with canonical names, safe to store and to plan.

    Raises:
        BadInput: If a setting is invalid or not allowed on the service.
    """
    _validate_size(raw_settings)
    settings = normalize_setting_names(raw_settings, "the submission")
    for name in settings:
        if name not in ALLOWED_SETTINGS:
            hint = _REJECTED_SETTING_HINTS.get(name, "Remove it, or use `taugrid run`.")
            raise BadInput(f"the service does not take --{name.replace('_', '-')}. {hint}")
    if isinstance(settings.get("tasks"), str):
        raise BadInput('the service reads no file. Send the list of tasks itself as "tasks".')
    with wrap_validation_errors("the submission"):
        submission = Submission.model_validate(settings).model_dump(mode="json", exclude_unset=True)
    _validate_dataset(submission["dataset"])
    for name in submission.get("agent", "tool-calling").split("+"):
        _validate_participant("agent", name, _ALLOWED_AGENTS)
    _validate_participant("user", submission.get("user") or "llm", _ALLOWED_USERS)
    if submission.get("faults") is not None:
        parse_profile(submission["faults"], "faults")  # Unlike `load_profile`, it never reads a file.
    for role in ("agent", "user", "judge"):
        model_name, arguments = submission.get(f"{role}_llm"), submission.get(f"{role}_llm_args")
        validate_model_settings(role, model_name or "", arguments or {})
    return submission


def _validate_size(settings: Json) -> None:
    for name, value in settings.items():
        if exceeds_json_limits(value) and not (name == "seed" and isinstance(value, int)):
            raise BadInput(f"{name}: the value is nested too deeply, or contains too large a number.")
    other_settings = {
        name: value for name, value in settings.items() if name.replace("-", "_") not in CONTENT_SETTINGS
    }
    if len(orjson.dumps(other_settings)) > MAX_SETTINGS_BYTES:
        raise BadInput(
            f"the settings other than {' and '.join(CONTENT_SETTINGS)} are longer than "
            f"{MAX_SETTINGS_BYTES >> 20} MiB. Shorten them."
        )


def _validate_dataset(name: str) -> None:
    known_names = dict.fromkeys([*list_generated_datasets(), *OFFICIAL, *list_stored_datasets()])
    if name not in known_names and get_canonical_name(name) not in known_names:
        raise BadInput(
            f'the service has no dataset "{name}", and reads no directory. {suggest_name(name, known_names)}'
        )


def _validate_participant(side: str, name: str, allowed_names: tuple[str, ...]) -> None:
    if name not in allowed_names:
        raise BadInput(
            f'the service has no {side} "{name}". {suggest_name(name, allowed_names)} '
            "For custom code, an external agent or a person, use `taugrid run`."
        )
