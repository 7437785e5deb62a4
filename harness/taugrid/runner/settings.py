"""Every setting of a run, declared once for the command line, a config file and Python."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from taugrid.models.arguments import DEFAULT_REQUEST_TIMEOUT, ModelArguments
from taugrid_domains.kit.inputs import BadInput, Json, suggest_name, wrap_validation_errors

_MAX_SHARDS = 100_000


def _parse_provider_limits(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return {
        provider.strip(): limit for provider, _, limit in (entry.partition("=") for entry in value.split(","))
    }


def _reject_float_id(value: Any) -> Any:
    if isinstance(value, float):
        raise ValueError("as a number, 1.10 is 1.1. Put the id in quotes")
    return value


TaskId = Annotated[str, BeforeValidator(_reject_float_id)]
Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]
LogLevel = Annotated[
    Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"],
    BeforeValidator(lambda value: str(value).upper()),
]


def _define_setting(default: Any, metavar: str | None, help: str, **limits: Any) -> Any:
    return Field(default, description=help, title=metavar, **limits)


class RunSettings(BaseModel):
    """The flags of `taugrid run`. A field whose default is None takes it from the dataset's edition."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    dataset: Text = _define_setting(..., "NAME_OR_DIRECTORY", "such as fresh-retail, retail or tau1-airline")
    task_split_name: str | None = _define_setting(None, "NAME", "the split to run (default: base, or test)")
    task_set_name: str | None = _define_setting(
        None, "NAME", "τ²'s way to name a split: telecom_full or telecom_small"
    )
    task_ids: list[TaskId] | None = _define_setting(None, "ID", "run only these tasks", min_length=1)
    num_tasks: int | None = _define_setting(None, "N", "run only the first N tasks", ge=1)
    tasks: list[Json] | Text | None = _define_setting(None, "FILE", "custom tasks, in τ¹'s or τ²'s format")
    policy: Text | None = _define_setting(None, "FILE", "a custom policy")
    policy_text: str | None = _define_setting(None, "TEXT", "a custom policy as text, in place of a file")
    num_trials: int = _define_setting(1, "N", "attempts at each task", ge=1, le=100_000)
    seed: int | None = _define_setting(
        None, "N", "seeds models and faults (default: 300; τ¹: 10)", ge=0, lt=2**63
    )

    agent: str = _define_setting(
        "tool-calling",
        "NAME",
        "tool-calling, act, react, few-shot, ground-truth, solo, a baseline such as oracle, "
        "external (your MCP client) or module:Class; retry+, context+ or enhanced+ before it wraps it",
    )
    agent_command: str | None = _define_setting(
        None,
        "COMMAND",
        "an MCP agent to start for each episode, as in 'my-agent --mcp {mcp_url}'",
        repr=False,
    )
    idle_timeout: float | None = _define_setting(
        None,
        "SECONDS",
        "an MCP agent that takes no turn for this long scores 0 (default: 600)",
        gt=0,
        le=10**7,
    )
    mcp_listen: str | None = _define_setting(
        None, "HOST:PORT", "where MCP agents are served (default: 127.0.0.1, on a free port)"
    )
    mcp_host: str | None = _define_setting(
        None, "NAME", "the host name by which MCP agents reach this machine (default: that host)"
    )
    agent_llm: str | None = _define_setting(
        None, "MODEL", "a litellm model name, for an agent that uses a model"
    )
    agent_llm_args: ModelArguments | None = _define_setting(
        None,
        "JSON",
        'its arguments, such as api_base; sampling ones replace the default {"temperature": 0}',
    )
    few_shot_displays_path: Text | None = _define_setting(
        None, "FILE", "few-shot's examples (default: the dataset's)"
    )
    context_budget: int | None = _define_setting(
        None, "TOKENS", "the history that context and enhanced keep (default: 8000)", ge=100, le=10**9
    )
    user: str | None = _define_setting(
        None,
        "NAME",
        "llm, react, verify, reflection, human or scripted (default: llm; with a baseline, scripted)",
    )
    persona: str | None = _define_setting(
        None,
        "NAME,...",
        "how the user talks: terse, rambling, upset, inexpert, typos, other-language, mixed-languages or all",
    )
    user_llm: str | None = _define_setting(None, "MODEL", "the user's model (default: gpt-5.2)")
    user_llm_args: ModelArguments | None = _define_setting(None, "JSON", "as --agent-llm-args")
    judge_llm: str | None = _define_setting(
        None, "MODEL", "checks natural-language assertions (default: the user's)"
    )
    judge_llm_args: ModelArguments | None = _define_setting(
        None, "JSON", "as --agent-llm-args (default: the user's, for the same model)"
    )

    max_steps: int | None = _define_setting(
        None, "N", "steps in an episode (default: 200; τ¹: 30 agent turns)", ge=1
    )
    max_errors: int | None = _define_setting(
        None, "N", "tool errors in an episode (default: 10; τ¹: no limit)", ge=1
    )
    max_faults: int = _define_setting(200, "N", "calls that faults may fail in an episode", ge=1)
    timeout: float | None = _define_setting(None, "SECONDS", "an episode that takes longer scores 0", gt=0)
    enforce_communication_protocol: bool = _define_setting(
        False, None, "text beside a tool call ends the episode"
    )

    faults: Json | Text | None = _define_setting(
        None, "PRESET_OR_FILE", "slow, flaky, lossy, downtime, chaos or a file"
    )
    fault_intensity: float = _define_setting(1.0, "X", "multiplies the profile's rates", ge=0, le=1000)
    time_scale: float = _define_setting(1.0, "X", "multiplies every injected wait", ge=0, le=1000)

    transport: Literal["http", "mcp"] = _define_setting("http", None, "how tools are called")
    server: str | None = _define_setting(
        None, "URL", "a tool server, with its token in TAUGRID_TOKEN (default: start one)"
    )
    max_concurrency: int | None = _define_setting(
        None, "N", "concurrent episodes (default: 8; with no model, 64)", ge=1
    )
    workers: int = _define_setting(
        0, "N", "multiplies --max-concurrency; all episodes run in one process", ge=0
    )
    provider_limit: (
        Annotated[dict[str, Annotated[int, Field(ge=1)]], BeforeValidator(_parse_provider_limits)] | None
    ) = _define_setting(None, "NAME=N,...", "limits concurrent episodes if a model is from that provider")
    max_retries: int = _define_setting(6, "N", "retries of each failed request", ge=0)
    retry_delay: float = _define_setting(0.5, "SECONDS", "the delay before the first retry; it doubles", ge=0)
    request_timeout: float = _define_setting(
        DEFAULT_REQUEST_TIMEOUT, "SECONDS", "the timeout of a model request", gt=0
    )
    probe: bool = _define_setting(True, None, "send each model one request before the run")
    allow_model_change: bool = _define_setting(
        False, None, "continue when a server reports another model than the recorded one, as a router does"
    )

    save_to: Text | None = _define_setting(
        None, "DIRECTORY", "the run's directory (default: one under runs/)"
    )
    shard: str | None = _define_setting(None, "I/N", "run shard I of N; `taugrid merge` merges the shards")
    auto_resume: Literal[True] = _define_setting(True, None, "a run always resumes without asking")
    log_level: LogLevel = _define_setting("WARNING", "LEVEL", "INFO shows each retry")
    verbose_logs: bool = _define_setting(
        False, None, "keep model requests and replies in the run's requests/ directory"
    )
    llm_log_mode: Literal["latest", "all"] = _define_setting(
        "latest", None, "keep each role's last request, or all"
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_booleans(cls, values: Any) -> Any:
        """pydantic would read "seed: no" as 0."""
        for name, field in cls.model_fields.items():
            if isinstance(values.get(name), bool) and not isinstance(field.default, bool):
                raise ValueError(
                    f"{name} cannot be the boolean {str(values[name]).lower()}. Set a value or remove the key"
                )
        return values

    @model_validator(mode="after")
    def _check_log_mode(self) -> "RunSettings":
        if "llm_log_mode" in self.model_fields_set and not self.verbose_logs:
            raise ValueError(
                "--llm-log-mode has no effect without --verbose-logs. Add that flag, or omit this one"
            )
        return self

    @model_validator(mode="after")
    def _check_single_policy(self) -> "RunSettings":
        if self.policy is not None and self.policy_text is not None:
            raise ValueError("--policy and --policy-text both set the policy. Omit one of them")
        return self


def _accepts_text(annotation: Any) -> bool:
    return annotation is str or any(map(_accepts_text, get_args(annotation)))


TEXT_SETTINGS = {name for name, field in RunSettings.model_fields.items() if _accepts_text(field.annotation)}


def normalize_setting_names(values: Json, source: str) -> Json:
    """Return `values` under the field names. A hyphen may stand for `_`, and `domain` for `dataset`."""
    normalized: Json = {}
    for key, value in values.items():
        name = "dataset" if key == "domain" else str(key).replace("-", "_")
        if name not in RunSettings.model_fields:
            raise BadInput(
                f'{source}: there is no setting "{name}". {suggest_name(name, RunSettings.model_fields)}'
            )
        if normalized.setdefault(name, value) is not value and normalized[name] != value:
            raise BadInput(f'{source}: {name} is set twice, the second time as "{key}". Keep one.')
    return normalized


def parse_settings(values: Json) -> RunSettings:
    """Validate `values`. Raises `BadInput`, naming the invalid setting."""
    normalized = normalize_setting_names(values, "settings")
    if "dataset" not in normalized:
        raise BadInput("name a dataset, as in --dataset fresh-retail. `taugrid data list` shows them.")
    with wrap_validation_errors("settings"):
        return RunSettings.model_validate(normalized)


@dataclass(frozen=True)
class Shard:
    """Every `count`th episode of a run or sweep, starting at `index`."""

    index: int = 0
    count: int = 1

    @classmethod
    def from_string(cls, text: str | None) -> "Shard":
        """Parse I/N. N/N is 0/N, so that job arrays may count from 0 or from 1."""
        if text is None:
            return cls()
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
        if not match or not 0 < (count := int(match[2])) <= _MAX_SHARDS or int(match[1]) > count:
            raise BadInput(
                f'"{text}" is not a shard. Write I/N, as in --shard 0/4, '
                f"with I from 0 to N - 1 (or from 1 to N) and N at most {_MAX_SHARDS:,}."
            )
        return cls(int(match[1]) % count, count)

    def shift_index(self, offset: int) -> "Shard":
        return Shard((self.index + offset) % self.count, self.count)

    def contains_episode(self, episode_number: int) -> bool:
        return episode_number % self.count == self.index

    def count_episodes(self, total_count: int) -> int:
        return len(range(self.index, total_count, self.count))

    @property
    def suffix(self) -> str:
        """The suffix that gives each shard its own default directory."""
        return f"-shard-{self.index}-of-{self.count}" if self.count > 1 else ""
