"""Tasks whose reference solution fails are rejected before any episode."""

import json

import pytest

from support.cli import run_cli, run_cli_json
from support.shop_runs import CANCEL, build_shop_task, write_shop
from support.small_shop import build_address_call, build_cancel_call
from taugrid import BadInput
from taugrid.data.catalog import find_dataset
from taugrid.runner import task_validation
from taugrid.runner.plan import build_run_plan
from taugrid.runner.settings import parse_settings
from taugrid.training.planning import build_learner_settings, get_shared_plan
from taugrid_domains.kit.generation import pack
from taugrid_domains.mock import DOMAIN as MOCK

TYPO = build_cancel_call("#pendng")
CREATE = "create_task", {"user_id": "ann", "title": "Call"}
DISMISS = "dismiss_notification", {"notification_id": "n"}


def build_plan(dataset, **settings):
    return build_run_plan(parse_settings({"dataset": str(dataset), "agent": "oracle", **settings}))


def build_count_assertion(expected_count):
    arguments = {"user_id": "ann", "expected_number": expected_count}
    return {"env_type": "assistant", "func_name": "assert_number_of_tasks", "arguments": arguments}


@pytest.fixture
def mock_directory(tmp_path):
    database = {
        "users": {"ann": {"user_id": "ann", "name": "Ann", "tasks": []}},
        "notifications": {"n": {"notification_id": "n", "message": "Hello", "status": "unread"}},
    }
    for name, content in pack(MOCK, db=database, tasks=[], splits={}, policy="Help.").files.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


@pytest.mark.parametrize("edition", ["fresh", "tau1", "tau2"])
@pytest.mark.parametrize(
    "reference",
    [
        [TYPO],
        [CANCEL, CANCEL],
        [(CANCEL[0], {"order": "#pending"})],
        [(build_address_call()[0], build_address_call()[1] | {"zip": 12345})],
    ],
)
def test_failed_write_is_rejected(tmp_path, edition, reference):
    directory = write_shop(
        tmp_path / "shop", build_shop_task(CANCEL), build_shop_task(*reference, id="bad"), edition=edition
    )
    with pytest.raises(
        BadInput, match=rf"shop/tasks\.json, task bad: reference action {len(reference)}, {reference[-1][0]}"
    ):
        build_plan(directory)
    assert list(build_plan(directory, task_ids=["0"]).tasks) == ["0"]


def test_error_names_the_file_task_action_cause_and_fix(tmp_path):
    (tmp_path / "mine.json").write_text(json.dumps([build_shop_task(TYPO, id="refund")]))
    arguments = ["-d", write_shop(tmp_path / "shop"), "--agent", "noop", "--tasks", "mine.json"]
    error = run_cli("run", *arguments, status=2, cwd=tmp_path).stderr
    for expected in ("mine.json, task refund", "cancel_pending_order", "#pendng", "not found", "Correct its"):
        assert expected in error


def test_training_environment_rejects_a_failed_write(tmp_path):
    settings = build_learner_settings(
        "agent", {"dataset": write_shop(tmp_path, build_shop_task(TYPO)), "user": "scripted"}
    )
    with pytest.raises(BadInput, match="#pendng"):
        get_shared_plan("agent", settings)


def test_audit_reports_a_failed_write(tmp_path):
    findings = run_cli_json("audit", write_shop(tmp_path, build_shop_task(TYPO)), status=1)
    assert findings["by_kind"]["reference_write_fails"] == ["0"]


def test_failed_read_is_accepted(tmp_path):
    directory = write_shop(tmp_path, build_shop_task(("get_order_details", {"order_id": "#wrong"}), CANCEL))
    assert list(build_plan(directory).tasks) == ["0"]


def test_write_by_the_wrong_side_is_rejected_unless_the_agent_is_solo(mock_directory):
    tasks = [build_shop_task(DISMISS) | {"ticket": "Dismiss it."}]
    assert list(build_plan(mock_directory, tasks=tasks, agent="solo", agent_llm="openai/model").tasks) == [
        "0"
    ]
    with pytest.raises(BadInput, match="requestor"):
        build_plan(mock_directory, tasks=tasks)


@pytest.mark.parametrize(
    ("reference", "basis"), [([CREATE], ["ENV_ASSERTION"]), ([], ["DB", "ENV_ASSERTION"])]
)
def test_false_assertion_is_rejected(mock_directory, reference, basis):
    tasks = [build_shop_task(*reference, env_assertions=[build_count_assertion(2)], reward_basis=basis)]
    with pytest.raises(BadInput, match=r"assert_number_of_tasks .* does not hold"):
        build_plan(mock_directory, tasks=tasks)


@pytest.mark.parametrize(
    ("reference", "basis"),
    [([CREATE, CREATE], ["ENV_ASSERTION"]), ([], ["ENV_ASSERTION"]), ([CREATE], ["DB"])],
)
def test_reachable_or_diagnostic_assertion_is_accepted(mock_directory, reference, basis):
    tasks = [build_shop_task(*reference, env_assertions=[build_count_assertion(2)], reward_basis=basis)]
    assert list(build_plan(mock_directory, tasks=tasks).tasks) == ["0"]


@pytest.mark.parametrize(
    "content",
    [
        {"database": {"orders": {}}, "tasks": [build_shop_task(CANCEL)]},
        [build_shop_task(CANCEL) | {"db": {"orders": {}}}],
        [build_shop_task(CANCEL) | {"initial_state": {"agent_data": {"orders": {}}}}],
    ],
)
def test_embedded_database_is_rejected(tmp_path, content):
    (tmp_path / "pack.json").write_text(json.dumps(content))
    with pytest.raises(BadInput, match=r"pack\.json.* has its own database"):
        build_plan(write_shop(tmp_path / "shop"), tasks=tmp_path / "pack.json")


def test_generated_dataset_is_loaded_only_after_an_edit(tmp_path, monkeypatch):
    directory = tmp_path / "generated"
    run_cli("generate", "retail", "--num-tasks", 5, "-o", directory)
    with monkeypatch.context() as patch:
        patch.delattr(task_validation, "ToolExecutor")
        assert len(build_plan(directory).tasks) == 5
        assert len(build_plan("fresh-retail").tasks) == len(find_dataset("fresh-retail").tasks)
    tasks = json.loads((directory / "tasks.json").read_text())
    (directory / "tasks.json").write_text(json.dumps([build_shop_task(TYPO), *tasks[1:]]))
    with pytest.raises(BadInput, match="#pendng"):
        build_plan(directory)
