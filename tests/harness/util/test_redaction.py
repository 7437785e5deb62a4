"""Credentials are redacted at each output boundary, and ordinary data is not."""

import json
import logging
import sqlite3
import string
from contextlib import closing
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import JSONResponse

import taugrid
from support.cli import run_cli
from support.shop_runs import build_shop_task
from taugrid.runner.request_log import RequestLog
from taugrid.schema.episode import Episode, Interruption
from taugrid.schema.messages import Result, Turn
from taugrid.schema.results import RunInfo
from taugrid.store.run_store import open_store
from taugrid.util.log_redaction import redact_logs
from taugrid.util.redaction import redact_secrets, register_secrets, remove_secrets

SECRET = "Zq7hunter2Xv"
URL = f"postgresql://app:{SECRET}@db.test:5432/shop"


@pytest.mark.parametrize(
    "text",
    [
        URL,
        f"redis://:{SECRET}@cache.test",
        f"mongodb+srv://app:a@b/{SECRET}@db.test/shop",
        f"https://{SECRET}@git.test/repository",
        f"https://models.test/v1?code={SECRET}",
        URL.replace("/", r"\/"),
        f"next={quote(URL, safe='')}",
        f"cannot reach postgresql://app:{SECRET}",
        f"cannot reach 'postgresql://app:{SECRET}...'",
        f"host=db.test password={SECRET} dbname=shop",
        f"host=db.test password = 'two {SECRET}'",
        f"Server=db.test;Pwd={SECRET};",
        f"PGPASSWORD={SECRET}",
        json.dumps({"api_key": SECRET}),
        json.dumps(json.dumps({"password": SECRET})),
        repr({"x-api-key": SECRET}),
        f"Incorrect API key provided: {SECRET}.",
        f"Authorization: Token {SECRET}",
        repr([(b"authorization", f"Token {SECRET}".encode())]),
        f"sent Bearer {SECRET}",
        f"sent Basic {SECRET}==",
        f"sk-{SECRET}",
    ],
)
def test_credential_syntax_is_redacted_once(text):
    redacted = redact_secrets(text)
    assert "hunter2" not in redacted
    assert redact_secrets(redacted) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://USER:PASSWORD@HOST:PORT/NAME",
        "the run store at postgresql://app@db.test:5432/shop does not answer",
        "no server answers at http://localhost:8000",
        "no server answers at http://[::1]:8000",
        '{"url":"http://localhost:8000","email":"mia@example.com"}',
        "max_tokens=4096, input_cost_per_token=0.000001",
        "AuthenticationError: Incorrect credentials. Set TAUGRID_TOKEN to its token.",
        "unknown key: temperature",
        "it refuses our token: expired",
        "Basic economy cannot be changed for task-12345678 or credit_card_9513926",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert redact_secrets(text) == text


@given(st.text(string.ascii_letters + string.digits + '/+="\\é&%', min_size=16, max_size=40), st.data())
def test_known_secret_is_redacted_when_encoded_or_truncated(suffix, data):
    secret = f"Zq7{suffix}"
    length = data.draw(st.integers(8, len(secret)))
    arguments = {"api_key": secret}
    for encoded_secret in (secret, quote(secret, safe=""), json.dumps(secret)[1:-1]):
        assert redact_secrets(f"refused <{encoded_secret}>", arguments) == "refused <[hidden]>"
    assert redact_secrets(f"refused {secret[:length]}", arguments) == "refused [hidden]"
    assert redact_secrets(f"...{secret[-length:]} refused", arguments) == "...[hidden] refused"


def test_environment_changes_are_detected(monkeypatch, tmp_path):
    text = f"{SECRET} in {tmp_path} for postgresql"
    assert redact_secrets(text) == text
    monkeypatch.setenv("SHOP_DATABASE", URL)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path))
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    assert redact_secrets(text) == f"[hidden] in {tmp_path} for postgresql"


def test_remove_secrets_drops_credentials_and_keeps_settings():
    settings = {"stop": "password: x", "table": "sqlite:///shop?mode=ro", "json": '{"top_k":  1}'}
    assert remove_secrets(settings) == settings
    values_with_secrets = [URL, f"host=db.test password={SECRET}", json.dumps({"api_key": SECRET})]
    assert SECRET not in str(remove_secrets(values_with_secrets))


def test_store_redacts_diagnostics_and_keeps_transcripts(tmp_path):
    transcript = [Turn("My password: Tr0ub4dor-3"), Result("ftp://mia:Tr0ub4dor-3@files.test")]
    interruptions = [Interruption("agent_outage", URL, 0, True)]
    with open_store(tmp_path, write=True) as store:
        store.save_run_info(RunInfo(settings={"agent_llm_args": {"database": URL}}), {"0": build_shop_task()})
        store.add_episode(
            Episode("0", 0, "agent_error", URL, 0.0, interruptions=interruptions, transcript=transcript)
        )
    assert SECRET.encode() not in (tmp_path / "run.sqlite").read_bytes()
    [episode] = taugrid.load(tmp_path).episodes
    assert (episode.problem, episode.transcript) == ("postgresql://[hidden]db.test:5432/shop", transcript)

    with closing(sqlite3.connect(tmp_path / "run.sqlite")) as connection, connection:
        connection.execute("UPDATE run_episodes SET summary = json_set(summary, '$.problem', ?)", [URL])
    assert taugrid.load(tmp_path).episodes == [episode]


def test_request_log_redacts_error_bodies_and_keeps_messages(tmp_path):
    register_secrets({"api_key": "registered-0123456789"})
    message = {"role": "assistant", "content": "Your password: Tr0ub4dor-3"}
    error = {"message": f"registered-0123456789 cannot use {URL}"}
    request_log = RequestLog(tmp_path, "0", 0, keep_all=True)
    request_log.add_request("agent", {"messages": [message]}, {"error": error})
    request_log.add_request("agent", {"messages": []}, {"choices": [{"message": message, "error": error}]})
    request_log.write_file(append=False)
    first, second = map(json.loads, next(tmp_path.glob("requests/*")).read_text().splitlines())
    expected = {"message": "[hidden] cannot use postgresql://[hidden]db.test:5432/shop"}
    assert (first["request"], first["reply"]) == ({"messages": [message]}, {"error": expected})
    assert second["reply"] == {"choices": [{"message": message, "error": expected}]}


def test_log_records_and_their_tracebacks_are_redacted(caplog):
    redact_logs("redaction_test")
    logging.getLogger("redaction_test.child").error("cannot use %s", URL, exc_info=ValueError(URL))
    assert SECRET not in caplog.text
    assert caplog.text.count("[hidden]") == 2


@pytest.mark.parametrize(
    "arguments", [["metrics", f"password={SECRET}"], ["data", "list", "--api-key", SECRET]]
)
def test_command_errors_are_redacted(arguments):
    stderr = run_cli(*arguments, status=2).stderr
    assert SECRET not in stderr
    assert "[hidden]" in stderr


def test_key_in_model_arguments_is_not_stored_when_an_error_body_quotes_it(run_evaluation, models, tmp_path):
    settings = models.configure_role(
        "agent", [JSONResponse({"error": {"message": "refused opaque-0123456789"}})]
    )
    settings["agent_llm_args"]["api_key"] = "opaque-0123456789"
    directory = tmp_path / "run"
    run_evaluation(
        user="scripted", num_tasks=1, max_retries=0, verbose_logs=True, save_to=directory, **settings
    )
    stored_bytes = b"".join(file.read_bytes() for file in directory.rglob("*.*"))
    assert b"refused [hidden]" in stored_bytes
    assert b"0123456789" not in stored_bytes
