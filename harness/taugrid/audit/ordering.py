"""The audit check for tasks that fail when the correct changes are made in a different order."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, islice, permutations

from taugrid.audit.checks import TaskSimulator
from taugrid.audit.findings import TaskFindings
from taugrid.schema.episode import is_success
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.runtime.environment import Call, LocalEpisode

_MAX_PERMUTATIONS = 24


def _permute_list_arguments(arguments: Json) -> Iterator[tuple[list[str], Json]]:
    """Yield the names of the permuted list arguments, with the resulting arguments."""
    lists = {name: value for name, value in arguments.items() if isinstance(value, list) and len(value) > 1}
    groups: dict[object, list[str]] = {}
    for name, value in lists.items():
        # Scalar lists of equal length may be parallel, like old and new item ids, so permute them together.
        groups.setdefault(name if isinstance(value[0], dict) else len(value), []).append(name)
    for names in groups.values():
        # Reversed, so that the first permutations move both ends of a long list.
        for order in islice(permutations(reversed(range(len(lists[names[0]])))), _MAX_PERMUTATIONS):
            permuted = arguments | {name: [lists[name][index] for index in order] for name in names}
            if permuted != arguments:
                yield names, permuted


def _iter_leaf_values(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _iter_leaf_values(child, f"{path}.{key}")
    elif isinstance(value, list):
        for child in value:
            yield from _iter_leaf_values(child, path)
    else:
        yield path, value


def _count_written_values(simulator: TaskSimulator, calls: Sequence[Call]) -> Counter[tuple[str, object]]:
    """Count the values that `calls` write, by field path, ignoring record ids and list indexes."""
    episode = LocalEpisode(simulator.environment)
    for call in calls:
        episode.call_tool(*call)
    changes = episode.compute_outcome().changes
    return Counter(_iter_leaf_values({table: list(records.values()) for table, records in changes.items()}))


def _is_false_failure(
    simulator: TaskSimulator,
    reference_calls: list[Call],
    reordered_calls: list[Call],
    *,
    order_may_matter: bool,
) -> bool:
    """Return whether `reordered_calls` fail the task although they are equivalent to `reference_calls`."""
    episode = simulator.simulate_solution(reordered_calls)
    if is_success(episode.reward) or any(entry.error for entry in episode.ledger):
        return False
    if is_success(episode.verified):
        return True
    return not order_may_matter and (
        _count_written_values(simulator, reordered_calls) == _count_written_values(simulator, reference_calls)
    )


def find_order_dependence(simulator: TaskSimulator) -> TaskFindings:
    """Report list arguments and pairs of writes whose order changes the reward for no good reason."""
    basis = simulator.task.criteria.reward_basis
    if not is_success(simulator.reference.reward):
        return
    # Reads change no state, so they are needed only if the calls themselves are scored.
    calls = [
        call
        for index, (call, result) in enumerate(simulator.reference_results)
        if index in simulator.write_indexes or ("ACTION" in basis and not result.error)
    ]
    for index, call in enumerate(calls):
        for names, arguments in _permute_list_arguments(call.arguments):
            reordered = [*calls[:index], call._replace(arguments=arguments), *calls[index + 1 :]]
            # A list of objects may be ordered, like a trip's flights, unless the domain declares otherwise.
            order_may_matter = isinstance(arguments[names[0]][0], dict)
            if _is_false_failure(simulator, calls, reordered, order_may_matter=order_may_matter):
                yield "order_dependent", f"{call.tool} scores 0 with {' and '.join(names)} in another order"
                break
    if "DB" not in basis:
        return
    write_indexes = [index for index, call in enumerate(calls) if simulator.is_write(call)]
    for first, second in combinations(write_indexes, 2):
        reordered = [*calls[:first], calls[second], *calls[first:second], *calls[second + 1 :]]
        if _is_false_failure(simulator, calls, reordered, order_may_matter=False):
            yield (
                "order_dependent",
                f"the task scores 0 if {calls[second].tool} comes before {calls[first].tool}",
            )
            return
