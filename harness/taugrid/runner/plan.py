"""The plan of a run: its settings, resolved and validated before any episode starts."""

import logging
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from taugrid.data.catalog import find_dataset
from taugrid.faults.profile import FaultProfile, get_tool_kinds, load_profile
from taugrid.models.model import Model
from taugrid.participants.base import ParticipantContext, ParticipantSpec, View
from taugrid.participants.users.personas import Persona, draw_persona
from taugrid.runner.conversation import EpisodeLimits
from taugrid.runner.model_config import ModelConfig, choose_recorded_models
from taugrid.runner.participant_config import ParticipantConfig
from taugrid.runner.settings import RunSettings, Shard
from taugrid.runner.task_selection import select_tasks
from taugrid.schema.editions import RULES, EditionRules
from taugrid.schema.episode import Role
from taugrid.util.retry import RetryPolicy
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput, Json, read_text
from taugrid_domains.kit.tasks import Task
from taugrid_domains.kit.toolkit import Side

_DEFAULT_CONCURRENCY = 8
_DEFAULT_CONCURRENCY_WITHOUT_MODELS = 64
_MAX_TRIAL_SEED = 1_000_000

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, kw_only=True)
class RunPlan:
    """Create one with `build_run_plan`, and derive another with `dataclasses.replace`."""

    settings: RunSettings
    participants: ParticipantConfig
    dataset: Dataset
    tasks: Mapping[str, Task]
    task_json: Mapping[str, Json]
    """The tasks as they are stored and sent to the tool server."""
    policy: str
    examples: Sequence[str]
    """The conversations that a few-shot agent samples from."""
    models: Mapping[Role, ModelConfig]
    limits: EpisodeLimits
    seed: int
    shard: Shard
    retry: RetryPolicy
    faults: FaultProfile = field(default_factory=FaultProfile)
    adapters: Mapping[Role, Json] = field(default_factory=dict)
    """The base model and LoRA path of each role whose model is an adapter in a sweep file."""
    vllm_options: Mapping[Role, Json] = field(default_factory=dict)
    """The options that affect replies, for each role whose model a sweep backend serves."""

    @property
    def agent(self) -> ParticipantSpec:
        return self.participants.agent

    @property
    def user(self) -> ParticipantSpec | None:
        """None if the agent works solo."""
        return self.participants.user

    @property
    def participant_specs(self) -> dict[Side, ParticipantSpec]:
        return {"agent": self.agent, "user": self.user} if self.user else {"agent": self.agent}

    @property
    def rules(self) -> EditionRules:
        return RULES[self.dataset.edition]

    @cached_property
    def trial_seeds(self) -> list[int]:
        """Drawn as τ² draws them, so that a trial's requests carry the same seed."""
        rng = random.Random(self.seed)
        return [rng.randint(0, _MAX_TRIAL_SEED) for _ in range(self.settings.num_trials)]

    @property
    def concurrency(self) -> int:
        if self.participants.interactive:
            return 1
        settings = self.settings
        uses_models = self.models or self.agent.external
        default = _DEFAULT_CONCURRENCY if uses_models else _DEFAULT_CONCURRENCY_WITHOUT_MODELS
        providers = {model.provider for model in self.models.values()} if settings.provider_limit else set()
        limits = [limit for name, limit in (settings.provider_limit or {}).items() if name in providers]
        return min([(settings.max_concurrency or default) * max(settings.workers, 1), *limits])

    def replace_faults(self, profile: FaultProfile, source: str) -> Self:
        """Return a plan with `profile`, scaled by the settings. `source` names the profile in errors."""
        profile.validate_tools(get_tool_kinds(self.dataset, solo=self.agent.solo), source, self.dataset.name)
        if not profile.rules:
            return self
        return replace(
            self, faults=profile.apply_scale(self.settings.fault_intensity, self.settings.time_scale)
        )

    def get_model_seed(self, trial: int) -> int | None:
        return self.trial_seeds[trial] if self.rules.seeds_models else None

    def get_persona(self, task: Task, trial: int) -> Persona | None:
        names = self.participants.personas
        return draw_persona(names, self.seed, task.id, trial) if names else None

    def create_view(self, side: Side, task: Task) -> View:
        tools = self.dataset.get_schemas(side, task, solo=self.agent.solo)
        return View(side, self.policy if side == "agent" else "", tools, self.dataset.kinds, self.rules)

    def create_participant_context(
        self, task: Task, trial: int, model: Model | None = None
    ) -> ParticipantContext:
        return ParticipantContext(
            self.dataset,
            task,
            self.trial_seeds[trial],
            model,
            self.faults.time_scale,
            self.examples,
            self.participants.context_budget,
            trial=trial,
        )


def _select_supported_tasks(
    settings: RunSettings, dataset: Dataset, participants: ParticipantConfig
) -> dict[str, Task]:
    agent, rules = participants.agent, RULES[dataset.edition]
    selected_tasks = select_tasks(settings, dataset)
    tasks = {task.id: task for task in selected_tasks if agent.supports_task(task, rules)}
    reason = f"the agent {participants.agent_name} supports only tasks that have {agent.task_requirements}"
    if not tasks:
        raise BadInput(f"{reason}, and no selected task does. Select other tasks or another agent.")
    if len(tasks) < len(selected_tasks):
        log.warning("Running %d of %d tasks: %s.", len(tasks), len(selected_tasks), reason)
    return tasks


def _load_policy(settings: RunSettings, dataset: Dataset, *, solo: bool) -> str:
    if settings.policy_text is not None:
        if not settings.policy_text.strip():
            raise BadInput("--policy-text is empty. Pass the policy, or omit the flag.")
        return settings.policy_text
    if settings.policy is None:
        return dataset.get_policy(solo=solo, workflow=settings.dataset.endswith("-workflow"))
    if not (policy := read_text(Path(settings.policy))).strip():
        raise BadInput(f"{settings.policy} is empty. Write the policy in it, or omit --policy.")
    return policy


def build_run_plan(
    settings: RunSettings,
    load_dataset: Callable[[str], Dataset] = find_dataset,
    *,
    recorded_models: Json | None = None,
) -> RunPlan:
    """Resolve and validate `settings`.

    This may download an official dataset, and ask a server in the environment for its model's name.

    Args:
        settings: The settings of the run.
        load_dataset: Returns the dataset for a name or a directory.
        recorded_models: A stored run's values for the model settings that are unset.

    Raises:
        BadInput: A setting, the dataset or a task is invalid.
    """
    shard = Shard.from_string(settings.shard)
    participants = ParticipantConfig(settings)
    dataset = load_dataset(settings.dataset)
    rules = RULES[dataset.edition]
    tasks = _select_supported_tasks(settings, dataset, participants)
    plan = RunPlan(
        settings=settings,
        participants=participants,
        dataset=dataset,
        tasks=tasks,
        task_json={task_id: task.model_dump(exclude_unset=True) for task_id, task in tasks.items()},
        examples=participants.load_examples(dataset),
        policy=_load_policy(settings, dataset, solo=participants.agent.solo),
        models=choose_recorded_models(settings, participants, rules, tasks.values(), recorded_models or {}),
        limits=EpisodeLimits(
            settings.max_steps or rules.max_steps,
            settings.max_errors or rules.max_errors,
            settings.max_faults,
            settings.timeout,
            text_beside_calls_allowed=not settings.enforce_communication_protocol,
        ),
        seed=rules.seed if settings.seed is None else settings.seed,
        shard=shard,
        retry=RetryPolicy(settings.max_retries, settings.retry_delay),
    )
    if settings.faults is not None:
        source = settings.faults if isinstance(settings.faults, str) else "faults"
        return plan.replace_faults(load_profile(settings.faults), source)
    if settings.server is None and (settings.fault_intensity != 1 or settings.time_scale != 1):
        raise BadInput("--fault-intensity and --time-scale scale a fault profile. Name one with --faults.")
    return plan
