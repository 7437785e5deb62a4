"""A run's metadata, tasks and episodes, whether taugrid or another harness produced them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from taugrid.schema.episode import Episode
from taugrid_domains.kit.editions import Edition
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.tasks import Task

# taugrid's names for τ²'s participants. Defined here so that reading a results file imports no participant.
AGENT_NAMES = {"llm_agent": "tool-calling", "llm_agent_gt": "ground-truth", "llm_agent_solo": "solo"}
USER_NAMES = {"user_simulator": "llm", "dummy_user": None}


@dataclass
class RunInfo:
    """A run's metadata. A field is None if the source does not record it."""

    dataset: str | None = None
    domain: str | None = None
    edition: Edition | None = None
    origin: str | None = None
    """The dataset's directory or name, from which it can be reloaded."""
    trials: int = 1
    split_size: int | None = None
    """The benchmark's task count, if an imported file records no plan and has fewer tasks."""
    agent: str | None = None
    user: str | None = None
    agent_llm: str | None = None
    user_llm: str | None = None
    judge_llm: str | None = None
    solo: bool = False
    labels: list[str] = field(default_factory=list)
    """Caveats that go beside the scores in every output."""
    policy: str | None = None
    settings: Json = field(default_factory=dict)
    """The effective settings that scores depend on, and fingerprints of the tasks, policy and data."""
    operation: Json = field(default_factory=dict)
    """The operational settings of the latest invocation: endpoints, concurrency, taugrid's version."""
    unset_settings: list[str] | None = None
    """The model settings that the command left to their defaults."""
    reported_models: Json = field(default_factory=dict)
    """For each role, the model `name` in its responses and the description in its server's model list."""
    vllm: Json = field(default_factory=dict)
    """For each role that a sweep serves with vLLM, the image and the arguments that affect replies."""
    agent_files: Json | None = None
    """The digest of each file that `--agent-command` names, or None for a file that the agent writes."""


@dataclass
class ResultStream:
    """A run whose episodes are read lazily, to save memory, and can be iterated repeatedly."""

    source: str
    info: RunInfo
    tasks: Mapping[str, Task]
    """The planned tasks."""
    episodes: Iterable[Episode]


@dataclass
class Results(ResultStream):
    """A run with all of its episodes in memory."""

    episodes: list[Episode]


def create_placeholder_task(task_id: str, reward_basis: Sequence[str] | None = None) -> Task:
    """Create a placeholder for a task whose source records only the id, and perhaps the reward basis."""
    criteria = {"evaluation_criteria": {"reward_basis": reward_basis}} if reward_basis else {}
    fields = {"id": task_id, "user_scenario": {"instructions": ""}, "unrecorded": True}
    return Task.model_validate(fields | criteria)


def is_placeholder(task: Task) -> bool:
    """Return whether `task` came from `create_placeholder_task`."""
    return "unrecorded" in (task.model_extra or {})


def _get_comparable_content(task: Task) -> object:
    """Return the fields that affect an episode or its score. Notes and ids vary between copies of a task."""
    criteria, initial_state = task.criteria, task.initial_state
    return (
        str(task.user_scenario),
        task.ticket,
        (initial_state and initial_state.model_dump(exclude_none=True)) or None,
        [(action.side, action.name, action.arguments, action.compare_args) for action in task.actions],
        [
            (assertion.side, assertion.func_name, assertion.arguments, assertion.assert_value)
            for assertion in criteria.env_assertions or []
        ],
        criteria.communicate_info or [],
        criteria.nl_assertions or [],
        set(criteria.reward_basis),
    )


def find_changed_tasks(
    first_run: ResultStream, second_run: ResultStream, shared_task_ids: Iterable[str]
) -> list[str]:
    """Return the `shared_task_ids` whose content differs between the runs, skipping placeholders."""
    pairs = ((first_run.tasks[task_id], second_run.tasks[task_id]) for task_id in shared_task_ids)
    return [
        first.id
        for first, second in pairs
        if not (is_placeholder(first) or is_placeholder(second))
        and _get_comparable_content(first) != _get_comparable_content(second)
    ]
