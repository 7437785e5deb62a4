import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taugrid_domains.kit.state import SharedTable, Table, merge_writes, to_json_text

IDS = "abcde"
TAGS = "xyz"

record_ids = st.sampled_from(IDS)
tag_lists = st.lists(st.sampled_from(TAGS), max_size=3)
steps = st.tuples(st.sampled_from(["set", "edit", "delete"]), record_ids, tag_lists)


def get_tags(record):
    return record["tags"]


def create_shared_table(records):
    return SharedTable({record_id: to_json_text(record) for record_id, record in records.items()})


def apply_step(table, operation, record_id, new_tags):
    """Apply one operation to `table`, and return False if the record does not exist."""
    try:
        if operation == "set":
            table[record_id] = {"tags": list(new_tags)}
        elif operation == "edit":
            table[record_id]["tags"][:] = new_tags
        else:
            del table[record_id]
    except KeyError:
        return False
    return True


def assert_matches_model(table, model):
    assert len(table) == len(model)
    assert [record_id in table for record_id in IDS] == [record_id in model for record_id in IDS]
    for tag in TAGS:
        assert table.find(get_tags, tag) == [
            record_id for record_id in table if tag in model[record_id]["tags"]
        ]
    assert dict(table) == model


@given(
    st.dictionaries(record_ids, st.fixed_dictionaries({"tags": tag_lists})),
    st.lists(st.lists(steps, max_size=5), max_size=4),
)
def test_table_behaves_like_a_dict_within_and_across_calls(records, calls):
    shared, model, writes = create_shared_table(records), copy.deepcopy(records), {}
    for call in calls:
        table = Table(shared, writes)
        for step in call:
            assert apply_step(table, *step) == apply_step(model, *step)
        assert_matches_model(table, model)
        writes = writes | table.collect_writes(None)
        assert_matches_model(Table(shared, writes), model)
    assert_matches_model(Table(shared, {}), records)


def test_table_lists_new_records_after_shared_records():
    table = Table(create_shared_table({"c": {"tags": []}, "b": {"tags": ["x"]}}), {})
    table["a"] = {"tags": ["x"]}
    table["c"]["tags"].append("x")
    assert list(table) == table.find(get_tags, "x") == ["c", "b", "a"]


def test_collect_writes_returns_only_modified_records():
    table = Table(
        create_shared_table({name: {"n": 25} for name in ("read", "restored", "retyped", "deleted")}), {}
    )
    assert table["read"] == {"n": 25}
    table["restored"] = {"n": 25}
    table["retyped"]["n"] = 25.0
    del table["deleted"]
    assert table.collect_writes(None) == {"retyped": '{"n":25.0}', "deleted": None}


def test_collect_writes_normalizes_a_modified_record_in_place():
    table = Table(create_shared_table({"a": {"n": 1}}), {})
    record = table["a"]
    record["n"] = 2
    saved = table.collect_writes(lambda changed: changed | {"note": None})
    assert json.loads(saved["a"]) == record == {"n": 2, "note": None}


def test_deleted_record_is_missing_in_later_calls():
    with pytest.raises(KeyError):
        Table(create_shared_table({"a": {}}), {"a": None})["a"]


def test_merge_writes_prefers_later_layers_and_does_not_modify_its_inputs():
    first, second = {"t": {"a": "1", "b": "1"}}, {"t": {"a": None}, "u": {"c": "2"}}
    assert merge_writes(first, second) == {"t": {"a": None, "b": "1"}, "u": {"c": "2"}}
    assert first == {"t": {"a": "1", "b": "1"}}
