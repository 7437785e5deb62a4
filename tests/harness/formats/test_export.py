import csv
import json
import os
from pathlib import Path

import pytest

from support.cli import run_cli, run_cli_json
from support.models import build_error_response, build_tool_calls
from support.result_files import (
    CANCEL,
    CANCELLATION,
    STOP,
    build_simulation,
    build_tau2_call,
    build_tau2_results,
    build_tau2_task,
    save_json,
    write_shop_dataset,
)
from support.synthetic_runs import FIELDS_NOT_IN_CSV
from taugrid.analysis.metrics import metrics
from taugrid.formats.export import FORMATS, export_results
from taugrid.formats.load import open_source
from taugrid.formats.rescore import rescore_source
from taugrid.schema.episode import Interruption
from taugrid.schema.messages import Usage
from taugrid.util.errors import Outage
from taugrid_domains.kit.inputs import BadInput


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("TAUGRID_DATA", str(tmp_path / "data"))
    return write_shop_dataset(
        tmp_path / "data", "tau2", [build_tau2_task(name) for name in ("a", "b", "c", "d")]
    )


@pytest.fixture
def mixed_run(run_evaluation, models, dataset):
    """A pass, a failure with broken arguments, an empty reply and an outage."""
    replies = [
        build_tool_calls((CANCEL, CANCELLATION), reasoning_content="Cancel it."),
        "Done.",
        build_tool_calls((CANCEL, "{broken")),
        "Sorry.",
        "",
        build_error_response(400, "no"),
    ]
    agent = models.configure_role("agent", replies, api_key="sk-secret-1234")
    return run_evaluation(dataset, user="scripted", max_concurrency=1, **agent)


def compute_metrics(results, *ignored_keys):
    return {name: value for name, value in metrics(results).items() if name not in ("source", *ignored_keys)}


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("name", ["out", "out.gz"])
def test_export_round_trip_preserves_metrics(mixed_run, tmp_path, format_name, name):
    assert [episode.reward for episode in mixed_run.episodes] == [1, 0, 0, None]
    assert mixed_run.info.labels
    export_results(mixed_run, format_name, tmp_path / name)
    ignored_keys = FIELDS_NOT_IN_CSV if format_name == "csv" else ()
    assert compute_metrics(open_source(tmp_path / name), *ignored_keys) == compute_metrics(
        mixed_run, *ignored_keys
    )


@pytest.mark.parametrize("format_name", ["tau1", "tau2"])
def test_export_keeps_reasoning_and_drops_secrets_and_local_paths(mixed_run, tmp_path, models, format_name):
    export_results(mixed_run, format_name, path := tmp_path / "out.json")
    assert open_source(path).episodes[0].transcript[2].reasoning == "Cancel it."
    assert [secret for secret in ("sk-secret", str(tmp_path), models.url) if secret in path.read_text()] == []


def test_export_native_fields_match_the_run(mixed_run, tmp_path):
    export_results(mixed_run, "tau2", path := tmp_path / "tau2.json")
    simulations = json.loads(path.read_text())["simulations"]
    reasons = [record["termination_reason"] for record in simulations]
    assert reasons == ["user_stop", "user_stop", "agent_error", "infrastructure_error"]
    assert [record["reward_info"] and record["reward_info"]["reward"] for record in simulations] == [
        1,
        0,
        0,
        None,
    ]
    assert simulations[1]["messages"][2]["tool_calls"][0]["arguments"] == {"unparsed_arguments": "{broken"}

    warnings = export_results(mixed_run, "tau1", path := tmp_path / "tau1.json").cautions
    entries = json.loads(path.read_text())
    assert [(record["task_id"], record["reward"]) for record in entries] == [(0, 1), (1, 0), (2, 0), (3, 0)]
    roles = [message["role"] for message in entries[0]["traj"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert "count these 1 as failures" in warnings[0]


def test_reward_changed_by_another_tool_overrides_the_extension(mixed_run, tmp_path):
    export_results(mixed_run, "tau2", path := tmp_path / "out.json")
    content = json.loads(path.read_text())
    content["simulations"][1]["reward_info"]["reward"] = 1.0
    run_metrics = metrics(open_source(save_json(path, content)))
    assert (run_metrics["passed"], run_metrics["verified_pass_hat_k"]) == (2, {})


@pytest.mark.parametrize("format_name", ["tau1", "tau2"])
def test_export_of_a_run_with_faults_rescores_the_same(run_evaluation, tmp_path, format_name):
    results = run_evaluation(
        agent="oracle", num_tasks=12, faults={"rules": [{"kind": "unavailable", "rate": 0.5}]}
    )
    assert {episode.reward for episode in results.episodes} == {0, 1}
    export_results(results, format_name, tmp_path / "out.json")
    assert rescore_source(tmp_path / "out.json").build_findings()["counts"]["same"] == 12


@pytest.mark.parametrize("format_name", ["tau1", "tau2"])
def test_leaked_reasoning_scores_the_same_after_export(dataset, tmp_path, format_name):
    leaking_simulation = build_simulation(build_tau2_call(), said="<think>20.4</think>Done.")
    source = save_json(
        tmp_path / "in.json",
        build_tau2_results([leaking_simulation], [build_tau2_task(communicate_info=["20.4"])]),
    )
    export_results(open_source(source), format_name, tmp_path / "out.json")
    [episode] = rescore_source(tmp_path / "out.json").rescored.episodes
    assert (episode.reward, episode.verified) == (1, 0)


def test_export_with_rescore_scores_a_step_file(dataset, tmp_path):
    steps = [
        {"side": "user", "say": "Hello"},
        {"tool": CANCEL, "arguments": CANCELLATION},
        {"side": "user", "say": STOP},
    ]
    source, target = (
        save_json(tmp_path / "s.jsonl", [{"task_id": "a", "steps": steps}]),
        tmp_path / "new" / "out.json",
    )
    arguments = ("export", source, "--format", "tau2", "-o", target)
    assert "--dataset" in run_cli(*arguments, status=2).stderr
    assert run_cli_json(*arguments, "--rescore", "--dataset", dataset)["episodes"] == 1
    [simulation] = json.loads(target.read_text())["simulations"]
    assert simulation["reward_info"]["reward"] == 1
    assert json.loads(simulation["messages"][3]["content"])["status"] == "cancelled"


def test_csv_export_escapes_formulas_and_round_trips(tmp_path):
    ids = ["=1+1", "+1", "-1", "@a", " =1", "'quoted", 'é,";=1\nx']
    content = build_tau2_results(
        [build_simulation(task_id=task_id) for task_id in ids],
        [build_tau2_task(task_id) for task_id in [*ids, "later"]],
    )
    export_results(open_source(save_json(tmp_path / "in.json", content)), "csv", path := tmp_path / "out.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert [row["task_id"][0] for row in csv.DictReader(file)] == [*"''''''", "é"]
    results = open_source(path)
    assert [episode.task_id for episode in results.episodes] == ids
    assert metrics(results)["planned"] == 8


def test_export_never_overwrites_its_source(run_evaluation, tmp_path):
    file = save_json(tmp_path / "tau2" / "results.json", build_tau2_results([build_simulation()]))
    (tmp_path / "link").symlink_to(file)
    run = Path(run_evaluation(agent="noop", num_tasks=1).source)
    for source, target in [
        (file, file),
        (file, tmp_path / "link"),
        (file.parent, file),
        (file.parent, file.parent / "simulations" / "one.json"),
        (run, run / "run.sqlite"),
    ]:
        with pytest.raises(BadInput, match="part of the source"):
            export_results(open_source(source), "csv", target)
    export_results(open_source(run), "csv", run / "episodes.csv")
    assert len(open_source(file).episodes) == len(open_source(run / "episodes.csv").episodes) == 1


def test_failed_write_keeps_the_old_file_and_leaves_no_temporary_files(tmp_path, monkeypatch):
    results = open_source(save_json(tmp_path / "in.json", build_tau2_results([build_simulation()])))
    (target := tmp_path / "out.csv").write_text("old")

    def fill_disk(results):
        yield b"half"
        raise OSError(28, os.strerror(28))

    monkeypatch.setitem(FORMATS, "csv", fill_disk)
    with pytest.raises(Outage, match="No space left"):
        export_results(results, "csv", target)
    assert target.read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.json", "out.csv"]
    with pytest.raises(BadInput, match="not a regular file"):
        export_results(results, "csv", tmp_path)


@pytest.mark.parametrize("format_name", FORMATS)
def test_export_preserves_user_overflow_and_optional_fields(tmp_path, format_name):
    simulations = [build_simulation(reward=0.0), build_simulation(trial=1, ending="infrastructure_error")]
    simulations[1]["info"] = {"error": "user simulator: ContextWindowExceededError"}
    results = open_source(save_json(tmp_path / "in.json", build_tau2_results(simulations)))
    overflow = results.episodes[0]
    overflow.ending, overflow.verified, overflow.immediate_transfer = "user_context_overflow", 0.0, (1.0, 0.0)
    overflow.usage = {"user": Usage(2, retries={"rate_limit": 1})}
    overflow.interruptions = [Interruption("user_outage", "HTTP 503", 2, restarted=False)]
    export_results(results, format_name, path := tmp_path / "out")
    first, second = open_source(path).episodes
    assert (first.ending, first.reward, first.immediate_transfer) == ("user_context_overflow", 0, (1, 0))
    assert (second.ending, second.reward) == ("infrastructure_error", None)
    if format_name != "csv":
        assert (first.usage, first.interruptions) == (overflow.usage, overflow.interruptions)
