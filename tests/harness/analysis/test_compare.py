"""Tests of `taugrid.compare` and the `compare` command."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import taugrid
from support import cli
from support.reference import SHARED, needs_shared
from support.shop_runs import LOOK_UP, build_shop_task
from support.synthetic_runs import build_results, save_results
from taugrid_domains.kit.tasks import Task


def build_run_pair(both, only_a, only_b, neither):
    return (
        build_results("1" * (both + only_a) + "0" * (only_b + neither)),
        build_results("1" * both + "0" * only_a + "1" * only_b + "0" * neither),
    )


def save_runs(directory, *results):
    return [save_results(run, directory / f"{index}.json") for index, run in enumerate(results)]


def test_compare_finds_no_significant_difference_between_69_and_71_of_115(tmp_path):
    paths = save_runs(tmp_path, *build_run_pair(57, 12, 14, 32))
    comparison = cli.run_cli_json("compare", *paths)
    assert [comparison[name] for name in ("tasks", "both", "only_a", "only_b", "neither")] == [
        115,
        57,
        12,
        14,
        32,
    ]
    assert (round(comparison["p_value"], 3), comparison["difference"]) == (0.845, pytest.approx(2 / 115))
    assert comparison["interval"] == pytest.approx([-0.072, 0.106], abs=0.001)
    assert comparison["task_ids"]["only_a"] == [str(number) for number in range(57, 69)]
    text = cli.run_cli("compare", *paths, "--fail-on-regression").stdout
    assert "no significant difference" in text
    assert "p = 0.845" in text
    assert "better" not in text


@given(st.integers(0, 40), st.integers(0, 25), st.integers(0, 25))
def test_interval_p_value_and_conclusion_agree(both, only_a, only_b):
    comparison = taugrid.compare(*build_run_pair(both, only_a, only_b, 1))
    low, high = comparison["interval"]
    assert -1 <= low <= comparison["difference"] <= high <= 1
    assert (
        (comparison["p_value"] >= 0.05)
        == (low <= 0 <= high)
        == ("no significant difference" in comparison["conclusion"])
    )


def test_fail_on_regression_fails_only_if_later_run_is_worse(tmp_path):
    better_path, worse_path = save_runs(tmp_path, *build_run_pair(20, 15, 1, 4))
    assert (
        "B is worse than A"
        in cli.run_cli("compare", better_path, worse_path, "--fail-on-regression", status=1).stderr
    )
    assert (
        "B is better than A" in cli.run_cli("compare", worse_path, better_path, "--fail-on-regression").stdout
    )
    assert cli.run_cli_json("compare", better_path, worse_path)["verdict"] == "worse"


@pytest.mark.parametrize("outcomes", [["11", "11", "--"], ["11", "11", "1?"], ["11", "11"]])
def test_partial_run_is_labelled_and_counts_as_regression(outcomes):
    comparison = taugrid.compare(build_results(["11"] * 3), build_results(outcomes))
    assert (comparison["complete"], comparison["difference"]) == (False, 0)
    assert "PARTIAL" in comparison["conclusion"]
    assert comparison["cautions"]
    assert "incomplete" in comparison["regressions"][0]


def test_compare_averages_trials_within_each_task():
    comparison = taugrid.compare(
        build_results(["1100", "0000", "1111", "1000"]), build_results(["11", "00", "10", "10"])
    )
    assert (comparison["tasks"], comparison["test"], comparison["difference"]) == (
        4,
        "paired t",
        pytest.approx(0.0625),
    )
    assert (comparison["task_ids"]["only_a"], comparison["task_ids"]["only_b"]) == (["2"], ["0", "3"])


def test_p_value_is_unchanged_by_repeating_identical_outcomes():
    single_trial, eight_trials = (
        taugrid.compare(build_results(["0" * trial_count] * 5), build_results(["1" * trial_count] * 5))
        for trial_count in (1, 8)
    )
    assert single_trial["p_value"] == eight_trials["p_value"] == pytest.approx(0.0625)


def test_p_values_are_corrected_for_multiple_comparisons(tmp_path):
    a, b = build_run_pair(10, 0, 6, 10)
    assert taugrid.compare(a, b)["verdict"] == "better"
    comparison = taugrid.compare(a, b, a)
    assert [(pair["a"], pair["b"]) for pair in comparison["comparisons"]] == [
        ("A", "B"),
        ("A", "C"),
        ("B", "C"),
    ]
    assert (comparison["adjusted_p_value"], comparison["verdict"]) == (pytest.approx(3 / 32), "no_difference")
    assert comparison["interval"][0] <= 0
    assert "corrected for multiple" in cli.run_cli("compare", *save_runs(tmp_path, a, b, a)).stdout


def test_compare_uses_verified_score_on_request():
    a, b = build_run_pair(8, 0, 0, 0)
    for episode in b.episodes:
        episode.verified = 0.0
    assert [taugrid.compare(a, b, score=score)["difference"] for score in ("official", "verified")] == [0, -1]
    b.episodes[0].verified = None
    with pytest.raises(taugrid.BadInput, match="--rescore"):
        taugrid.compare(a, b, score="verified")


@pytest.mark.parametrize(
    ("other_run", "message"),
    [
        (build_results("-1"), "no scored task in common"),
        (build_results("??"), "no scored episode"),
        (build_results("11", dataset="other"), "run of shop, and .* of other"),
        (build_results("11", dataset=None, domain="airline"), "of airline"),
    ],
)
def test_compare_rejects_incomparable_runs(other_run, message):
    with pytest.raises(taugrid.BadInput, match=message):
        taugrid.compare(build_results("1-"), other_run)


def test_compare_detects_tasks_with_same_id_and_different_content():
    a, b = (build_results("11", settings={"fingerprints": {"data": data}}) for data in "xy")
    b.tasks["0"] = b.tasks["0"].model_copy(update={"description": "A note, which changes nothing."})
    b.tasks["1"] = Task.model_validate(build_shop_task(LOOK_UP, id="1"))
    comparison = taugrid.compare(a, b)
    assert comparison["task_ids"]["changed"] == ["1"]
    assert any("differ in content: 1" in caution for caution in comparison["cautions"])
    b.tasks["0"] = Task.model_validate(build_shop_task(LOOK_UP, id="0"))
    with pytest.raises(taugrid.BadInput, match="share only ids"):
        taugrid.compare(a, b)


def test_cautions_list_differing_settings_other_than_agent():
    a = build_results("10", agent_llm="small", user_llm="one", judge_llm="stern")
    b = build_results("10", agent_llm="large", user_llm="other", judge_llm="mild", policy="Be brief.")
    assert taugrid.compare(a, a)["cautions"] == []
    [caution] = taugrid.compare(a, b)["cautions"]
    assert all(text in caution for text in ('user_llm ("one" → "other")', "judge_llm", "policy"))
    assert "agent_llm" not in caution


@needs_shared
def test_compare_uses_shared_tasks_of_published_files():
    names = "tau2-airline-claude-opus-4.6-partial", "tau2-airline-gpt-5.4"
    comparison = taugrid.compare(*(taugrid.load(SHARED / "results" / f"{name}.json.gz") for name in names))
    assert (comparison["tasks"], comparison["complete"], comparison["task_ids"]["changed"]) == (44, False, [])
