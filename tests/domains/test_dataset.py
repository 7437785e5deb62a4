import codecs
import json

import pytest

from support.small_shop import DB, TASK, create_shop_executor
from taugrid_domains.kit.dataset import Dataset, load_default_prompts, render_template
from taugrid_domains.kit.inputs import BadInput
from taugrid_domains.kit.runtime.executor import ToolExecutor


def build_dataset(changes):
    """Build the small shop dataset with `changes`: file name → bytes, a JSON value, or None to remove it."""
    files = create_shop_executor().dataset.files | changes
    return Dataset(
        {
            name: content if isinstance(content, bytes) else json.dumps(content).encode()
            for name, content in files.items()
            if content is not None
        },
        "small",
    )


def load_all_files(dataset):
    tasks = [dataset.tasks[task_id] for task_id in dataset.get_split(dataset.default_split)]
    records = {name: table.texts for name, table in ToolExecutor(dataset).shared.items()}
    return tasks, records, dataset.get_policy(), dataset.prompts, dataset.get_schemas("agent")


@pytest.mark.parametrize(
    "resave",
    [bytes, lambda data: codecs.BOM_UTF8 + data, lambda data: data.replace(b"\n", b"\r\n")],
    ids=["plain", "BOM", "CRLF"],
)
def test_from_directory_ignores_bom_and_line_endings(tmp_path, resave):
    original = create_shop_executor().dataset
    for name, data in original.files.items():
        (tmp_path / name).write_bytes(resave(data))
    assert load_all_files(Dataset.from_directory(tmp_path)) == load_all_files(original)


UNKNOWN_TOOL = {"agent": [{"function": {"name": "teleport", "parameters": {}}}], "kinds": {}}


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("dataset.json", None, "small has no dataset.json"),
        ("dataset.json", {"name": "x", "domain": "retail", "edition": "tau9"}, "dataset.json: edition"),
        ("dataset.json", {"name": "x", "domain": "retial", "edition": "fresh"}, 'Did you mean "retail"'),
        ("db.json", b'{"users": ', "db.json cannot be parsed.*line 1"),
        ("db.json", [], "db.json must hold a JSON object"),
        ("db.json", {"users": []}, 'table "users" must be an object'),
        ("db.json", {"users": {"ada": DB["users"]["ada"] | {"email": 3}}}, "users ada: email"),
        ("tasks.json", {"0": TASK}, "tasks.json must hold a list of tasks"),
        ("tasks.json", [TASK, TASK], 'two tasks with the id "0"'),
        ("tasks.json", [{"id": "0"}], "task 0: user_scenario"),
        ("split_tasks.json", {"base": ["0", "9"]}, 'lists the task "9"'),
        ("split_tasks.json", {"base": "0"}, "split_tasks.json: base"),
        ("tools.json", {"kinds": {}}, "tools.json: agent"),
        ("tools.json", UNKNOWN_TOOL, '"teleport", which the retail domain does not have'),
        ("policy.md", None, "small has no policy.md"),
        ("policy.md", "Welcome\ncafé".encode("latin-1"), "policy.md, line 2: this is not UTF-8"),
    ],
)
def test_invalid_file_error_names_the_file_and_the_problem(file, content, message):
    with pytest.raises(BadInput, match=message):
        load_all_files(build_dataset({file: content}))


def test_get_split_keeps_task_file_order_and_accepts_numeric_ids():
    tasks = [TASK | {"id": number} for number in (2, 0, 1)]
    dataset = build_dataset({"tasks.json": tasks, "split_tasks.json": {"test": [1, 2]}})
    assert dataset.get_split(dataset.default_split) == ["2", "1"]
    with pytest.raises(BadInput, match='Did you mean "test"'):
        dataset.get_split("tests")


def test_tau1_tasks_are_numbered_and_converted():
    tau1_task = {
        "instruction": "Cancel it.",
        "actions": [{"name": "think", "kwargs": {"a": 1}}],
        "outputs": ["10"],
    }
    dataset = build_dataset({"tasks.json": [tau1_task], "split_tasks.json": None})
    task = dataset.tasks["0"]
    assert dataset.get_split("base") == ["0"]
    assert (task.user_scenario.instructions, task.criteria.communicate_info) == ("Cancel it.", ["10"])
    assert [(action.name, action.arguments) for action in task.actions] == [("think", {"a": 1})]


def test_fingerprint_depends_on_records_and_edition_but_not_tasks():
    fingerprint = create_shop_executor().dataset.fingerprint
    assert build_dataset({"tasks.json": []}).fingerprint == fingerprint
    assert build_dataset({"db.json": DB | {"orders": {}}}).fingerprint != fingerprint
    assert create_shop_executor("tau2").dataset.fingerprint != fingerprint


def test_dataset_prompts_are_merged_over_the_defaults():
    prompts = build_dataset({"prompts.json": {"user": {"system": "Be curt."}}}).prompts
    assert prompts["user"] == load_default_prompts()["user"] | {"system": "Be curt."}


def test_render_template_preserves_other_braces():
    assert render_template('{"a": 1} {x} {y} {z}', x="{y}", y=2) == '{"a": 1} {y} 2 {z}'
