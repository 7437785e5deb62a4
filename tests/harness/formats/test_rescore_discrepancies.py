"""Sources whose tasks, recorded checks or tool outputs differ from those of the dataset."""

import json

import pytest

from support.result_files import (
    CANCEL,
    CANCELLATION,
    build_simulation,
    build_tau2_call,
    build_tau2_results,
    build_tau2_task,
    save_json,
    write_shop_dataset,
)
from support.small_shop import create_shop_executor
from taugrid.analysis.metrics import metrics
from taugrid.cli.text.rescore import format_rescore_summary
from taugrid.diagnosis import collect_findings, open_evidence
from taugrid.formats.export import export_results
from taugrid.formats.rescore import rescore_source

STATEMENTS = ["It apologises.", "It is brief."]
JUDGED_BASIS = ["DB", "NL_ASSERTION"]
TASK = build_tau2_task(nl_assertions=STATEMENTS, reward_basis=JUDGED_BASIS)
ORDER = {"order_id": CANCELLATION["order_id"]}


@pytest.fixture(autouse=True)
def dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("TAUGRID_DATA", str(tmp_path / "data"))
    return write_shop_dataset(tmp_path / "data", "tau2", [TASK])


@pytest.fixture
def save_results(tmp_path):
    return lambda simulation, tasks: save_json(
        tmp_path / "a.json", build_tau2_results([simulation]) | {"tasks": tasks}
    )


@pytest.mark.parametrize(
    ("task", "expected_note"),
    [
        (TASK | {"description": {"notes": "Reviewed."}}, None),
        (build_tau2_task(nl_assertions=STATEMENTS, reward_basis=JUDGED_BASIS[::-1]), None),
        (build_tau2_task(nl_assertions=STATEMENTS, reward_basis=["DB"]), "scored differently"),
        (build_tau2_task(nl_assertions=STATEMENTS[:1], reward_basis=JUDGED_BASIS), "scored differently"),
        (TASK | {"user_scenario": {"instructions": "Agree."}}, "only in the user scenario"),
        (TASK | {"id": "extra"}, "are not in tau2-retail: extra"),
    ],
)
def test_task_that_differs_from_the_dataset_is_noted(save_results, task, expected_note):
    path = save_results(build_simulation(task_id=task["id"]), [task])
    notes = rescore_source(path).build_findings()["notes"]
    assert [expected_note in note for note in notes] == ([True] if expected_note else [])


def test_source_without_tasks_uses_the_recorded_reward_basis(save_results):
    path = save_results(build_simulation(reward_basis=["COMMUNICATE"]), [])
    findings = rescore_source(path).build_findings()
    assert (findings["counts"]["same"], "scored differently" in findings["notes"][0]) == (1, True)
    findings = rescore_source(path, current_tasks=True).build_findings()
    assert (findings["counts"]["changed"], findings["notes"]) == (1, [])


@pytest.mark.parametrize("is_met", [False, True])
@pytest.mark.parametrize("wordings", [STATEMENTS, ["It says sorry.", "It is short."], ["Both hold."], []])
def test_source_without_tasks_keeps_recorded_verdicts(save_results, wordings, is_met):
    simulation = build_simulation(
        build_tau2_call(),
        float(is_met),
        reward_basis=JUDGED_BASIS,
        reward_breakdown={"NL_ASSERTION": float(is_met)},
        nl_assertions=[{"nl_assertion": wording, "met": is_met} for wording in wordings],
    )
    [row] = rescore_source(save_results(simulation, [])).build_findings()["episodes"]
    assert (row["reward"], row["status"], row["unjudged"]) == (is_met, "same", False)


@pytest.mark.parametrize("tasks", [[], [TASK]])
@pytest.mark.parametrize(
    ("arguments", "expected_cause"),
    [
        (dict(reversed(CANCELLATION.items())), "missing_write"),
        (CANCELLATION | {"reason": "x"}, "unexplained"),
    ],
)
def test_recorded_checks_match_their_task_by_value(save_results, tasks, arguments, expected_cause):
    check = {"action": {"name": CANCEL, "arguments": arguments}, "action_match": False}
    findings = collect_findings(
        open_evidence(save_results(build_simulation(reward=0.0, action_checks=[check]), tasks))
    )
    assert [failure["cause"] for failure in findings["failures"]] == [expected_cause]
    assert bool(findings["notes"]) == (expected_cause == "unexplained")


def build_call(name, arguments, content):
    request, response = build_tau2_call(name, arguments)
    return [request, response | {"content": content}]


def get_order():
    return json.loads(create_shop_executor("tau2").get_record({}, "orders", ORDER["order_id"]))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (build_call("calculate", {"expression": "2 + 2"}, "4"), []),
        (build_call("calculate", {"expression": "2 + 2"}, ""), []),
        (build_call("calculate", {"expression": "2 + 2"}, "5.0"), [("", "5.0", "4.0")]),
        (build_call("calculate", {"expression": "2 + 2"}, "Error: 503"), [("", "Error: 503", "4.0")]),
        (build_call("calculate", {}, "Error: worded by another Python version"), []),
        (build_call("get_order_details", ORDER, json.dumps(get_order(), sort_keys=True, indent=1)), []),
        (
            build_call("get_order_details", ORDER, json.dumps(get_order() | {"status": "lost"})),
            [("status", '"lost"', '"pending"')],
        ),
    ],
)
def test_tool_output_is_reported_only_if_its_value_differs(save_results, call, expected):
    rescoring = rescore_source(save_results(build_simulation(call, 0.0), [TASK]))
    findings = rescoring.build_findings() | {"metrics": metrics(rescoring.rescored)}
    differences = findings["episodes"][0]["output_differences"]
    assert [(item["field"], item["recorded"], item["replayed"]) for item in differences] == expected
    assert (findings["counts"]["same"], findings["output_difference_count"]) == (1, len(expected))
    assert ("Tool outputs that differ" in format_rescore_summary(findings)) == bool(expected)


def test_run_has_no_discrepancies_until_its_export_is_edited(run_evaluation, tmp_path):
    results = run_evaluation(agent="oracle", num_tasks=3)
    export_results(results, "tau2", path := tmp_path / "export.json")
    assert rescore_source(path).build_findings()["notes"] == []
    content = json.loads(path.read_text())
    messages = content["simulations"][0]["messages"]
    next(message for message in messages if message["role"] == "tool")["content"] = "x"
    assert rescore_source(save_json(path, content)).build_findings()["output_difference_count"] == 1
