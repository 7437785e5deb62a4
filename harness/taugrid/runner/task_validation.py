"""Rejecting tasks whose reference solution fails, since a correct agent would score 0 on them."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import orjson
from pydantic import ValidationError

from taugrid.runner.participant_config import ParticipantConfig
from taugrid.runner.settings import RunSettings
from taugrid.scoring.checks import describe_call
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.domain import list_built_in_domains
from taugrid_domains.kit.inputs import BadInput, Json, read_json
from taugrid_domains.kit.receipt import RECEIPT_FILE, Receipt, find_edited_files
from taugrid_domains.kit.runtime.environment import LocalEpisode, TaskEnvironment
from taugrid_domains.kit.runtime.executor import ToolExecutor
from taugrid_domains.kit.tasks import Action, Task
from taugrid_domains.kit.toolkit import Refusal, Side

# The files that determine whether a reference solution succeeds.
_RELEVANT_FILES = ("tasks.json", "db.json", "db.toml", "user_db.json", "user_db.toml", "tools.json")

# A sweep plans many runs on one dataset.
_validated_tasks: WeakKeyDictionary[Dataset, set[str]] = WeakKeyDictionary()


class Defect(NamedTuple):
    subject: str
    """The kind and index of what fails, such as "action 2"."""
    message: str


@cache
def _load_official_digests(edition: str, domain: str) -> Json:
    digests: Json = read_json(Path(__file__).with_name("official_tasks.toml")).get(f"{edition}-{domain}", {})
    return digests


def compute_dataset_checksum(dataset: Dataset) -> str:
    """CRC-32 detects an edit at half the cost of SHA-256, and this runs at every start-up."""
    checksum = 0
    for name in _RELEVANT_FILES:
        checksum = zlib.crc32(dataset.files.get(name, b""), checksum)
    return f"{checksum:08x}"


def compute_defect_digest(task: Task, defects: Sequence[Defect]) -> str:
    """Identify a defective reference solution, whatever the task's id, wording or format."""
    calls = [(action.side, action.name, action.arguments) for action in task.actions]
    subjects = [defect.subject for defect in defects]
    return hashlib.sha256(orjson.dumps([calls, subjects], option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def _is_unedited_generator_output(dataset: Dataset) -> bool:
    if dataset.domain not in list_built_in_domains():
        return False
    if RECEIPT_FILE not in dataset.files:
        return dataset.origin == f"fresh-{dataset.domain}"
    try:
        receipt = Receipt.model_validate_json(dataset.files[RECEIPT_FILE])
    except ValidationError:  # A hand-written dataset may use the file name for something else.
        return False
    return receipt.repository == "taugrid" and not find_edited_files(dataset.files)


def _is_prevalidated(dataset: Dataset) -> bool:
    """Whether the dataset's tasks are official or generated, so that its database need not be loaded."""
    if dataset.edition == "fresh":
        return _is_unedited_generator_output(dataset)
    official_checksum = _load_official_digests(dataset.edition, dataset.domain).get("checksum")
    return official_checksum == compute_dataset_checksum(dataset)


def _replay_action(local_episode: LocalEpisode, side: Side, action: Action) -> str | None:
    """Make the call, and return its error if it fails."""
    try:
        # The official editions may store an argument of the wrong type, which no correct call would match.
        if tool := local_episode.environment.tools[side].get(action.name):
            tool.validate_arguments(action.arguments)
    except Refusal as refusal:
        return f"Error: {local_episode.environment.executor.format_refusal(refusal)}"
    output = local_episode.call_tool(side, action.name, action.arguments)
    return (output.exception or output.content) if output.error else None


def _find_failed_writes(local_episode: LocalEpisode) -> Iterator[Defect]:
    environment = local_episode.environment
    for index, action in enumerate(environment.task.actions):
        if environment.executor.dataset.kinds.get(action.name) != "write":
            continue  # A read may fail on purpose, as when the customer first gives a wrong id.
        side = "agent" if environment.solo else action.side
        if error := _replay_action(local_episode, side, action):
            hint = (
                "Correct its arguments or the records that it needs, or remove the action"
                if action.name in environment.tools[side]
                else f'The {side} is not offered this tool: correct "requestor" or "user_tools"'
            )
            yield Defect(
                f"action {index}",
                f"reference action {index + 1}, {describe_call(action.name, action.arguments)}, fails with "
                f'"{error}". The expected state would lack this write, so a correct agent would '
                f"score 0. {hint}.",
            )


def _find_false_assertions(local_episode: LocalEpisode) -> Iterator[Defect]:
    task = local_episode.environment.task
    assertions, basis = task.criteria.env_assertions, task.criteria.reward_basis
    has_writes = any(
        local_episode.environment.executor.dataset.kinds.get(action.name) == "write"
        for action in task.actions
    )
    # With no reference write and no DB check, the assertions alone define the goal, and start out false.
    if not (assertions and "ENV_ASSERTION" in basis and (has_writes or "DB" in basis)):
        return
    for index, (assertion, holds) in enumerate(
        zip(assertions, local_episode.compute_outcome().assertions, strict=True)
    ):
        if not holds:
            yield Defect(
                f"assertion {index}",
                f"the assertion {describe_call(assertion.func_name, assertion.arguments)} does not hold "
                "after the reference actions, so an agent that performs them would score 0. Correct the "
                "assertion, the actions or the initial state.",
            )


def find_defects(executor: ToolExecutor, task: Task, *, solo: bool = False) -> list[Defect]:
    """Return the failed writes of the reference solution or, with none, the assertions it leaves false."""
    local_episode = LocalEpisode(TaskEnvironment(executor, task, solo=solo))
    return list(_find_failed_writes(local_episode)) or list(_find_false_assertions(local_episode))


def validate_tasks(tasks: Sequence[Task], dataset: Dataset, settings: RunSettings, source: str) -> None:
    """Raise `BadInput` for the first task of the file `source` with a defect that is not an official one."""
    if settings.tasks is None and _is_prevalidated(dataset):
        return
    validated = _validated_tasks.setdefault(dataset, set())
    pending = {key: task for task in tasks if (key := task.model_dump_json()) not in validated}
    if not pending:
        return
    executor = ToolExecutor(dataset)
    official = _load_official_digests(dataset.edition, dataset.domain)
    known_digests = {*official.get("known_defects", ()), *official.get("superseded_defects", ())}
    for key, task in pending.items():
        try:
            defects = find_defects(executor, task)
        except BadInput as error:
            raise BadInput(f"{source}: {error}") from None
        if not defects or compute_defect_digest(task, defects) in known_digests:
            validated.add(key)
        elif not ParticipantConfig(settings).agent.solo or (
            defects := find_defects(executor, task, solo=True)
        ):
            raise BadInput(f"{source}, task {task.id}: {defects[0].message}")
