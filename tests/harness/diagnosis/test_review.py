"""Tests of LLM review and the review store."""

import asyncio
import json
import signal
import sqlite3
import subprocess
import threading
from contextlib import closing

import pytest

from support.cli import COMMAND, run_cli, run_cli_json
from support.models import build_error_response
from support.result_files import (
    POLICY,
    build_agent_message,
    build_simulation,
    build_tau2_call,
    build_tau2_results,
    build_user_message,
    save_json,
)
from taugrid.diagnosis import open_evidence
from taugrid.diagnosis.review import prompts
from taugrid.diagnosis.review.reviewer import ReviewSettings, review_results
from taugrid.diagnosis.review.store import find_reviews, get_store_path, summarize_reviews
from taugrid_domains.kit.inputs import BadInput

API_KEY = "sk-never-stored-1234"
VERDICT = {
    "summary": "It forgot.",
    "verdict": "fail",
    "confidence": 0.95,
    "at_fault": "agent",
    "mistakes": [
        {"party": "agent", "kind": "misunderstood", "severity": "minor", "position": 1},
        {"party": "agent", "kind": "Missed action", "severity": "critical", "position": 2},
    ],
    "invented_facts": [{"fact": "a dog", "position": 1}],
}


@pytest.fixture(autouse=True)
def isolate_review_store(tmp_path, monkeypatch):
    monkeypatch.setenv("TAUGRID_CACHE", str(tmp_path / "cache"))


def write_results_file(tmp_path, count=3, messages=()):
    simulations = [
        build_simulation(messages, float(trial == 0), trial=trial, said=f"Done {trial}.")
        for trial in range(count)
    ]
    return save_json(tmp_path / "source" / "results.json", build_tau2_results(simulations, trials=count))


def configure_reviewer(models, reply_to_conversation=lambda body: json.dumps(VERDICT), **arguments):
    """Register a mock reviewing model, and return the settings that select it."""

    def reply_to_request(body):
        if body["messages"][0]["content"] == prompts.CONVERSATION:
            return reply_to_conversation(body)
        return json.dumps({"category": "cancellation", "misleading": False})

    models.models["reviewer"] = reply_to_request
    return {
        "llm": "hosted_vllm/reviewer",
        "llm_args": {"api_base": models.url, "num_retries": 0, **arguments},
    }


def build_flags(settings):
    return "--llm", settings["llm"], "--llm-args", json.dumps(settings["llm_args"])


def list_conversation_inputs(models):
    requests = (body["messages"] for body in models.requests["reviewer"])
    return [messages[1]["content"] for messages in requests if messages[0]["content"] == prompts.CONVERSATION]


def run_review(file, settings):
    results = open_evidence(file).results
    stats = asyncio.run(review_results(results, ReviewSettings(**settings)))
    return stats, summarize_reviews(results, find_reviews(results))


def test_review_stores_labels_separately_and_changes_no_reward(models, tmp_path):
    file = write_results_file(tmp_path)
    original_bytes = file.read_bytes()

    summary = run_cli_json("review", file, *build_flags(configure_reviewer(models)))

    assert (summary["label"], summary["verdicts"], summary["agrees_with_reward"]) == (
        "model-labelled",
        {"fail": 3},
        2,
    )
    assert summary["at_fault"] == [{"party": "agent", "how": "missed_action", "episodes": 2}]
    assert [row["reward"] for row in summary["episodes"]] == [1, 0, 0]
    assert [(row["category"], row["episodes"]) for row in summary["categories"]] == [("cancellation", 3)]
    assert (list(file.parent.iterdir()), file.read_bytes()) == ([file], original_bytes)
    moved_file = file.rename(tmp_path / "moved.json")
    assert run_cli_json("diagnose", moved_file)["review"]["graded"] == 3
    text = run_cli("show", moved_file, "0").stdout
    assert "model-labelled" in text
    assert "Invented by the user at 1: a dog" in text


def test_reviewer_input_has_policy_and_arguments_but_no_reasoning_or_reward(models, tmp_path):
    messages = [
        build_agent_message("<think>PRIVATE</think>Which one?"),
        build_user_message("<think>PRIVATE</think>That one."),
        *build_tau2_call("think", {"thought": "PRIVATE"}),
        *build_tau2_call("get_order_details", {"order_id": "#seen"}),
    ]

    run_review(write_results_file(tmp_path, 1, messages), configure_reviewer(models))

    [review_input] = list_conversation_inputs(models)
    assert all(text in review_input for text in (POLICY, "Cancel.", '"order_id":"#seen"', "That one."))
    assert "PRIVATE" not in review_input
    assert "reward" not in review_input


def test_review_is_cached_until_conversation_arguments_or_prompt_change(models, tmp_path, monkeypatch):
    assert run_review(write_results_file(tmp_path), configure_reviewer(models))[0].asked == 4
    assert (
        run_review(write_results_file(tmp_path), configure_reviewer(models, api_key=API_KEY, timeout=9))[
            0
        ].asked
        == 0
    )
    assert run_review(write_results_file(tmp_path, 4), configure_reviewer(models))[0].asked == 1
    assert run_review(write_results_file(tmp_path), configure_reviewer(models, temperature=1))[0].asked == 4
    monkeypatch.setattr(prompts, "CONVERSATION", "Another prompt.")
    assert run_review(write_results_file(tmp_path), configure_reviewer(models))[0].asked == 4


@pytest.mark.parametrize(
    "reply",
    ["A great success.", "", '{"summary": "x", "verdict": "maybe", "at_fault": "none"}', '{"a": ' * 3000],
    ids=["prose", "empty", "no such verdict", "too deep"],
)
def test_invalid_verdict_is_ungraded_and_requested_again(models, tmp_path, reply):
    file = write_results_file(tmp_path, 1)

    _, summary = run_review(file, configure_reviewer(models, lambda body: reply))

    assert (summary["graded"], summary["ungraded"], summary["verdicts"]) == (0, 1, {})
    assert "unreadable" in summary["episodes"][0]["problem"]
    assert run_review(file, configure_reviewer(models))[1]["graded"] == 1


def test_verdict_is_parsed_from_prose_after_one_retry(models, tmp_path):
    pass_verdict = json.dumps(VERDICT | {"verdict": "PASS", "at_fault": "None"})

    def reply_to_conversation(body):
        return "Hm." if len(body["messages"]) == 2 else f'Like {{"a": 1}}:\n```json\n{pass_verdict}\n```'

    [row] = run_review(write_results_file(tmp_path, 1), configure_reviewer(models, reply_to_conversation))[1][
        "episodes"
    ]

    assert (row["verdict"], row["at_fault"]) == ("pass", None)


def test_requests_run_concurrently_up_to_max_concurrency(models, tmp_path):
    barrier, active_requests, concurrency_samples = asyncio.Barrier(3), [], []

    async def reply_to_conversation(body):
        active_requests.append(body)
        concurrency_samples.append(len(active_requests))
        await asyncio.wait_for(barrier.wait(), 60)
        active_requests.pop()
        return json.dumps(VERDICT)

    _, summary = run_review(
        write_results_file(tmp_path, 6),
        configure_reviewer(models, reply_to_conversation) | {"max_concurrency": 3},
    )

    assert (summary["graded"], max(concurrency_samples)) == (6, 3)


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_review_resumes(models, tmp_path, stop_signal):
    file, request_blocked, request_released = (
        write_results_file(tmp_path, 5),
        threading.Event(),
        threading.Event(),
    )

    async def reply_to_conversation(body):
        if len(list_conversation_inputs(models)) == 3:
            request_blocked.set()
            await asyncio.to_thread(request_released.wait, 60)
        return json.dumps(VERDICT)

    command = [
        *COMMAND,
        "review",
        file,
        *build_flags(configure_reviewer(models, reply_to_conversation)),
        "--max-concurrency",
        "1",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert request_blocked.wait(120)
        process.send_signal(stop_signal)
        assert "Traceback" not in process.communicate()[1]
    request_released.set()

    stats, summary = run_review(file, configure_reviewer(models))

    assert (stats.cached, stats.asked, summary["graded"]) == (2, 4, 5)


def test_outage_stops_review_early_and_stores_no_credential(models, tmp_path):
    settings = configure_reviewer(
        models, lambda body: build_error_response(500, f"bad key {API_KEY}"), api_key=API_KEY
    )

    process = run_cli(
        "review", write_results_file(tmp_path, 20), *build_flags(settings), "--max-concurrency", 1, status=1
    )

    assert "0 graded, 6 ungraded, 14 not reviewed" in process.stdout
    assert API_KEY not in process.stdout + process.stderr
    assert all(API_KEY.encode() not in file.read_bytes() for file in get_store_path().parent.glob("reviews*"))


def test_conversation_exceeding_reviewer_context_is_ungraded(models, tmp_path):
    def reply_to_conversation(body):
        is_too_long = "Done 1." in body["messages"][1]["content"]
        return build_error_response(400, "maximum context length") if is_too_long else json.dumps(VERDICT)

    _, summary = run_review(write_results_file(tmp_path), configure_reviewer(models, reply_to_conversation))

    assert [row["verdict"] for row in summary["episodes"]] == ["fail", "ungraded", "fail"]


def test_unknown_model_error_names_llm_flag(models, tmp_path):
    settings = configure_reviewer(models) | {"llm": "hosted_vllm/nobody"}

    assert (
        "Check that --llm is"
        in run_cli("review", write_results_file(tmp_path), *build_flags(settings), status=2).stderr
    )


def test_store_with_unsupported_format_is_rejected(models, tmp_path):
    run_review(write_results_file(tmp_path), configure_reviewer(models))
    with closing(sqlite3.connect(get_store_path())) as connection, connection:
        connection.execute("UPDATE review_store_format SET version = 99")

    with pytest.raises(BadInput, match="format 99"):
        find_reviews(open_evidence(write_results_file(tmp_path)).results)
