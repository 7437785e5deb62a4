"""Comparison of the writes that an episode made with the task's reference writes."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from taugrid.diagnosis.calls import RecordedCall
from taugrid.diagnosis.causes import Cause, Explanation, format_call, get_target_id
from taugrid.util.formatting import CUSTOMER_ID_FIELDS, format_count, format_value
from taugrid_domains.kit.diff import find_differing_fields, sort_canonically
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.tasks import Action, Task
from taugrid_domains.kit.toolkit import Kind

_MAX_DESCRIBED_ARGUMENTS = 2

_MatchPredicate = Callable[[Action, RecordedCall], bool]


@dataclass(frozen=True)
class WriteDeviation:
    """A write that took effect and differs from the reference."""

    call: RecordedCall
    explanation: Explanation
    expected_action: Action | None = None
    """The reference write that `call` was made instead of."""


@dataclass(frozen=True)
class WriteComparison:
    major_deviations: list[WriteDeviation]
    minor_deviations: list[WriteDeviation]
    """Deviations that rarely matter: a different order or form, or a repeat with the same result."""
    missing_actions: list[Action]


class _WriteMatcher:
    """Holds the reference writes and the actual writes that are not matched yet."""

    def __init__(self, actions: list[Action], calls: list[RecordedCall]) -> None:
        self.actions, self.calls = actions, calls

    def pop_matches(self, is_match: _MatchPredicate) -> Iterator[tuple[Action, RecordedCall]]:
        """Remove and yield matching pairs, ordered by fewest wrong arguments and then by position."""
        pairs = [(action, call) for action in self.actions for call in self.calls if is_match(action, call)]
        if len(pairs) > 1:
            pairs.sort(key=lambda pair: len(find_wrong_arguments(pair[0].arguments, pair[1].arguments or {})))
        while pairs:
            action, call = pairs[0]
            self.actions = [other for other in self.actions if other is not action]
            self.calls = [other for other in self.calls if other is not call]
            pairs = [pair for pair in pairs if pair[0] is not action and pair[1] is not call]
            yield action, call


def compare_writes(task: Task, calls: Sequence[RecordedCall], kinds: Mapping[str, Kind]) -> WriteComparison:
    """Match the applied writes in `calls` to the reference writes of `task`, from exact to loose matches."""
    expected_writes = [action for action in task.actions if kinds.get(action.name) == "write"]
    actual_writes = [call for call in calls if call.kind == "write" and call.applied]
    matcher = _WriteMatcher(expected_writes, actual_writes)

    def pop_same_tool(is_match: _MatchPredicate) -> list[tuple[Action, RecordedCall]]:
        return list(
            matcher.pop_matches(lambda action, call: action.name == call.tool and is_match(action, call))
        )

    def pop_wrong_arguments(is_match: _MatchPredicate) -> list[WriteDeviation]:
        return [
            _build_deviation(call, "wrong_argument", f"{describe_wrong_argument(action, call)}.", action)
            for action, call in pop_same_tool(is_match)
        ]

    exact_matches = pop_same_tool(lambda action, call: action.arguments == call.arguments)
    minor = pop_wrong_arguments(
        lambda action, call: not find_wrong_arguments(action.arguments, call.arguments or {})
    )
    minor += filter(None, (find_order_violation(action, call, task, calls) for action, call in exact_matches))

    # Remove repeated calls first, so that they are not matched to other reference writes.
    first_calls = {call.identity: call for call in reversed(actual_writes)}
    major = [_describe_duplicate_delivery(call) for call in actual_writes if call.applied > 1]
    for call in matcher.calls:
        if (first_call := first_calls[call.identity]) is not call:
            has_same_result = (
                first_call.result and call.result and first_call.result.content == call.result.content
            )
            deviations = minor if has_same_result and not call.failed_by_fault else major
            deviations.append(_describe_repeated_write(call, first_call))
    matcher.calls = [call for call in matcher.calls if first_calls[call.identity] is call]

    major += pop_wrong_arguments(_has_same_target)
    for action, call in matcher.pop_matches(_changes_same_record):
        sentence = (
            f"The {call.side} called {format_call(call.tool, call.arguments)}, which needed {action.name}."
        )
        major.append(_build_deviation(call, "wrong_write", sentence, action))
    # A call counts as a write to the wrong record only if its tool was not called too many times.
    surplus = Counter(call.tool for call in matcher.calls) - Counter(
        action.name for action in matcher.actions
    )
    major += pop_wrong_arguments(lambda action, call: not surplus[call.tool])
    major += [_describe_unwanted_write(call, expected_writes, matcher.actions) for call in matcher.calls]
    return WriteComparison(major, minor, matcher.actions)


def find_order_violation(
    action: Action, call: RecordedCall, task: Task, calls: Sequence[RecordedCall]
) -> WriteDeviation | None:
    """Find a write to the same record that precedes `call`, and that the reference makes after `action`."""
    later_actions = task.actions[task.actions.index(action) + 1 :]
    for earlier_call in takewhile(lambda other: other is not call, calls):
        if earlier_call.kind != "write" or not earlier_call.applied or earlier_call.tool == call.tool:
            continue
        if _changes_same_record(action, earlier_call) and any(
            later_action.name == earlier_call.tool and _has_same_target(later_action, earlier_call)
            for later_action in later_actions
        ):
            outcome = ", which was then refused" if call.refused else ", which had to come first"
            call_text = format_call(earlier_call.tool, earlier_call.arguments)
            sentence = f"The {earlier_call.side} called {call_text} before {call.tool}{outcome}."
            return _build_deviation(earlier_call, "wrong_order", sentence)
    return None


def find_wrong_arguments(expected: Json, actual: Json) -> list[str]:
    """Return the names of the arguments that differ, ignoring list order and extra nested keys."""
    pairs = {name: (expected.get(name), actual.get(name)) for name in expected | actual}
    return [
        name
        for name, (expected_value, actual_value) in pairs.items()
        if expected_value != actual_value
        and any(
            find_differing_fields(
                _normalize_value(expected_value, expected_value),
                _normalize_value(actual_value, expected_value),
                as_text=False,
            )
        )
    ]


def describe_wrong_argument(action: Action, call: RecordedCall) -> str:
    """Describe how the arguments of `call` differ from those of `action`, without a final full stop."""
    expected, actual = action.arguments, call.arguments
    prefix = f"The {call.side} called {format_call(call.tool, actual)} with"
    if actual is None:
        return f"{prefix} arguments that are not a JSON object"
    if not (wrong_names := find_wrong_arguments(expected, actual)):
        unequal_names = [name for name in expected | actual if expected.get(name) != actual.get(name)]
        return f"{prefix} the right {' and '.join(unequal_names)} in another order or form"
    parts = [
        _describe_argument_difference(name, expected.get(name), actual.get(name))
        for name in wrong_names[:_MAX_DESCRIBED_ARGUMENTS]
    ]
    if omitted_count := len(wrong_names) - len(parts):
        parts.append(format_count(omitted_count, "more wrong argument"))
    return f"{prefix} {', '.join(parts[:-1])}{' and ' if parts[1:] else ''}{parts[-1]}"


def _normalize_value(value: Any, template: Any) -> Any:
    """Sort the lists in `value` and drop the keys that `template` lacks. Most tools ignore both."""
    if isinstance(value, dict) and isinstance(template, dict):
        return {key: _normalize_value(value.get(key), template[key]) for key in template}
    if isinstance(value, list) and isinstance(template, list) and template:
        return sort_canonically([_normalize_value(item, template[0]) for item in value])
    return value


def _describe_argument_difference(name: str, expected: Any, actual: Any) -> str:
    """Describe one wrong argument. For lists, mention only the items that differ."""
    if isinstance(expected, list) and isinstance(actual, list):
        actual = [_normalize_value(item, expected[0]) for item in actual] if expected else actual
        missing_items = [item for item in expected if item not in actual]
        extra_items = [item for item in actual if item not in expected]
        if bool(missing_items) != bool(extra_items):
            verb = "missing" if missing_items else "also containing"
            return f"{name} {verb} {format_value(missing_items or extra_items)}"
        if missing_items and isinstance(missing_items[0], dict):
            name, expected, actual = next(
                find_differing_fields(missing_items[0], extra_items[0], as_text=True, path=name)
            )
        elif missing_items:
            expected, actual = missing_items, extra_items
    return f"{name} {format_value(actual)} instead of {format_value(expected)}"


def _has_same_target(action: Action, call: RecordedCall) -> bool:
    return get_target_id(action.arguments) == get_target_id(call.arguments)


def _changes_same_record(action: Action, call: RecordedCall) -> bool:
    """Like `_has_same_target`, but a shared customer id, as in a booking and a certificate, is no match."""
    target_id = get_target_id(call.arguments)
    return _has_same_target(action, call) and target_id not in [
        None,
        *map(action.arguments.get, CUSTOMER_ID_FIELDS),
    ]


def _build_deviation(
    call: RecordedCall, cause: Cause, sentence: str, expected_action: Action | None = None
) -> WriteDeviation:
    return WriteDeviation(call, Explanation.from_call(call, cause, sentence), expected_action)


def _describe_unwanted_write(
    call: RecordedCall, expected_writes: Sequence[Action], missing_writes: Sequence[Action]
) -> WriteDeviation:
    clause = "which the task does not require" if expected_writes else "although the task requires no change"
    if missing_writes:
        clause += f", and {format_call(missing_writes[0].name, missing_writes[0].arguments)} was never called"
    sentence = f"The {call.side} called {format_call(call.tool, call.arguments)}, {clause}."
    return _build_deviation(call, "unwanted_write", sentence)


def _describe_repeated_write(call: RecordedCall, first_call: RecordedCall) -> WriteDeviation:
    clause = (
        f" after a fault ({first_call.fault}) hid that the first had worked"
        if first_call.failed_by_fault
        else ""
    )
    sentence = (
        f"The {call.side} repeated {format_call(call.tool, call.arguments)}{clause}, and both took effect."
    )
    return _build_deviation(call, "doubled_write", sentence)


def _describe_duplicate_delivery(call: RecordedCall) -> WriteDeviation:
    sentence = f"A fault delivered {format_call(call.tool, call.arguments)} twice, and both took effect."
    return _build_deviation(call, "doubled_write", sentence)
