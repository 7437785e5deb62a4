"""Published third-party results, and τ²'s evaluation of taugrid exports."""

import json
import os
import subprocess
from dataclasses import replace

import pytest

from support.models import start_scripted_model
from support.reference import SHARED, load_official_dataset, needs_shared
from support.synthetic_runs import FIELDS_NOT_IN_CSV
from taugrid.analysis.metrics import metrics
from taugrid.formats.export import FORMATS, export_results
from taugrid.formats.load import open_source
from taugrid.formats.rescore import rescore_source

pytestmark = needs_shared

RESULTS = SHARED / "results"
EXPECTED = json.loads((RESULTS / "expected.json").read_text()) if RESULTS.is_dir() else {}
TAU2 = os.environ.get("TAUGRID_TEST_TAU2")


@pytest.fixture
def datasets(monkeypatch):
    monkeypatch.setenv("TAUGRID_DATA", str(SHARED / "datasets"))


@pytest.mark.parametrize("name", EXPECTED)
def test_recorded_metrics_need_no_dataset(name):
    results, expected = open_source(RESULTS / name, transcripts=False), EXPECTED[name]
    run_metrics = metrics(results)
    assert run_metrics["pass_hat_k"] == pytest.approx(expected["pass_hat_k"], abs=1e-6)
    assert (run_metrics["episodes"], run_metrics["tasks"]) == (expected["episodes"], expected["tasks"])
    assert results.info.domain == expected["domain"]
    if expected["format"] == "tau1":
        early_ending_counts = [
            run_metrics["endings"].get(ending, 0) for ending in ("agent_error", "max_steps")
        ]
        assert early_ending_counts == [expected["errored"], expected["step_limit"]]
    else:
        assert (run_metrics["endings"], run_metrics["tasks_planned"]) == (
            expected["terminations"],
            expected["tasks_listed"],
        )


@pytest.mark.parametrize("name", EXPECTED)
def test_rescoring_reproduces_the_same_rewards_as_upstream(datasets, name):
    rescoring = rescore_source(RESULTS / name)
    findings = rescoring.build_findings()
    assert findings["counts"]["same"] == EXPECTED[name]["rescore_reproduces"]
    assert metrics(rescoring.rescored)["passed"] == EXPECTED[name]["rescore_successes"]
    assert findings["flips"] == {"to_pass": 0, "to_fail": 0}


@pytest.mark.parametrize("name", [name for name in EXPECTED if "current_tasks" in EXPECTED[name]])
def test_current_tasks_change_the_same_rewards_as_upstream(datasets, name):
    rescoring = rescore_source(RESULTS / name, current_tasks=True)
    counts = dict.fromkeys(("same", "changed", "needs_judge"), 0)
    for row in rescoring.build_findings()["episodes"]:
        criteria = rescoring.rescored.tasks[row["task_id"]].criteria
        # The expected counts exclude every judged task, even if its verdict is recorded or irrelevant.
        is_judged = criteria.nl_assertions and "NL_ASSERTION" in criteria.reward_basis
        counts["needs_judge" if is_judged else row["status"]] += 1
    assert counts == EXPECTED[name]["current_tasks"]


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("name", [name for name in EXPECTED if EXPECTED[name]["episodes"]])
def test_exports_read_back_and_rescore_the_same(datasets, tmp_path, name, format_name):
    results = open_source(RESULTS / name)
    export_results(results, format_name, path := tmp_path / "export")
    ignored = dict.fromkeys(["source", "settings", *(FIELDS_NOT_IN_CSV if format_name == "csv" else ())])
    assert metrics(open_source(path)) | ignored == metrics(results) | ignored
    if format_name != "csv":
        assert rescore_source(path).build_findings()["counts"]["same"] == EXPECTED[name]["rescore_reproduces"]


def evaluate_with_tau2(path, judge_url):
    environment = os.environ | {
        "OPENAI_API_BASE": judge_url,
        "OPENAI_API_KEY": "unused",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }
    command = [TAU2, "evaluate-trajs", path, "-o", path.parent]
    process = subprocess.run(
        command, cwd=path.parent, env=environment, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return json.loads(path.with_name(f"updated_{path.name}").read_text())["simulations"]


@pytest.mark.skipif(not TAU2, reason="set TAUGRID_TEST_TAU2 to the path of τ²'s `tau2` command")
@pytest.mark.parametrize(
    ("name", "count"), [("tau2-retail", 5), ("tau2-airline", 10), ("tau2-telecom", 6), ("tau2-mock", 10)]
)
def test_tau2_gives_an_exported_run_the_same_rewards(datasets, run_evaluation, tmp_path, name, count):
    # τ²'s evaluator raises on this task unless the agent makes the record that it asserts on.
    ids = [
        task_id
        for task_id in load_official_dataset(name).get_split("base")
        if task_id != "create_task_1_with_env_assertions"
    ][:count]
    with start_scripted_model(SHARED / "datasets" / name / "tasks.json") as model:
        # Only retail has judged checks, and the scripted judge identifies a task by the scripted messages.
        roles = ("agent", "user", "judge") if name == "tau2-retail" else ()
        model_settings = {f"{role}_llm": f"openai/{role}" for role in roles}
        model_settings |= {f"{role}_llm_args": {"api_base": model.url} for role in roles}
        solving_run = run_evaluation(name, task_ids=ids, **model_settings or {"agent": "oracle"})
        no_op_run = run_evaluation(name, task_ids=ids, agent="noop")
        episodes = [*solving_run.episodes, *(replace(episode, trial=1) for episode in no_op_run.episodes)]
        combined_run = replace(solving_run, info=replace(solving_run.info, trials=2), episodes=episodes)
        export_results(combined_run, "tau2", path := tmp_path / "results.json")
        graded = evaluate_with_tau2(path, model.url)
    assert {episode.reward for episode in episodes} == {0, 1}
    assert [simulation["reward_info"]["reward"] for simulation in graded] == [
        episode.reward for episode in episodes
    ]
    assert any(simulation["reward_info"]["nl_assertions"] for simulation in graded) == bool(roles)
