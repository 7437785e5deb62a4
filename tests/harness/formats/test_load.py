import gzip
import json
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.cli import run_cli, run_cli_json
from support.executors import ARBITRARY_JSON
from support.result_files import (
    ACT,
    CANCEL,
    CANCELLATION,
    POLICY,
    REACT,
    STOP,
    build_agent_message,
    build_simulation,
    build_tau1_call,
    build_tau1_crash,
    build_tau1_episode,
    build_tau2_call,
    build_tau2_results,
    build_tau2_task,
    build_text_action,
    build_user_message,
    save_json,
)
from taugrid.analysis.metrics import metrics
from taugrid.formats import files
from taugrid.formats.load import open_source
from taugrid.schema.messages import Result
from taugrid_domains.kit.inputs import BadInput

DONE = [build_agent_message("Done."), build_user_message(STOP)]


@pytest.fixture
def load_content(tmp_path):
    return lambda content, name="file.json": open_source(save_json(tmp_path / name, content))


def summarize_transcript(episode):
    return [
        ("result", message.tool, message.content)
        if isinstance(message, Result)
        else (message.side, message.text, [call.name for call in message.calls])
        for message in episode.transcript
        if not message.given
    ]


@pytest.mark.parametrize(
    ("strategy", "prompt", "middle"),
    [
        ("tool-calling", POLICY, [*build_tau1_call(), *DONE]),
        ("few-shot", f"{POLICY}\n\nExample 1:\nuser: Hello", [*build_tau1_call(), *DONE]),
        ("act", ACT, [build_text_action(CANCEL, CANCELLATION), build_user_message("API output: {}"), *DONE]),
        (
            "react",
            REACT,
            [
                build_text_action(CANCEL, CANCELLATION, "Thought:\nCancel it.\n"),
                build_user_message("API output: {}"),
                build_text_action("respond", {"content": "Done."}, "Thought:\nSay so.\n"),
                build_user_message(STOP),
            ],
        ),
    ],
)
def test_tau1_messages_get_the_correct_side_for_every_strategy(load_content, strategy, prompt, middle):
    results = load_content([build_tau1_episode(middle, prompt=prompt)])
    assert (results.info.agent, results.info.dataset, results.info.policy) == (
        strategy,
        "tau1-retail",
        POLICY,
    )
    assert summarize_transcript(results.episodes[0]) == [
        ("user", "Cancel my order.", []),
        ("agent", None, [CANCEL]),
        ("result", CANCEL, "{}"),
        ("agent", "Done.", []),
        ("user", STOP, []),
    ]


def test_tau1_user_message_that_resembles_a_tool_result_stays_a_user_turn(load_content):
    results = load_content(
        [
            build_tau1_episode(
                [build_agent_message("```json\n{}\n```"), build_user_message("API output: hello")], prompt=ACT
            )
        ]
    )
    assert summarize_transcript(results.episodes[0])[1:] == [
        ("agent", "```json\n{}\n```", []),
        ("user", "API output: hello", []),
    ]


def test_tau1_reasoning_is_separated_and_raw_text_is_kept(load_content):
    raw_message = build_text_action("respond", {"content": "Done."}, "<think>hm</think>\nThought:\nSay so.\n")
    episode = load_content(
        [build_tau1_episode([raw_message, build_user_message(f"<think>{STOP}</think>Thanks")], prompt=REACT)]
    ).episodes[0]
    agent_turn, user_turn = episode.transcript[-2:]
    assert (agent_turn.text, agent_turn.reasoning, agent_turn.raw) == (
        "Done.",
        "hm\n\nSay so.",
        raw_message["content"],
    )
    assert (user_turn.text, user_turn.reasoning) == ("Thanks", STOP)
    assert episode.ending == "user_stop"


def test_tau1_unexecuted_calls_are_dropped(load_content):
    request, response = build_tau1_call("get_order_details", {"order_id": "#pending"})
    request["tool_calls"] += build_tau1_call()[0]["tool_calls"]
    episode = load_content([build_tau1_episode([request, response, *DONE])]).episodes[0]
    assert summarize_transcript(episode)[1] == ("agent", None, ["get_order_details"])


def test_tau1_endings_are_inferred_and_a_crash_scores_zero(load_content):
    results = load_content(
        [
            build_tau1_episode(build_tau1_call("transfer_to_human_agents", {"summary": ""})),
            build_tau1_episode(build_tau1_call(), 0.0, task_id=1, graded=False),
            build_tau1_crash("401 for https://me:hunter2hunter2@host/v1 with sk-abcdefghijklmnop", task_id=2),
            build_tau1_crash("This model's maximum context length is 8 tokens", task_id=3),
        ]
    )
    assert [episode.ending for episode in results.episodes] == [
        "transferred",
        "max_steps",
        "agent_error",
        "context_overflow",
    ]
    assert metrics(results)["pass_hat_k"] == {"1": 0.25}
    assert results.episodes[2].problem == "401 for https://[hidden]host/v1 with [hidden]"


def test_tau1_domain_is_inferred_from_tools_then_policy(load_content):
    def infer_domain(tool, prompt):
        task = {"instruction": "", "actions": [{"name": tool, "kwargs": {}}]}
        return load_content([build_tau1_episode(DONE, task=task, prompt=prompt)]).info.domain

    assert infer_domain("book_reservation", "Be kind.") == "airline"
    assert infer_domain("get_user_details", "# Airline Agent Policy") == "airline"
    assert infer_domain("get_user_details", "Be kind.") is None
    assert load_content([build_tau1_crash()]).info.domain is None


def test_tau1_models_come_from_the_file_name_and_a_subset_is_labelled(load_content):
    name = "tool-calling-gpt-4.1-mini-0.0_range_0--1_user-gpt-4o-llm_0102030405.json"
    info = load_content([build_tau1_episode(DONE, 0.9)], name).info
    assert (info.agent_llm, info.user_llm, info.user) == ("gpt-4.1-mini", "gpt-4o", "llm")
    assert "neither 0 nor 1" in info.labels[0]
    assert "115" in info.labels[1]


def test_partial_tau2_file_reports_coverage_and_leaves_outages_unscored(load_content):
    simulations = [
        build_simulation(),
        build_simulation(reward=0.0, trial=1),
        build_simulation(task_id="1", ending="infrastructure_error"),
    ]
    run_metrics = metrics(
        load_content(
            build_tau2_results(simulations, [build_tau2_task(task_id) for task_id in "012"], trials=2),
            "r.json.gz",
        )
    )
    assert [run_metrics[name] for name in ("planned", "episodes", "scored", "tasks")] == [6, 3, 2, 1]
    assert run_metrics["pass_hat_k"] == {"1": 0.5, "2": 0.0}
    assert (run_metrics["verified_pass_hat_k"], run_metrics["do_nothing"]) == ({}, None)


def test_tau2_keeps_calls_of_both_sides_and_model_usage(load_content):
    simulation = build_simulation(build_tau2_call("toggle_data", {}, "user")) | {"agent_cost": 0.25}
    simulation["messages"][-2] |= {
        "usage": {"prompt_tokens": 7, "completion_tokens": 2},
        "raw_data": {"choices": [{"message": {"reasoning_content": "hm"}}]},
    }
    results = load_content(build_tau2_results([simulation], domain="telecom-workflow"))
    episode = results.episodes[0]
    assert results.info.dataset == "tau2-telecom"
    assert [(message.side, message.given) for message in episode.transcript[:4]] == [
        ("agent", True),
        *[("user", False)] * 3,
    ]
    assert episode.transcript[-2].reasoning == "hm"
    assert (episode.usage["agent"].prompt_tokens, episode.usage["agent"].cost) == (7, 0.25)


@pytest.mark.parametrize("entry", ["", "results.json"])
def test_tau2_directory_is_read_in_index_order(tmp_path, entry):
    header = build_tau2_results([], trials=3)
    del header["simulations"]
    save_json(
        tmp_path / "results.json",
        header | {"simulation_index": [{"id": name} for name in ("z", "lost", "a")]},
    )
    save_json(tmp_path / "simulations" / "z.json", build_simulation())
    save_json(tmp_path / "simulations" / "a.json", build_simulation(reward=0.0, trial=2))
    results = open_source(tmp_path / entry)
    assert [(episode.trial, episode.reward) for episode in results.episodes] == [(0, 1.0), (2, 0.0)]
    assert "1 of its listed" in results.info.labels[0]
    shutil.rmtree(tmp_path / "simulations")
    with pytest.raises(BadInput, match="Copy that directory too"):
        open_source(tmp_path / entry)


def test_run_is_read_from_its_database_path(run_evaluation, tmp_path):
    results = run_evaluation(agent="oracle", num_tasks=2, save_to=tmp_path / "run")
    assert open_source(tmp_path / "run" / "run.sqlite").episodes == results.episodes
    assert len(results.episodes) == 2


def test_metrics_needs_no_dataset_labels_ground_truth_agents_and_hides_keys(tmp_path):
    content = build_tau2_results(
        [build_simulation()], agent_implementation="llm_agent_gt", api_key="sk-secret-1234", temperature=0.5
    )
    process = run_cli("metrics", save_json(tmp_path / "r.json", content), "--json")
    run_metrics = json.loads(process.stdout)
    assert (run_metrics["pass_hat_k"], run_metrics["labels"]) == ({"1": 1.0}, ["sees the answer"])
    assert run_metrics["settings"]["agent_llm_args"] == {"temperature": 0.5}
    assert "taugrid rescore" in process.stderr


@pytest.mark.parametrize(
    ("content", "name"), [([], "a.json"), (build_tau2_results([]), "a.json"), ([], "a.jsonl")]
)
def test_source_without_episodes_has_no_score(tmp_path, content, name):
    path = save_json(tmp_path / name, content)
    assert run_cli_json("metrics", path)["pass_hat_k"] == {}
    assert "no score" in run_cli("rescore", path).stdout


@pytest.mark.parametrize("name", ["steps.jsonl", "steps.jsonl.gz", "steps.txt"])
def test_step_file_is_detected_by_content(tmp_path, name):
    steps = [{"tool": CANCEL, "arguments": CANCELLATION}, {"say": "Ça y est."}]
    text = "\r\n".join(json.dumps({"task_id": 7, "steps": steps, "reward": reward}) for reward in (1, 0))
    data = text.encode("utf-8-sig")
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    results = open_source(tmp_path / name)
    assert results.info.domain == "retail"
    assert [(episode.task_id, episode.trial, episode.reward) for episode in results.episodes] == [
        ("7", 0, 1),
        ("7", 1, 0),
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b'[{"task_id": 0,', "is truncated"),
        (b'{"hello": 1}', "contains no results"),
        (b"[" * 5000, "not valid JSON"),
        (b"\xff\xfe[\x00", "not UTF-8"),
        (gzip.compress(b"[]" * 500)[:-9], "damaged gzip"),
        (b'{"task_id": 0, "steps": [{"tool": "x", "args": {}}]}', 'has "args" and no "arguments"'),
        (b"SQLite format 3\0", "run.sqlite"),
        (b'[{"task_id": 0, "traj": []}]', "episode 1: reward: Field required"),
        (json.dumps(build_tau2_results([{"task_id": "0"}])).encode(), "simulation 1: termination_reason"),
        (
            b'{"task_id": 0, "steps": []}\n{"task_id": 0, "steps": [{}]}',
            'line 2: steps.0: a step needs "say"',
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_file_is_rejected_with_the_cause(tmp_path, data, message):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(BadInput, match=message):
        open_source(tmp_path / "file")


def test_missing_file_and_directory_without_results_are_rejected(tmp_path):
    assert "cannot read" in run_cli("metrics", tmp_path / "nothing.json", status=2).stderr
    assert "contains neither" in run_cli("metrics", tmp_path, status=2).stderr


@pytest.mark.parametrize("name", ["big.json", "big.json.gz"])
def test_uncompressed_size_is_limited(load_content, monkeypatch, name):
    content = [build_tau1_crash("x" * 5000)]
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", len(json.dumps(content)))
    assert len(load_content(content, name).episodes) == 1
    with pytest.raises(BadInput, match="the limit"):
        load_content([*content, {}], name)


def corrupt_value(value, draw):
    """Return `value` with one element, at any depth, replaced by arbitrary JSON."""
    if not (value and isinstance(value, dict | list)) or draw(st.integers(0, 9)) == 9:
        return draw(ARBITRARY_JSON)
    copy = value.copy()
    key = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    copy[key] = corrupt_value(copy[key], draw)
    return copy


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_corrupted_file_is_read_or_rejected_without_a_crash(load_content, data):
    valid_contents = [
        [build_tau1_episode([*build_tau1_call(), *DONE])],
        [
            build_tau1_episode(
                [build_text_action(CANCEL, CANCELLATION), build_user_message("API output: {}")], prompt=ACT
            )
        ],
        build_tau2_results([build_simulation(build_tau2_call(), db_check={"db_match": True})]),
    ]
    try:
        run_metrics = metrics(
            load_content(corrupt_value(data.draw(st.sampled_from(valid_contents)), data.draw))
        )
    except BadInput as error:
        assert "file.json" in str(error)
    else:
        assert run_metrics["scored"] <= run_metrics["planned"]
