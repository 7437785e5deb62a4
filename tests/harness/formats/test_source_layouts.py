"""τ² simulations outside a complete results file, copies of episodes, and results of τ-bench 2.0."""

import pytest

from support.cli import run_cli, run_cli_json
from support.result_files import (
    CANCEL,
    CANCELLATION,
    build_simulation,
    build_tau1_call,
    build_tau1_episode,
    build_tau2_call,
    build_tau2_results,
    build_tau2_task,
    save_json,
    write_shop_dataset,
)
from taugrid.analysis.metrics import metrics
from taugrid.diagnosis import open_evidence
from taugrid.formats.export import FORMATS, export_results
from taugrid.formats.load import open_source
from taugrid.formats.rescore import rescore_source
from taugrid_domains.kit.inputs import BadInput

SIMULATIONS = [build_simulation(build_tau2_call()), build_simulation(reward=0.0, task_id="1")]
TAU1_EPISODES = [build_tau1_episode(build_tau1_call()), build_tau1_episode([], 0.0, task_id=1)]


@pytest.fixture(autouse=True)
def datasets(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("data")
    write_shop_dataset(directory, "tau2", [build_tau2_task("0"), build_tau2_task("1")])
    monkeypatch.setenv("TAUGRID_DATA", str(directory))


def get_scores(path):
    return metrics(open_source(path))["pass_hat_k"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.json", SIMULATIONS),
        ("object.json", {"simulations": SIMULATIONS}),
        ("empty-header.json", {"info": None, "tasks": None, "simulations": SIMULATIONS}),
        ("lines.jsonl", SIMULATIONS),
        ("lines.jsonl.gz", SIMULATIONS),
    ],
)
def test_simulations_without_a_header_are_read_and_rescored(tmp_path, name, content):
    rescoring = rescore_source(save_json(tmp_path / name, content))
    findings, run_metrics = rescoring.build_findings(), metrics(rescoring.rescored)
    assert (findings["counts"]["same"], run_metrics["pass_hat_k"]) == (2, {"1": 0.5})
    assert run_metrics["dataset"] == "tau2-retail"
    assert "no header" in run_metrics["labels"][0]


@pytest.mark.parametrize("records", [SIMULATIONS, TAU1_EPISODES])
def test_json_lines_and_single_episodes_are_detected_by_content(tmp_path, records):
    assert get_scores(save_json(tmp_path / "a.jsonl", records).rename(tmp_path / "a.txt")) == {"1": 0.5}
    assert get_scores(save_json(tmp_path / "one.json", records[0])) == {"1": 1.0}
    assert get_scores(save_json(tmp_path / "one.jsonl", records[1:])) == {"1": 0.0}


@pytest.mark.parametrize("subdirectory", ["", "simulations"])
def test_simulation_directory_is_read_and_never_written_to(tmp_path, subdirectory):
    files = [save_json(tmp_path / subdirectory / f"{record['id']}.json", record) for record in SIMULATIONS]
    assert get_scores(tmp_path) == {"1": 0.5}
    with pytest.raises(BadInput, match="part of the source"):
        export_results(open_source(tmp_path), "csv", files[0])
    save_json(tmp_path / subdirectory / "other.json", build_tau2_results(SIMULATIONS))
    with pytest.raises(BadInput, match=r"other\.json in it is not a τ² simulation"):
        open_source(tmp_path)


def test_headerless_simulations_of_two_domains_are_rejected(tmp_path):
    airline = build_simulation(build_tau2_call("book_reservation", {}))
    with pytest.raises(BadInput, match="several domains"):
        open_source(save_json(tmp_path / "a.json", [*SIMULATIONS, airline]))


def test_unknown_tool_leaves_the_domain_unknown(tmp_path):
    path = save_json(
        tmp_path / "a.json", [build_simulation([*build_tau2_call(), *build_tau2_call("open_vault", {})])]
    )
    assert open_source(path).info.dataset is None


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tau2.json", build_tau2_results([*SIMULATIONS, *SIMULATIONS, SIMULATIONS[0]])),
        ("unnumbered.json", [record | {"trial": None} for record in [*SIMULATIONS * 2, SIMULATIONS[0]]]),
        ("tau1.json", [*TAU1_EPISODES * 2, TAU1_EPISODES[0]]),
        ("steps.jsonl", [{"task_id": i % 2, "trial": 0, "reward": i % 2, "steps": []} for i in range(5)]),
    ],
)
def test_exact_duplicates_count_once(tmp_path, name, content):
    run_metrics = metrics(open_source(save_json(tmp_path / name, content)))
    assert (run_metrics["pass_hat_k"], run_metrics["episodes"], run_metrics["trials"]) == ({"1": 0.5}, 2, 1)
    assert "3 exact copies of episodes are ignored" in run_metrics["labels"]


@pytest.mark.parametrize(
    "records",
    [
        [SIMULATIONS[0], SIMULATIONS[0] | {"id": "another"}],
        [SIMULATIONS[0], build_simulation(build_tau2_call(), said="Cancelled.")],
        [{"task_id": 0, "reward": 1, "steps": [{"tool": CANCEL, "arguments": CANCELLATION}]}] * 2,
    ],
)
def test_episodes_that_may_be_distinct_count_as_trials(tmp_path, records):
    assert get_scores(save_json(tmp_path / "a.jsonl", records)) == {"1": 1.0, "2": 1.0}


def build_rollout(domain, reward, index=0, middle=()):
    return {
        "responses_create_params": {"input": []},
        "reward": reward,
        "config": {"domain": domain, "llm_agent": "openai/dummy agent model", "agent": "llm_agent"},
        "task": build_tau2_task(),
        "result": build_simulation(middle, reward, trial=None) | {"id": f"{domain}-{index}"},
        "_ng_rollout_index": index,
    }


def test_rollouts_keep_their_indices_and_only_agent_failures_are_scored(tmp_path):
    failures = [
        build_rollout("retail", 0.0, index) | {"result": None, "_ng_failure_class": name, "error": "failed"}
        for index, name in [(0, "tau2_malformed_tool_call"), (1, "tau2_agent_error")]
    ]
    path = save_json(
        tmp_path / "rollouts.jsonl", [build_rollout("retail", 1.0, 2, build_tau2_call()), *failures]
    )
    results = open_source(path)
    assert [(episode.trial, episode.ending, episode.reward) for episode in results.episodes] == [
        (2, "user_stop", 1),
        (0, "agent_error", 0),
        (1, "infrastructure_error", None),
    ]
    assert (results.info.dataset, results.info.agent_llm, results.info.trials) == ("tau2-retail", None, 3)
    assert rescore_source(path).build_findings()["counts"]["same"] == 2


def test_rollouts_of_several_domains_do_not_share_tasks(tmp_path):
    rollouts = [build_rollout("airline", 0.0), build_rollout("retail", 1.0, middle=build_tau2_call())]
    path = save_json(tmp_path / "rollouts.jsonl", rollouts)
    assert get_scores(path) == {"1": 0.5}
    runs = run_cli_json("metrics", path)["runs"]
    assert [(run["dataset"], run["pass_hat_k"], run["labels"]) for run in runs] == [
        ("tau2-airline", {"1": 0.0}, []),
        ("tau2-retail", {"1": 1.0}, []),
    ]
    with pytest.raises(BadInput, match=r"airline, retail\. Select one"):
        rescore_source(path)
    [row] = rescore_source(path, "retail").build_findings()["episodes"]
    assert (row["task_id"], row["reward"], row["status"]) == ("0", 1, "same")


@pytest.fixture
def tau_2_0_file(tmp_path):
    """A failure that a replay on the τ² 1.0 database would turn into a pass."""
    content = build_tau2_results([build_simulation(build_tau2_call(), 0.0)])
    content["info"]["language"] = "es"
    return save_json(tmp_path / "es.json", content)


@pytest.mark.parametrize("dataset", [None, "retail"])
def test_tau_2_0_results_are_never_replayed(tau_2_0_file, tmp_path, dataset):
    context = {"language_context": {"language": "es"}}
    paths = [tau_2_0_file, save_json(tmp_path / "headerless.json", [SIMULATIONS[0] | context])]
    for format_name in FORMATS:
        export_results(open_source(tau_2_0_file), format_name, tmp_path / format_name)
        paths.append(tmp_path / format_name)
    for path in paths:
        with pytest.raises(BadInput, match=r"τ-bench 2\.0 \(tau-2\.0-retail-es\)"):
            rescore_source(path, dataset)


def test_tau_2_0_results_report_their_recorded_metrics(tau_2_0_file, tmp_path):
    run_metrics = run_cli_json("metrics", tau_2_0_file)
    assert (run_metrics["pass_hat_k"], run_metrics["verified_pass_hat_k"]) == ({"1": 0.0}, {})
    assert "τ-bench 2.0" in run_metrics["labels"][0]
    assert "from τ-bench 2.0" in run_cli("audit", "retail", "--runs", tau_2_0_file, status=2).stderr
    evidence = open_evidence(tau_2_0_file)
    assert (evidence.has_state, evidence.results.episodes[0].verified) == (False, None)
    for options in (["--format", "sft"], ["--format", "tau2", "--dataset", "retail"]):
        assert "2.0" in run_cli("export", tau_2_0_file, "-o", tmp_path / "out", *options, status=2).stderr
