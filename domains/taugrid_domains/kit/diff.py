"""Field-level comparison of two versions of a record."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import orjson

_NUMBER_TOLERANCE = 0.005  # Half a cent.
_ABSENT = object()


@dataclass(frozen=True, slots=True)
class Difference:
    table: str
    id: str
    field: str
    """A path such as `items[1].price`. Empty if the whole record is missing or unexpected."""
    expected: Any
    actual: Any


@dataclass(frozen=True, slots=True)
class Progress:
    """Field counts for partial credit. A list or a new record counts as one field.

    Attributes:
        expected: The fields that the reference solution changes.
        made: The expected changes that the episode made.
        unwanted: The other fields that the episode changed.
    """

    expected: int
    made: int
    unwanted: int


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _round_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _round_numbers(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_round_numbers(child) for child in value]
    return round(value, 2) + 0.0 if _is_number(value) else value  # One form for 25 and 25.0, 0 and -0.0.


def sort_canonically(items: list[Any]) -> list[Any]:
    """Return `items` in an order that is independent of key order and number format."""
    return sorted(items, key=lambda item: orjson.dumps(_round_numbers(item), option=orjson.OPT_SORT_KEYS))


def find_differing_fields(
    expected: Any, actual: Any, *, as_text: bool, path: str = ""
) -> Iterator[tuple[str, Any, Any]]:
    """Yield `(path, expected, actual)` for each differing field. A missing value is reported as None.

    Args:
        expected: The expected JSON value.
        actual: The actual JSON value.
        as_text: Compare numbers by representation, so that 25 differs from 25.0. Otherwise numbers are
            equal if they differ by less than half a cent.
        path: The prefix of the yielded paths.
    """
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected | actual:
            pair = expected.get(key, _ABSENT), actual.get(key, _ABSENT)
            yield from find_differing_fields(*pair, as_text=as_text, path=f"{path}.{key}" if path else key)
    elif isinstance(expected, list) and isinstance(actual, list):
        for index, pair in enumerate(zip_longest(expected, actual, fillvalue=_ABSENT)):
            yield from find_differing_fields(*pair, as_text=as_text, path=f"{path}[{index}]")
    elif not as_text and _is_number(expected) and _is_number(actual):
        if abs(expected - actual) >= _NUMBER_TOLERANCE:
            yield path, expected, actual
    elif repr(expected) != repr(actual):
        yield path, None if expected is _ABSENT else expected, None if actual is _ABSENT else actual


def diff_records(
    table: str, record_id: str, expected: Any, actual: Any, *, as_text: bool, unordered: frozenset[str]
) -> list[Difference]:
    """Compare two versions of a record. A version is None if the record does not exist.

    Unless `as_text` is set, element order is ignored in the "table.field" lists in `unordered`.
    """

    def sort_unordered_fields(record: Any) -> Any:
        if as_text or record is None:
            return record
        return {
            field: sort_canonically(value)
            if isinstance(value, list) and f"{table}.{field}" in unordered
            else value
            for field, value in record.items()
        }

    differences = find_differing_fields(
        sort_unordered_fields(expected), sort_unordered_fields(actual), as_text=as_text
    )
    return [Difference(table, record_id, *difference) for difference in differences]


def _collect_field_paths(differences: Iterable[Difference]) -> set[tuple[str, ...]]:
    return {
        (difference.table, difference.id, *filter(None, difference.field.partition("[")[0].split(".")))
        for difference in differences
    }


def compute_progress(required: Iterable[Difference], remaining: Iterable[Difference]) -> Progress:
    """Count the expected, completed and unwanted field changes.

    Args:
        required: The differences between the reference's end state and the initial state.
        remaining: The differences between the reference's end state and the episode's end state.
    """
    expected_paths, wrong_paths = _collect_field_paths(required), _collect_field_paths(remaining)
    # One path may be a prefix of the other, such as a new record and a wrong field in that record.
    overlaps = [
        (expected_path, wrong_path)
        for expected_path in expected_paths
        for wrong_path in wrong_paths
        if expected_path[: len(wrong_path)] == wrong_path[: len(expected_path)]
    ]
    return Progress(
        len(expected_paths),
        len(expected_paths - {expected_path for expected_path, _ in overlaps}),
        len(wrong_paths - {wrong_path for _, wrong_path in overlaps}),
    )
