import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taugrid_domains.kit.diff import diff_records

json_values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from([1.0, 2.5, "1", "a"]),
    lambda children: st.lists(children, max_size=2) | st.dictionaries(st.sampled_from("ab"), children),
    max_leaves=5,
)


def diff_order(expected, actual, *, as_text=False):
    differences = diff_records(
        "orders", "1", expected, actual, as_text=as_text, unordered=frozenset({"orders.items"})
    )
    return [(difference.field, difference.expected, difference.actual) for difference in differences]


def test_diff_reports_the_path_and_both_values():
    expected = {"status": "open", "legs": [{"price": 1}, {"price": 2}], "note": "x"}
    actual = {"status": "open", "legs": [{"price": 1}, {"price": 3}, "extra"]}
    assert diff_order(expected, actual) == [
        ("legs[1].price", 2, 3),
        ("legs[2]", None, "extra"),
        ("note", "x", None),
    ]


def test_diff_reports_a_missing_or_unexpected_record_once():
    assert diff_order({"a": 1}, None) == [("", {"a": 1}, None)]
    assert diff_order(None, {"a": 1}) == [("", None, {"a": 1})]


@pytest.mark.parametrize(
    ("expected", "actual", "is_equivalent"),
    [
        ({"n": 25}, {"n": 25.0}, True),
        ({"n": 0.3}, {"n": 0.1 + 0.2}, True),
        ({"items": [1, 2]}, {"items": [2, 1]}, True),
        (
            {"items": [{"a": 1, "b": 2}, {"a": 1, "b": 1}]},
            {"items": [{"b": 1, "a": 1.0}, {"b": 2, "a": 1}]},
            True,
        ),
        ({"items": [10**18, 0]}, {"items": [-0.0, 1e18]}, True),
        ({"n": 0.3}, {"n": 0.31}, False),
        ({"n": 1}, {"n": True}, False),
        ({"n": 1}, {"n": "1"}, False),
        ({"n": None}, {}, False),
        ({"legs": [1, 2]}, {"legs": [2, 1]}, False),
        ({"items": [1, 1, 2]}, {"items": [1, 2, 2]}, False),
    ],
)
def test_diff_detects_number_format_and_unordered_list_order_only_as_text(expected, actual, is_equivalent):
    assert diff_order(expected, actual, as_text=True)
    assert (diff_order(expected, actual) == []) == is_equivalent


@given(json_values, json_values)
def test_text_diff_is_empty_if_and_only_if_sorted_json_is_equal(first, second):
    is_equal = json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)
    assert (diff_order({"field": first}, {"field": second}, as_text=True) == []) == is_equal


@given(
    st.lists(json_values, max_size=4).flatmap(lambda items: st.tuples(st.just(items), st.permutations(items)))
)
def test_diff_ignores_any_permutation_of_an_unordered_list(permutations):
    assert diff_order({"items": permutations[0]}, {"items": permutations[1]}) == []
