"""Tests that the audit agrees with the tools and evaluators of the reference implementations."""

from functools import cache

import pytest

from support.cli import run_cli, run_cli_json
from support.reference import SHARED, load_binding_cases, load_official_dataset, needs_shared
from taugrid.audit import audit
from taugrid.formats.load import open_source

pytestmark = needs_shared


@cache
def audit_official_dataset(name):
    return audit(load_official_dataset(name))


def split_ids(text):
    return text.split()


@pytest.mark.parametrize(
    ("name", "count"),
    [("tau1-retail", 13), ("tau1-airline", 19), ("tau2-retail", 11), ("tau2-airline", 23), ("tau2-mock", 1)],
)
def test_noop_passes_match_reference_implementations(name, count):
    expected_ids = {
        case["task_id"] for case in load_binding_cases(name) if case["kind"] == "noop" and case["reward"]
    }
    assert set(audit_official_dataset(name).get_task_ids("noop_passes")) == expected_ids
    assert len(expected_ids) == count


@pytest.mark.parametrize("name", ["tau1-retail", "tau1-airline", "tau2-retail", "tau2-airline"])
def test_failing_reference_calls_match_reference_implementations(name):
    kinds = load_official_dataset(name).kinds
    failed_calls = {
        (case["task_id"], kinds[step["tool"]] == "write")
        for case in load_binding_cases(name)
        if case["kind"] == "gold"
        for step in case["steps"]
        if step.get("error")
    }
    for kind, is_write in [("reference_write_fails", True), ("reference_read_fails", False)]:
        assert set(audit_official_dataset(name).get_task_ids(kind)) == {
            task_id for task_id, call_is_write in failed_calls if call_is_write == is_write
        }


def test_audit_finds_exactly_the_known_defects():
    tau1, tau2 = audit_official_dataset("tau1-retail"), audit_official_dataset("tau2-retail")
    failed_write_ids = tau1.get_task_ids("reference_write_fails")
    assert (failed_write_ids[:4], len(failed_write_ids)) == (split_ids("12 13 64 106"), 4 + 19)
    assert tau2.get_task_ids("reference_write_fails") == split_ids("64 105")
    assert [len(result.get_task_ids("reference_read_fails")) for result in (tau1, tau2)] == [15, 13]
    assert tau2.get_task_ids("order_dependent") == split_ids("20 21 36 37 100")
    assert tau1.get_task_ids("order_dependent") == []
    assert sum("COMMUNICATE checks do not count" in finding.detail for finding in tau2.findings) == 36
    assert audit_official_dataset("tau2-mock").get_task_ids("reference_scores_zero") == [
        "update_task_with_history_and_env_assertions",
        "update_task_with_user_tools",
    ]


def test_airline_tasks_with_several_passengers_or_payments_are_order_dependent():
    def has_multi_item_list(task):
        lists = (
            action.arguments.get(name, [])
            for action in task.actions
            for name in ("passengers", "payment_methods")
        )
        return any(len(items) > 1 for items in lists)

    expected = [
        task.id for task in load_official_dataset("tau2-airline").tasks.values() if has_multi_item_list(task)
    ]
    assert audit_official_dataset("tau2-airline").get_task_ids("order_dependent") == expected != []


def test_telecom_has_no_noop_pass_or_reference_failure():
    kinds = {finding.kind for finding in audit_official_dataset("tau2-telecom").findings}
    assert kinds == {"transfer_passes", "empty_check"}


def test_audit_command_lists_tasks_never_passed_in_results_files():
    names = ["tau1-airline-toolcalling-gpt-4o-trials01", "tau1-airline-act-grok-4-fast-nonreasoning"]
    files = [SHARED / "results" / f"{name}.json.gz" for name in names]
    episodes = [episode for file in files for episode in open_source(file).episodes if episode.scored]
    never_passed_ids = {episode.task_id for episode in episodes} - {
        episode.task_id for episode in episodes if episode.reward == 1
    }
    output = run_cli_json("audit", SHARED / "datasets" / "tau1-airline", "--runs", *files, status=1)
    assert set(output["by_kind"]["never_passed"]) == never_passed_ids != set()

    rejected_process = run_cli("audit", SHARED / "datasets" / "tau2-airline", "--runs", files[0], status=2)
    assert "is not a run of tau2-airline" in rejected_process.stderr
