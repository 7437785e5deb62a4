"""The run store: what it stores, and how a second invocation resumes it."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import taugrid
from support.models import build_error_response, build_tool_calls
from support.shop_runs import CANCEL, STOP, build_shop_task, write_shop
from taugrid import BadInput
from taugrid.store.directory import lock_run_directory


@pytest.fixture
def shop(tmp_path):
    return write_shop(tmp_path / "shop", *(build_shop_task(CANCEL, id=str(number)) for number in range(20)))


@pytest.fixture
def run_shop(run_evaluation, shop, tmp_path):
    return lambda **settings: run_evaluation(
        shop, **{"agent": "oracle", "save_to": tmp_path / "run"} | settings
    )


def test_resume_with_more_trials_keeps_stored_episodes(run_shop):
    first = run_shop().episodes
    second = run_shop(num_trials=2, max_concurrency=1).episodes
    assert (second[:20], len(second)) == (first, 40)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed: was 300, is now 1"),
        ({"agent": "noop"}, 'agent: was "oracle", is now "noop"'),
        ({"num_tasks": 3}, "num_tasks: was 20, is now 3"),
        ({"max_steps": 50}, "max_steps: was 200, is now 50"),
        ({"faults": "flaky"}, "faults: was null"),
        ({"num_trials": 1}, "num_trials: was 2, is now 1"),
    ],
)
def test_changed_settings_are_rejected_by_name(run_shop, change, message):
    before = run_shop(num_trials=2)
    with pytest.raises(BadInput, match=message):
        run_shop(**{"num_trials": 2} | change)
    assert taugrid.load(before.source).info == before.info


@pytest.mark.parametrize(
    ("file", "message"), [("policy.md", "policy"), ("tasks.json", "tasks"), ("db.json", "data")]
)
def test_edited_content_is_rejected_by_name(run_shop, shop, file, message):
    run_shop()
    text = (shop / file).read_text()
    (shop / file).write_text(text.replace("kind", "curt").replace("help", "aid").replace("Reno", "Elko"))
    with pytest.raises(BadInput, match=f"{message}: the content has changed"):
        run_shop()


def test_policy_saved_on_windows_is_the_same_policy(run_shop, shop):
    first = run_shop()
    (shop / "policy.md").write_bytes(
        b"\xef\xbb\xbf" + (shop / "policy.md").read_bytes().replace(b"\n", b"\r\n")
    )
    assert run_shop().episodes == first.episodes


def test_persistent_outage_stops_the_run_and_resume_completes_it(run_shop, models):
    settings = {"agent": "tool-calling", "user": "scripted", "max_concurrency": 1, "max_retries": 0}
    stopped = taugrid.metrics(
        run_shop(**settings, **models.configure_role("agent", [build_error_response(503, "Down.")]))
    )
    assert (stopped["planned"], stopped["episodes"], stopped["scored"], stopped["pass_hat_k"]) == (
        20,
        6,
        0,
        {},
    )
    resumed = taugrid.metrics(run_shop(**settings, **models.configure_role("agent", ["No."])))
    assert (resumed["episodes"], resumed["scored"], resumed["endings"]) == (20, 20, {"user_stop": 20})


def test_no_credential_is_stored_even_when_a_server_quotes_it(episode, models, tmp_path, monkeypatch):
    monkeypatch.setenv("HOSTED_VLLM_API_KEY", "from-the-environment")
    agent = models.configure_role(
        "agent",
        [],
        api_key="given-as-argument",
        extra_headers={"X-Team": "in-a-header"},
        extra_body={"access_token": "in-the-body"},
        max_tokens=77,
    )
    agent["agent_llm_args"]["api_base"] += "?code=in-the-query"
    secrets = ["from-the-environment", "given-as-argument", "in-a-header", "in-the-query", "in-the-body"]
    replies = [build_tool_calls(CANCEL), build_error_response(403, f"Bad: {secrets}")]
    record = episode(replies, ["Hello.", STOP], **agent, save_to=tmp_path / "run", verbose_logs=True)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())
    assert "Bad: ['[hidden]'" in record.problem
    assert b'"max_tokens":77' in stored
    assert [secret for secret in secrets if secret.encode() in stored] == []


def test_run_directory_allows_one_writer(run_shop, tmp_path):
    with lock_run_directory(tmp_path / "run"), pytest.raises(BadInput, match="another taugrid"):
        run_shop()


def test_finished_run_is_one_file(run_shop, tmp_path):
    record = run_shop()
    (tmp_path / "copy").mkdir()
    shutil.copy(tmp_path / "run" / "run.sqlite", tmp_path / "copy")
    assert taugrid.load(tmp_path / "copy").episodes == record.episodes


def test_store_from_a_later_release_is_rejected_untouched(run_shop, tmp_path):
    run_shop()
    with closing(sqlite3.connect(tmp_path / "run" / "run.sqlite")) as database, database:
        database.execute("UPDATE run_store_format SET version = 99")
    for open_run in (run_shop, lambda: taugrid.load(tmp_path / "run")):
        with pytest.raises(BadInput, match="format 99"):
            open_run()


def test_default_directory_is_reused_only_while_unfinished(run_shop, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {
        "agent": "tool-calling",
        "user": "scripted",
        "save_to": None,
        "max_retries": 0,
        "num_tasks": 1,
    }
    replies = [build_error_response(503, "Down."), "No."]
    directories = [run_shop(**settings, **models.configure_role("agent", replies)).source for _ in range(3)]
    assert directories[0] == directories[1] != directories[2]


@pytest.mark.parametrize(
    ("mode", "roles"), [("latest", ["user", "agent"]), ("all", ["user", "agent", "agent", "user"])]
)
def test_verbose_logs_keep_the_requests(episode, tmp_path, mode, roles):
    episode(
        [build_tool_calls(CANCEL), "Done."], verbose_logs=True, llm_log_mode=mode, save_to=tmp_path / "run"
    )
    lines = (tmp_path / "run" / "requests" / "task-0-trial-0.jsonl").read_text().splitlines()
    assert [json.loads(line)["role"] for line in lines] == roles
