"""`run --config` with a run's directory or its recorded settings."""

import json
from pathlib import Path

import pytest

import taugrid
from support.shop_runs import CANCEL, STOP, build_shop_task, write_shop
from taugrid import BadInput
from taugrid.cli.main import main
from taugrid.runner.config import load_settings
from taugrid.runner.plan import build_run_plan
from taugrid.runner.run_info import build_run_info


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = write_shop(tmp_path / "shop", *(build_shop_task(CANCEL, id=str(index)) for index in range(4)))
    monkeypatch.setenv("TAUGRID_DATA", str(directory))
    return directory


def write_record(content):
    Path("record.json").write_text(json.dumps(content))
    return Path("record.json")


def build_rerun_info(source, **flags):
    return build_run_info(build_run_plan(load_settings(Path(source), flags)))


@pytest.mark.parametrize("source", ["directory", "metrics", "settings"])
def test_record_starts_the_same_run(run_evaluation, shop, source):
    settings = {"num_tasks": 2, "seed": 5, "faults": "flaky", "fault_intensity": 2, "time_scale": 0}
    original = run_evaluation(shop, agent="oracle", num_trials=2, **settings)
    metrics = taugrid.metrics(original)
    flags = ["--num-trials", "2"] if source == "settings" else []
    path = (
        original.source
        if source == "directory"
        else write_record(metrics.get(source, metrics) if flags else metrics)
    )
    assert main(["run", "--config", str(path), "--save-to", "second", *flags]) == 0
    repeated = taugrid.load("second")
    assert (repeated.info.settings, repeated.info.labels) == (original.info.settings, original.info.labels)
    assert [item.reward for item in repeated.episodes] == [item.reward for item in original.episodes]


@pytest.mark.parametrize(
    ("settings", "content"),
    [
        ({"task_ids": ["1", "3"]}, "tasks"),
        ({"tasks": [build_shop_task(CANCEL, id="own")]}, "tasks"),
        ({"policy_text": "Be brief."}, "policy"),
    ],
)
def test_only_the_directory_holds_tasks_and_policy(run_evaluation, shop, settings, content):
    original = run_evaluation(shop, agent="oracle", **settings)
    repeated, record = build_rerun_info(original.source), write_record(original.info.settings)
    assert (repeated.settings, repeated.labels) == (original.info.settings, original.info.labels)
    with pytest.raises(BadInput, match=f"{content}: the content differs.*directory"):
        build_rerun_info(record)
    assert build_rerun_info(record, **settings).settings == original.info.settings


def test_models_keep_their_sampling_at_another_endpoint(run_evaluation, shop, models):
    roles = models.configure_role("agent", ["No."], top_p=0.5) | models.configure_role("user", [STOP])
    original = run_evaluation(shop, num_tasks=1, persona="terse", **roles)
    repeated = build_rerun_info(original.source)
    assert (repeated.settings, repeated.operation) == (original.info.settings, original.info.operation)
    moved = build_rerun_info(original.source, agent_llm_args='{"api_base": "http://127.0.0.1:1/v1"}')
    assert moved.settings == original.info.settings
    assert moved.operation["agent_llm_args"] == {"api_base": "http://127.0.0.1:1/v1"}
    assert build_rerun_info(original.source, agent="noop", seed=1).settings["seed"] == 1


def test_changed_data_is_rejected(run_evaluation, shop):
    original = run_evaluation(shop, agent="oracle")
    (shop / "db.json").write_text((shop / "db.json").read_text().replace("Reno", "Elko"))
    with pytest.raises(BadInput, match="data: the content differs"):
        build_rerun_info(original.source)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fingerprints": 1}, "fingerprints"),
        ({"sede": 1}, 'no setting "sede"'),
        ({"agent": "command", "agent_program": "bot"}, "--agent-command"),
    ],
)
def test_unusable_record_is_rejected(run_evaluation, shop, change, message):
    with pytest.raises(BadInput, match=message):
        build_rerun_info(write_record(run_evaluation(shop, agent="oracle").info.settings | change))


def test_directory_without_a_run_is_rejected(shop):
    with pytest.raises(BadInput, match="holds no run"):
        build_rerun_info(shop)
