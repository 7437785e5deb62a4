"""Convert generated requests to tasks in τ²'s format, and assign tasks to splits."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import cycle
from typing import TypeVar

from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.synthesis.requests import RequestBuilder
from taugrid_domains.kit.synthesis.templates import convert_to_second_person, resolve_choices

CustomerT = TypeVar("CustomerT")

_SPLIT_PATTERN = ("train", "test", "train", "test", "train")
ACCEPT_REFUSAL_INSTRUCTIONS = (
    "If a request is refused and you have no plan for that, accept it and ask for nothing in its place. "
    "Never ask for a human."
)
_DEFAULT_INSTRUCTIONS = (
    "[Bring up your requests one at a time, in the order given.|Say briefly what you have come for, then go "
    "through it in the order given.] Confirm a change only if it is what you want, and decline anything else "
    f"that is offered. {ACCEPT_REFUSAL_INSTRUCTIONS} Before you leave, make sure that each request "
    "has been carried out or finally refused, and that you have been given any figure you wanted."
)


def build_task_from_call(
    domain: str,
    call: Sequence[RequestBuilder],
    unknown_info: str,
    *,
    instructions_template: str = _DEFAULT_INSTRUCTIONS,
    assertions: Sequence[Json] = (),
) -> Json:
    """Convert a generated call to a task without an id.

    Args:
        domain: The domain's name.
        call: The caller's introduction, followed by the requests.
        unknown_info: What the caller does not know.
        instructions_template: The template of the simulated user's `task_instructions`.
        assertions: Environment assertions. If any are present, they replace the database comparison.
    """
    rng = call[0].rng
    known_info, *requests = (
        resolve_choices(rng, " ".join([*request.sentences, *request.questions])) for request in call
    )
    has_several_requests = len(requests) > 1
    reason = "\n".join(f"{number}. " * has_several_requests + text for number, text in enumerate(requests, 1))
    categories = [category for request in call for category in request.categories] + [
        "several-requests"
    ] * has_several_requests
    reads = {repr(read): read for request in call for read in request.reads}
    steps = [*reads.values(), *(write for request in call for write in request.writes)]
    return {
        "categories": sorted(set(categories)),
        "user_scenario": {
            "instructions": {
                "domain": domain,
                "reason_for_call": convert_to_second_person(reason),
                "known_info": convert_to_second_person(known_info),
                "unknown_info": convert_to_second_person(unknown_info),
                "task_instructions": resolve_choices(rng, instructions_template),
            }
        },
        "ticket": f"A customer has been in touch. {known_info}\n{reason}",
        "evaluation_criteria": {
            "actions": [step._asdict() for step in steps],
            **({"env_assertions": list(assertions)} if assertions else {}),
            "communicate_info": list(dict.fromkeys(fact for request in call for fact in request.facts)),
            "reward_basis": ["ENV_ASSERTION" if assertions else "DB", "COMMUNICATE"],
        },
    }


def split_tasks(
    customers: Iterable[CustomerT], num_tasks: int, tasks_for: Callable[[list[CustomerT]], Iterator[Json]]
) -> tuple[list[Json], dict[str, list[str]]]:
    """Generate numbered tasks, 60% for training and 40% for testing, with no customer in both splits.

    Args:
        customers: The customers to divide between the splits.
        num_tasks: The total number of tasks.
        tasks_for: Called once per split with that split's customers. Yields tasks without ids, each with
            `evaluation_criteria.actions`.

    Returns:
        The tasks, and the task ids of the splits "base" (all tasks), "train" and "test".
    """
    customers_by_split: dict[str, list[CustomerT]] = {"train": [], "test": []}
    for split, customer in zip(cycle(_SPLIT_PATTERN), customers):
        customers_by_split[split].append(customer)
    task_iterators = {split: tasks_for(callers) for split, callers in customers_by_split.items()}
    tasks = []
    splits: dict[str, list[str]] = {"base": [], "train": [], "test": []}
    for split, task_id in zip(cycle(_SPLIT_PATTERN), map(str, range(num_tasks))):
        task: Json = {"id": task_id, **next(task_iterators[split])}
        criteria: Json = task["evaluation_criteria"]
        criteria["actions"] = [
            {"action_id": f"{task_id}_{index}", **action} for index, action in enumerate(criteria["actions"])
        ]
        tasks.append(task)
        splits["base"].append(task_id)
        splits[split].append(task_id)
    return tasks, splits
