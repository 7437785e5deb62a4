"""The local backend, against mock model servers."""

import asyncio
import csv
import signal
import subprocess
import time

import pytest

import taugrid as api
from support.cli import COMMAND, run_cli, run_cli_json
from support.models import build_error_response, start_fake_models, start_scripted_model
from support.reference import REPOSITORY
from support.shop_runs import STOP


def build_model_entry(server, name, **overrides):
    return {"model": f"hosted_vllm/{name}", "api_base": server.url, **overrides}


def reply_as_user(request):
    return STOP if len(request["messages"]) > 2 else "Hello."


@pytest.fixture
def write_chat_sweep(models, write_sweep):
    """Writes a sweep of two agents that call no tools. Each episode uses 3 requests and 330 tokens."""
    models.models |= {"a": ["Goodbye."], "b": ["Goodbye."], "user": reply_as_user}

    def write_file(settings=None, **sections):
        entries = {name: build_model_entry(models, name) for name in models.models}
        settings = {"user_llm": "user", "probe": False} | (settings or {})
        return write_sweep(settings, **{"models": entries, "matrix": {"agent_llm": ["a", "b"]}} | sections)

    return write_file


def test_fault_curve_example_writes_a_table_and_a_report(tmp_path):
    result = run_cli("sweep", REPOSITORY / "examples/sweeps/fault-curve.yaml", cwd=tmp_path)
    assert "12 runs, 480 of 480 episodes scored" in result.stdout
    directory = tmp_path / "runs" / "fault-curve"
    with (directory / "table.csv").open(encoding="utf-8-sig") as file:
        rows = {(row["agent"], row["fault_intensity"]): row for row in csv.DictReader(file)}
    assert float(rows["oracle", "2"]["pass^1"]) < float(rows["oracle", "0"]["pass^1"]) == 1
    assert rows["oracle", "2"]["against_best"] == "worse"
    assert float(rows["oracle-careful", "2"]["pass^1"]) == 1
    assert "Success against fault intensity" in (directory / "report.html").read_text()
    assert len(run_cli_json("metrics", directory)["runs"]) == 12


def test_killed_sweep_of_text_and_tool_agents_resumes(write_sweep, fresh_retail, tmp_path):
    (tmp_path / "tasks.json").write_bytes(fresh_retail.files["tasks.json"])
    with start_scripted_model(tmp_path / "tasks.json", "--alias=both=either", "--latency=0.01") as model:
        path = write_sweep(
            {"dataset": "fresh-retail", "num_tasks": 10, "num_trials": 2, "user_llm": "both", "probe": False},
            models={"both": build_model_entry(model, "both", max_concurrency=4)},
            matrix={"agent_llm": ["both"], "agent": ["act", "react", "tool-calling"]},
        )
        with subprocess.Popen([*COMMAND, "sweep", path]) as process:
            while model.get_stats()["requests"].get("user", 0) < 200:
                assert process.poll() is None
                time.sleep(0.02)
            process.send_signal(signal.SIGKILL)
        summary = run_cli_json("sweep", path)
        stats = model.get_stats()
    assert [(run["scored"], run["passed"]) for run in summary["runs"]] == [(20, 20)] * 3
    assert 60 * 8 <= stats["requests"]["user"] <= (60 + 4) * 8  # Only in-flight episodes run twice.


def test_max_concurrency_is_enforced_per_endpoint(write_sweep):
    in_flight, peaks = dict.fromkeys("abu", 0), dict.fromkeys("abu", 0)

    def track_concurrency(name, build_reply):
        async def handle_request(request):
            in_flight[name] += 1
            peaks[name] = max(peaks[name], in_flight[name])
            await asyncio.sleep(0.2)
            in_flight[name] -= 1
            return build_reply(request)

        return handle_request

    with start_fake_models() as a, start_fake_models() as b, start_fake_models() as u:
        limits, models = {"a": 1, "b": 6, "u": 4}, {}
        for name, server in zip("abu", (a, b, u), strict=True):
            server.models[name] = track_concurrency(
                name, reply_as_user if name == "u" else lambda _: "Goodbye."
            )
            models[name] = build_model_entry(server, name, max_concurrency=limits[name])
        run_cli("sweep", write_sweep({"user_llm": "u"}, models=models, matrix={"agent_llm": ["a", "b"]}))
    assert peaks["a"] == 1
    assert 2 <= peaks["b"] <= 4  # Its episodes need the user's slots too.
    assert 2 <= peaks["u"] <= 4


def test_token_budget_applies_across_invocations_until_raised(write_chat_sweep, models):
    settings = {"max_concurrency": 1}
    for _ in range(2):
        result = run_cli("sweep", write_chat_sweep(settings, budget={"tokens": 1000}), status=1)
        assert "The budget is spent (1,320 tokens of 1,000)" in result.stderr
        assert "4 of 12 episodes scored" in result.stdout
        assert "INCOMPLETE" in result.stdout
    assert run_cli_json("sweep", write_chat_sweep(settings, budget={"tokens": 5000}))["scored"] == 12
    assert sum(map(len, models.requests.values())) == 12 * 3


def test_cost_budget_uses_the_configured_prices(write_chat_sweep):
    prices = {"input_cost_per_token": 0.01, "output_cost_per_token": 0}
    settings = {"max_concurrency": 1, "agent_llm_args": prices, "user_llm_args": prices}
    run_cli(
        "sweep", write_chat_sweep({"max_concurrency": 1}, budget={"tokens": 1}), status=1
    )  # Records an unpriced episode.
    assert run_cli_json("sweep", write_chat_sweep(settings, budget={"cost": 5}), status=1)["scored"] == 2


def test_resume_rejects_a_different_adapter_with_the_same_name(models, write_sweep):
    models.models["tuned"] = ["Goodbye."]
    for lora, status in [("org/first", 0), ("org/second", 2)]:
        entries = {"base": build_model_entry(models, "base"), "tuned": {"base": "base", "lora": lora}}
        path = write_sweep({"user": "scripted"}, models=entries, matrix={"agent_llm": ["tuned"]})
        result = run_cli("sweep", path, status=status)
    assert 'agent_adapter.lora: was "org/first", is now "org/second"' in result.stderr


def test_extended_sweep_runs_only_new_episodes(write_chat_sweep, models):
    run_cli("sweep", write_chat_sweep(matrix={"agent_llm": ["b"]}))
    assert run_cli_json("sweep", write_chat_sweep({"num_trials": 2}))["scored"] == 24
    assert (len(models.requests["a"]), len(models.requests["b"])) == (12, 12)
    result = run_cli("sweep", write_chat_sweep({"num_trials": 2, "seed": 7}), status=2)
    assert "seed: was 300, is now 7" in result.stderr


def test_model_outage_affects_only_that_models_runs(write_chat_sweep, models):
    models.models["a"] = [build_error_response(503, "down")]
    path = write_chat_sweep({"max_retries": 0, "num_trials": 4, "max_concurrency": 2})
    summary = run_cli_json("sweep", path, status=1)
    assert [run["scored"] for run in summary["runs"]] == [0, 24]
    assert len(models.requests["a"]) < 10
    models.models["a"] = ["Goodbye."]
    assert run_cli_json("sweep", path)["scored"] == 48


def test_failed_probe_stops_the_sweep_before_any_episode(write_chat_sweep, models, tmp_path):
    path = write_chat_sweep({"probe": True})
    del models.models["b"]
    assert "run b: the agent model hosted_vllm/b" in run_cli("sweep", path, status=2).stderr
    assert not api.load(tmp_path / "runs/study/a").episodes
    models.models["b"] = ["Goodbye."]
    assert (
        run_cli_json("sweep", write_chat_sweep({"seed": 1}))["scored"] == 12
    )  # A run with no episodes may change.


def test_api_key_is_sent_to_the_model_and_never_printed_or_stored(write_chat_sweep, models, tmp_path):
    key = "sk-not-to-be-stored"
    path = write_chat_sweep({"agent_llm": "a"}, matrix={"agent_llm_args": [{"api_key": key, "top_p": 0.5}]})
    outputs = [run_cli("sweep", path, "--json", *flags) for flags in (["--dry-run"], [])]
    assert models.headers["a"][0]["authorization"] == f"Bearer {key}"
    assert not any(key in result.stdout + result.stderr for result in outputs)
    assert not any(
        key.encode() in file.read_bytes() for file in (tmp_path / "runs").rglob("*") if file.is_file()
    )
