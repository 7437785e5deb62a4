"""Tests of `taugrid.metrics`, `averages`, `frame` and the `metrics` command."""

import json
import re
from itertools import combinations
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

import taugrid
from support import cli
from support.models import build_tool_calls
from support.shop_runs import CANCEL, LOOK_UP, build_shop_task, write_shop
from support.small_shop import build_address_call
from support.synthetic_runs import build_results, save_results
from taugrid.analysis.estimators import TrialCounts, estimate_pass_hat_k
from taugrid.cli.text.metrics import format_summary
from taugrid.schema.episode import Activity
from taugrid.schema.messages import Usage

ONE_LOST_REPLY_PROFILE = {"rules": [{"kind": "lost_reply", "tools": "writes", "limit": 1, "hold_ms": 0}]}


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=5), min_size=1, max_size=6))
def test_pass_hat_k_is_fraction_of_k_trial_subsets_that_all_pass(tasks):
    scores = estimate_pass_hat_k(
        {str(name): TrialCounts(sum(trials), len(trials)) for name, trials in enumerate(tasks)}
    ).scores
    assert scores == pytest.approx(
        {
            str(k): fmean(fmean(map(all, combinations(trials, k))) for trials in tasks)
            for k in range(1, min(map(len, tasks)) + 1)
        }
    )


def test_noop_baseline_equals_noop_agent_score(run_evaluation, tmp_path):
    tasks = [
        build_shop_task(CANCEL, id="a"),
        build_shop_task(id="b"),
        build_shop_task(id="c", communicate_info=["7"]),
        build_shop_task(LOOK_UP, id="d"),
    ]
    shop = write_shop(tmp_path / "shop", *tasks)
    oracle_metrics, noop_metrics = (
        taugrid.metrics(run_evaluation(shop, agent=agent)) for agent in ("oracle", "noop")
    )
    assert (
        oracle_metrics["pass_hat_k"]["1"],
        oracle_metrics["do_nothing"]["reward"],
        noop_metrics["pass_hat_k"]["1"],
    ) == (
        1,
        0.5,
        0.5,
    )


@pytest.mark.parametrize(
    ("later_calls", "recovered", "blind_retries", "doubled_writes"),
    [
        ([build_address_call()], 0, 1, 1),
        ([LOOK_UP, build_address_call()], 0, 0, 1),
        ([LOOK_UP], 1, 0, 0),
    ],
)
def test_resilience_counts_depend_on_calls_after_lost_reply(
    episode, later_calls, recovered, blind_retries, doubled_writes
):
    resilience = episode(
        [*map(build_tool_calls, [build_address_call(), *later_calls]), "Done."], faults=ONE_LOST_REPLY_PROFILE
    ).resilience
    assert (resilience.faults, resilience.incidents) == ({"lost_reply": 1}, 1)
    assert (resilience.recovered, resilience.blind_retries, resilience.doubled_writes) == (
        recovered,
        blind_retries,
        doubled_writes,
    )


@pytest.mark.parametrize(("kind", "blind_retries"), [("unavailable", 0), ("timeout", 2)])
def test_recovery_is_measured_from_first_failure(episode, kind, blind_retries):
    faults = {
        "rules": [
            {"kind": "latency", "median_ms": 20},
            {"kind": kind, "limit": 2} | ({"hold_ms": 0} if blind_retries else {}),
        ]
    }
    resilience = episode([*[build_tool_calls(CANCEL)] * 3, "Done."], faults=faults).resilience
    assert (
        resilience.incidents,
        resilience.recovered,
        resilience.blind_retries,
        resilience.doubled_writes,
    ) == (1, 1, blind_retries, 0)
    assert resilience.recoveries[0].calls == 2
    assert resilience.recoveries[0].seconds >= 0.055


def test_abandoned_call_is_not_recovered(episode):
    resilience = episode(
        [build_tool_calls(CANCEL), "Sorry."], faults={"rules": [{"kind": "unavailable"}]}
    ).resilience
    assert (resilience.incidents, resilience.recovered) == (1, 0)


def test_duplicate_delivery_is_doubled_write_only_if_tool_applies_it(episode):
    replies = [build_tool_calls(build_address_call()), build_tool_calls(CANCEL), "Done."]
    assert episode(replies, faults={"rules": [{"kind": "duplicate"}]}).resilience.doubled_writes == 1


def test_fault_cost_is_measured_against_clean_run(run_evaluation, models, tmp_path):
    def reply_as_agent(request):
        last_message = request["messages"][-1]
        return (
            "Done."
            if last_message["role"] == "tool" and "unavailable" not in last_message["content"]
            else build_tool_calls(CANCEL)
        )

    shop = write_shop(tmp_path / "shop")
    settings = {"user": "scripted", **models.configure_role("agent", reply_as_agent)}
    clean = run_evaluation(shop, **settings)
    faulty = run_evaluation(shop, **settings, faults={"rules": [{"kind": "unavailable", "limit": 2}]})
    cost = taugrid.metrics(faulty, clean)["against_clean"]
    assert (cost["pairs"], cost["pass_rate"], cost["extra_calls"], cost["extra_tokens"]) == (1, 1, 2, 220)
    with pytest.raises(taugrid.BadInput, match="in seed"):
        taugrid.metrics(faulty, run_evaluation(shop, **settings, seed=1))
    with pytest.raises(taugrid.BadInput, match="had faults too"):
        taugrid.metrics(clean, faulty)


def test_incomplete_run_reports_coverage_and_final_range(tmp_path):
    path = save_results(build_results(["11", "1?", "0-", "--"]), tmp_path / "run.json")
    metrics = cli.run_cli_json("metrics", path)
    assert (metrics["complete"], metrics["coverage"], metrics["final_range"]) == (False, 0.5, [3 / 8, 7 / 8])
    assert "from 37.5% to 87.5%" in cli.run_cli("metrics", path).stdout
    assert taugrid.metrics(build_results(["11", "10"]))["final_range"] is None


def test_partial_split_is_reported_as_incomplete():
    metrics = taugrid.metrics(build_results("1" * 36 + "0" * 36, split_size=115))
    assert metrics["final_range"] == pytest.approx([36 / 115, 79 / 115])
    assert "on 72 of 115 tasks" in format_summary(metrics)


def test_summary_has_intervals_and_details_flag_adds_breakdowns(tmp_path):
    path = save_results(build_results(["11", "10", "00"]), tmp_path / "run.json")
    summary, details = (cli.run_cli("metrics", path, *flag).stdout for flag in ([], ["--details"]))
    assert re.search(r"pass\^2 +33\.3% \(\d+\.\d–\d+\.\d\)", summary)
    assert [("pass@2" in text, "Variance" in text) for text in (summary, details)] == [
        (False, False),
        (True, True),
    ]


def test_metrics_command_reports_macro_and_micro_averages(tmp_path):
    runs = build_results(["11"] * 6), build_results("10", dataset="sky", domain="airline")
    paths = [save_results(run, tmp_path / f"{index}.json") for index, run in enumerate(runs)]
    output = cli.run_cli_json("metrics", *paths)
    assert [run["pass_hat_k"]["1"] for run in output["runs"]] == [1, 0.5]
    assert output["average"]["by_domain"]["pass_hat_k"] == {"1": 0.75}
    assert output["average"]["by_task"]["pass_hat_k"] == {"1": 7 / 8}
    averages_text = cli.run_cli("metrics", *paths).stdout.partition("Average over retail, airline")[2]
    assert re.search(r"macro average.*75\.0%.*micro average.*87\.5%", averages_text, re.DOTALL)


def test_average_is_empty_if_a_run_has_no_score():
    average = taugrid.averages([taugrid.metrics(build_results(outcomes)) for outcomes in ("11", "??")])
    assert (average["by_domain"]["pass_hat_k"], average["complete"]) == ({}, False)


def test_custom_prices_replace_recorded_costs(tmp_path):
    run = build_results("10", agent_llm="hosted_vllm/big", user_llm="small")
    for episode in run.episodes:
        episode.usage = {"agent": Usage(1, 500_000, 100_000, cost=None), "user": Usage(1, 10, 10, cost=0.25)}
    assert taugrid.metrics(run)["cost"]["total"] is None
    path, prices = save_results(run, tmp_path / "run.json"), tmp_path / "prices.yaml"
    prices.write_text("big: {input: 2, output: 10}")
    process = cli.run_cli("metrics", path, "--prices", prices, "--json")
    assert json.loads(process.stdout)["cost"] == {
        "total": 4.5,
        "per_episode": 2.25,
        "per_pass": 4.5,
        "own_prices": ["agent"],
    }
    assert "no price for small" in process.stderr
    prices.write_text("big: {input: -2}")
    assert "big.input" in cli.run_cli("metrics", path, "--prices", prices, status=2).stderr


def test_latency_percentiles_pool_all_episodes():
    run = build_results("11")
    run.episodes[0].activity = Activity({}, {"agent": list(range(50))}, {"search": [1]})
    run.episodes[1].activity = Activity({}, {"agent": list(range(50, 101))}, {"search": [3]})
    latency = taugrid.metrics(run)["latency"]
    assert latency["models"] == {"agent": {"count": 101, "p50": 50, "p90": 90, "p95": 95, "p99": 99}}
    assert latency["tools"]["search"]["p50"] == 2


def test_episode_records_latency_of_each_request_and_call(episode):
    activity = episode([build_tool_calls(CANCEL), "Done."]).activity
    counts = {
        name: len(seconds) for name, seconds in (activity.model_seconds | activity.tool_seconds).items()
    }
    assert counts == {"agent": 2, "user": 2, CANCEL[0]: 1}


def test_frame_has_one_row_per_episode_and_excludes_unscored_from_means():
    table = taugrid.frame(build_results(["11", "0?"]), build_results("0", agent="other"))
    assert (len(table), table[table.agent.isna()].passed.mean()) == (5, pytest.approx(2 / 3))
    assert list(taugrid.frame(build_results("-")).columns) == list(table.columns)


def test_metrics_command_imports_neither_scipy_nor_pandas(tmp_path):
    path = save_results(build_results(["10", "11"]), tmp_path / "run.json")
    import_log = cli.run_cli("metrics", path, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert set(re.findall(r"\| +(numpy|scipy|pandas)\b", import_log)) == {"numpy"}
