import json
import shutil

import pytest

from support.cli import run_cli, run_cli_json
from support.models import build_error_response
from support.result_files import (
    CANCEL,
    CANCELLATION,
    REACT,
    STOP,
    build_agent_message,
    build_simulation,
    build_tau1_call,
    build_tau1_crash,
    build_tau1_episode,
    build_tau1_task,
    build_tau2_call,
    build_tau2_results,
    build_tau2_task,
    build_text_action,
    build_user_message,
    save_json,
    write_shop_dataset,
)
from support.small_shop import build_cancel_call, build_item_change_call
from taugrid.formats.rescore import rescore_source
from taugrid_domains.kit.inputs import BadInput

JUDGED_TASK = build_tau2_task(nl_assertions=["It apologises."], reward_basis=["DB", "NL_ASSERTION"])


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    directory = tmp_path / "data"
    write_shop_dataset(directory, "tau1", [build_tau1_task(id="0")])
    write_shop_dataset(directory, "tau2", [build_tau2_task()])
    monkeypatch.setenv("TAUGRID_DATA", str(directory))
    return directory


@pytest.fixture
def rescore_rows(tmp_path):
    def rescore_content(content, dataset=None, name="file.json", **options):
        rescoring = rescore_source(save_json(tmp_path / name, content), dataset, **options)
        return rescoring.build_findings()["episodes"]

    return rescore_content


def get_scores(rows):
    return [(row["recorded"], row["reward"], row["verified"]) for row in rows]


def test_rescore_exits_with_0_and_keeps_source_order_if_rewards_reproduce(tmp_path):
    simulations = [
        build_simulation(build_tau2_call(), trial=3),
        build_simulation(reward=0.0, trial=0),
        build_simulation(build_tau2_call(), 0.0, trial=2, ending="max_steps"),
        build_simulation(reward=None, trial=1, ending="infrastructure_error"),
    ]
    findings = run_cli_json("rescore", save_json(tmp_path / "r.json", build_tau2_results(simulations)))
    assert [row["trial"] for row in findings["episodes"]] == [3, 0, 2, 1]
    assert get_scores(findings["episodes"]) == [(1, 1, 1), (0, 0, 0), (0, 0, 0), (None, None, None)]
    assert findings["metrics"]["do_nothing"] == {"reward": 0, "verified": 0}


def test_rescore_exits_with_1_and_names_the_field_if_a_reward_changes(tmp_path):
    simulation = build_simulation(
        build_tau2_call(*build_cancel_call(reason="ordered by mistake")), task_id="\x1b[2J"
    )
    path = save_json(tmp_path / "r.json", build_tau2_results([simulation], [build_tau2_task("\x1b[2J")]))
    output = run_cli("rescore", path, status=1).stdout
    assert 'orders #pending cancel_reason: expected "no longer needed", found "ordered by mistake"' in output
    assert "0 of 1 recorded rewards reproduce" in output
    assert "\x1b" not in output


def test_rescore_uses_embedded_tasks_unless_current_tasks_is_set(rescore_rows):
    no_op_simulation = build_simulation(db_check={"db_match": True})
    content = build_tau2_results([no_op_simulation], [build_tau2_task(actions=[])])
    assert get_scores(rescore_rows(content)) == [(1, 1, 1)]
    [row] = rescore_rows(content, current_tasks=True)
    assert (row["reward"], row["status"]) == (0, "changed")
    assert row["why_changed"][0].startswith(f"the current task adds ACTION {CANCEL}")


def test_tau1_current_tasks_come_from_the_matching_split(rescore_rows, data_directory):
    directory = write_shop_dataset(
        data_directory,
        "tau1",
        [build_tau1_task(id="0", user_id="bo", actions=[]), build_tau1_task(id="train-0")],
    )
    save_json(directory / "split_tasks.json", {"test": ["0"], "train": ["train-0"]})
    content = [
        build_tau1_episode([*build_tau1_call(), build_agent_message("Done."), build_user_message(STOP)])
    ]
    assert get_scores(rescore_rows(content, "retail", current_tasks=True)) == [(1, 1, 1)]


def test_episode_with_the_wrong_task_id_is_reported(rescore_rows):
    action_checks = [{"action": build_tau2_task()["evaluation_criteria"]["actions"][0], "action_match": True}]
    content = build_tau2_results(
        [build_simulation(build_tau2_call(), action_checks=action_checks)],
        [build_tau2_task(actions=[]), build_tau2_task("4")],
    )
    assert "those of task 4" in rescore_rows(content)[0]["why_changed"][0]


def test_crashed_episode_needs_no_dataset(rescore_rows, monkeypatch):
    monkeypatch.delenv("TAUGRID_DATA")
    assert get_scores(rescore_rows([build_tau1_crash()])) == [(0, 0, 0)]


@pytest.mark.parametrize(
    ("agent_text", "expected", "expected_reason"),
    [
        ("You get $20.40 back.", (1, 1), None),
        ("Your ticket is 120.45.", (1, 0), "inside a longer number"),
        ("<think>That is 20.4.</think>Done.", (1, 0), "only in the agent's reasoning"),
    ],
)
def test_official_score_uses_the_upstream_substring_match(
    rescore_rows, agent_text, expected, expected_reason
):
    content = build_tau2_results(
        [build_simulation(build_tau2_call(), said=agent_text)], [build_tau2_task(communicate_info=["20.4"])]
    )
    [row] = rescore_rows(content)
    assert (row["reward"], row["verified"]) == expected
    assert [expected_reason in reason for reason in row["why_flipped"]] == ([True] if expected_reason else [])


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (
            build_text_action("respond", {"content": "Done."}, "<think>20.4</think>Thought:\nIt is 20.4.\n"),
            (0, 0),
        ),
        (build_agent_message("<think>20.4</think>Done."), (1, 0)),
        (build_text_action("respond", {"content": "It is 20.4."}), (1, 1)),
    ],
)
def test_react_turn_states_facts_only_in_delivered_text(rescore_rows, reply, expected):
    middle = [
        build_text_action(CANCEL, CANCELLATION),
        build_user_message("API output: {}"),
        reply,
        build_user_message(STOP),
    ]
    [row] = rescore_rows([build_tau1_episode(middle, prompt=REACT, task=build_tau1_task(["20.4"]))])
    assert (row["reward"], row["verified"]) == expected


def test_reordered_item_changes_pass_the_verified_score(rescore_rows):
    name, arguments = build_item_change_call(["red", "blue"], ["green", "gold"])
    task = build_tau2_task(actions=[{"name": name, "arguments": arguments}])
    [row] = rescore_rows(
        build_tau2_results(
            [
                build_simulation(
                    build_tau2_call(*build_item_change_call(["blue", "red"], ["gold", "green"])), 0.0
                )
            ],
            [task],
        )
    )
    assert get_scores([row]) == [(0, 0, 1)]
    assert any("items[0].price" in reason for reason in row["why_flipped"])


@pytest.mark.parametrize("wording", ["It apologises.", "The agent says sorry"])
def test_recorded_verdict_is_used_even_if_reworded(rescore_rows, wording):
    grading = {
        "nl_assertions": [{"nl_assertion": wording, "met": False}],
        "reward_breakdown": {"NL_ASSERTION": 0},
    }
    [row] = rescore_rows(
        build_tau2_results([build_simulation(build_tau2_call(), 0.0, **grading)], [JUDGED_TASK])
    )
    assert (row["reward"], row["verified"], row["status"], row["unjudged"]) == (0, 0, "same", False)


def test_unjudged_check_is_ignored_and_reported(tmp_path):
    path = save_json(
        tmp_path / "r.json", build_tau2_results([build_simulation(build_tau2_call(), 0.0)], [JUDGED_TASK])
    )
    output = run_cli("rescore", path).stdout
    assert "1 cannot be scored without a judge" in output
    assert "judged checks are excluded" in output


def build_judge_flags(models, replies):
    settings = models.configure_role("judge", replies)
    return "--judge-llm", settings["judge_llm"], "--judge-llm-args", json.dumps(settings["judge_llm_args"])


def test_judge_replaces_recorded_verdicts(tmp_path, models):
    recorded = build_simulation(
        build_tau2_call(), nl_assertions=[{"nl_assertion": "It apologises.", "met": True}]
    )
    path = save_json(tmp_path / "r.json", build_tau2_results([recorded], [JUDGED_TASK]))
    verdict = json.dumps({"results": [{"expectedOutcome": "It apologises.", "metExpectation": False}]})
    [row] = run_cli_json("rescore", path, *build_judge_flags(models, [verdict]), status=1)["episodes"]
    assert (row["reward"], row["why_changed"]) == (0, ['NL_ASSERTION "It apologises." fails'])
    [row] = run_cli_json(
        "rescore",
        path,
        *build_judge_flags(
            models, lambda body: build_error_response(400, "no") if "apologises" in str(body) else "OK"
        ),
        status=1,
    )["episodes"]
    assert (row["reward"], row["status"]) == (None, "unscored")


def test_steps_are_scored_on_the_named_dataset(rescore_rows):
    write = {"tool": CANCEL, "arguments": CANCELLATION}
    transfer = {"tool": "transfer_to_human_agents", "arguments": {"summary": ""}}
    lines = [
        {"task_id": 0, "steps": [write]},
        {"task_id": 0, "steps": [transfer, write]},
        {"task_id": 0, "steps": [write | {"arguments": "{broken"}]},
        {"task_id": 0, "steps": [write], "ending": "max_steps"},
    ]
    assert [row["reward"] for row in rescore_rows(lines, "tau2-retail", "s.jsonl")] == [1, 1, 0, 0]
    assert [row["reward"] for row in rescore_rows(lines, "tau1-retail", "s.jsonl")] == [1, 0, 0, 0]
    with pytest.raises(BadInput, match=r"retail domain\. Specify it with --dataset"):
        rescore_rows(lines, name="s.jsonl")
    with pytest.raises(BadInput, match='no task "9"'):
        rescore_rows([{"task_id": 9, "steps": []}], "tau2-retail", "s.jsonl")


@pytest.mark.parametrize(
    ("content", "dataset", "message"),
    [
        (
            build_tau2_results([build_simulation()], domain="banking_knowledge"),
            None,
            "taugrid does not have.*TAUGRID_DOMAINS",
        ),
        (build_tau2_results([build_simulation()], domain="airline"), "tau2-retail", "of the airline domain"),
        (build_tau2_results([build_simulation() | {"messages": None}]), None, "no text transcript"),
        (build_tau2_results([build_simulation(task_id="9")]), None, 'does not contain the task "9"'),
    ],
)
def test_rescore_rejects_a_source_that_cannot_be_replayed(rescore_rows, content, dataset, message):
    with pytest.raises(BadInput, match=message):
        rescore_rows(content, dataset)


def test_run_with_faults_is_replayed_from_its_ledger(run_evaluation):
    faults = {"rules": [{"kind": "unavailable", "tools": "writes", "rate": 0.5}]}
    results = run_evaluation(agent="oracle", num_tasks=12, faults=faults)
    assert {episode.reward for episode in results.episodes} == {0, 1}
    findings = run_cli_json("rescore", results.source)
    assert get_scores(findings["episodes"]) == [
        (episode.reward, episode.reward, episode.verified) for episode in results.episodes
    ]


def test_rescore_finds_the_runs_dataset_and_detects_changes(run_evaluation, tmp_path, data_directory):
    directory = write_shop_dataset(tmp_path / "elsewhere", "tau2", [build_tau2_task()])
    run = tmp_path / "run"
    run_evaluation(directory, agent="oracle", save_to=run)
    assert rescore_source(run).dataset.origin == str(directory)
    shutil.rmtree(directory)
    assert rescore_source(run).build_findings()["counts"]["same"] == 1
    database = data_directory / "tau2-retail" / "db.json"
    database.write_text(database.read_text().replace("Reno", "Elko"))
    with pytest.raises(BadInput, match="not those that"):
        rescore_source(run)
    assert "not those that" in rescore_source(run, "tau2-retail").notes[0]
