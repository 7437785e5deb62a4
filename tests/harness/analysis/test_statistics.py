"""Tests of the statistics. With -s, the simulations print the rates quoted in docs/statistics.md."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from taugrid.analysis.estimators import (
    TrialCounts,
    compute_final_range,
    compute_standard_error,
    decompose_variance,
    estimate_pass_at_k,
    estimate_pass_hat_k,
    estimate_success_rate,
)
from taugrid.analysis.paired import apply_holm_correction, compare_paired, compute_mcnemar_p_value

SIMULATION_COUNT = 2000
TASK_COUNTS = (50, 115)
TRIAL_COUNT_LISTS = st.lists(
    st.integers(1, 8).flatmap(lambda n: st.builds(TrialCounts, st.integers(0, n), st.just(n))), min_size=1
)


def build_pass_rates(mean, correlation):
    """Return the pass rates of a population of tasks, in which two trials of a task have `correlation`."""
    quantiles = (np.arange(10_000) + 0.5) / 10_000
    if correlation == 0:
        return np.full(len(quantiles), mean)
    concentration = 1 / correlation - 1
    return stats.beta.ppf(quantiles, mean * concentration, (1 - mean) * concentration)


def simulate_run(generator, rates, trials):
    counts_by_passes = [TrialCounts(passed, trials) for passed in range(trials + 1)]
    return [counts_by_passes[passed] for passed in generator.binomial(trials, rates).tolist()]


def is_covered(interval, true_score):
    return interval[0] - 1e-12 <= true_score <= interval[1] + 1e-12


def assert_coverage(name, coverage_rates):
    """Check that coverage is near 95%. `coverage_rates` holds each true score with its coverage rate."""
    mid_range_rates = [rate for true_score, rate in coverage_rates if 0.3 <= true_score <= 0.7]
    min_rate = min(rate for _, rate in coverage_rates)
    mid_range = f"{min(mid_range_rates):.1%} to {max(mid_range_rates):.1%}"
    print(f"\n{name}: at least {min_rate:.1%}; mid-range {mid_range}")
    assert min_rate >= 0.93
    assert max(mid_range_rates) <= 0.97


@pytest.mark.parametrize("task_count", TASK_COUNTS)
def test_interval_coverage_with_single_trials(task_count):
    intervals = [
        estimate_success_rate([TrialCounts(int(task < passed), 1) for task in range(task_count)])["interval"]
        for passed in range(task_count + 1)
    ]
    coverage_rates = [
        (
            true_score,
            stats.binom.pmf(range(task_count + 1), task_count, true_score)
            @ [is_covered(interval, true_score) for interval in intervals],
        )
        for true_score in np.linspace(0, 1, 201)
    ]
    assert_coverage(f"{task_count} tasks × 1", coverage_rates)


@pytest.mark.parametrize("task_count", TASK_COUNTS)
def test_interval_coverage_with_repeated_trials(task_count):
    generator, coverage_rates = np.random.default_rng(task_count), []
    for mean, correlation in [
        *((mean, correlation) for mean in (0.03, 0.5, 0.8) for correlation in (0, 0.4)),
        (0.5, 0.8),
        (0.97, 0.8),
    ]:
        rates = build_pass_rates(mean, correlation)
        true_scores = {"1": rates.mean(), "2": (rates**2).mean(), "4": (rates**4).mean()}
        curves = [
            estimate_pass_hat_k(
                dict(enumerate(simulate_run(generator, generator.choice(rates, task_count), 4)))
            )
            for _ in range(SIMULATION_COUNT)
        ]
        for k, true_score in true_scores.items():
            coverage_rates.append(
                (true_score, np.mean([is_covered(curve.intervals[k], true_score) for curve in curves]))
            )
    assert_coverage(f"{task_count} tasks × 4", coverage_rates)


def comparisons(generator, task_count, rates_a, rates_b, trials, count=SIMULATION_COUNT):
    for _ in range(count):
        task_indexes = generator.integers(len(rates_a), size=task_count)
        yield compare_paired(
            simulate_run(generator, rates_a[task_indexes], trials[0]),
            simulate_run(generator, rates_b[task_indexes], trials[1]),
        )


@pytest.mark.parametrize("task_count", TASK_COUNTS)
def test_false_positive_rate_is_at_most_alpha(task_count):
    generator, false_positive_rates = np.random.default_rng(task_count), []
    typical_rates, easy_rates = build_pass_rates(0.6, 0.4), build_pass_rates(0.95, 0)
    for rates_a, rates_b, trials in [
        (typical_rates, typical_rates, (1, 1)),
        (typical_rates, typical_rates, (4, 4)),
        # The means are equal, but each agent is strong on the tasks where the other is weak.
        (typical_rates, typical_rates[::-1], (4, 4)),
        (easy_rates, easy_rates, (1, 8)),
    ]:
        false_positive_rates.append(
            np.mean(
                [
                    result.p_value < 0.05
                    for result in comparisons(generator, task_count, rates_a, rates_b, trials)
                ]
            )
        )
    rates_text = ", ".join(f"{rate:.1%}" for rate in false_positive_rates)
    print(f"\n{task_count} tasks, false positives: {rates_text}")
    assert max(false_positive_rates) <= 0.05 + 2 * stats.binom.std(SIMULATION_COUNT, 0.05) / SIMULATION_COUNT


@pytest.mark.parametrize("task_count", TASK_COUNTS)
@pytest.mark.parametrize("trials", [1, 4])
def test_detectable_difference_has_nominal_coverage_and_power(task_count, trials):
    rates = build_pass_rates(0.5, 0.4)
    simulate = partial(
        comparisons, np.random.default_rng(task_count), task_count, rates, trials=(trials, trials)
    )
    detectable = np.median([result.compute_detectable_difference() for result in simulate(rates, count=100)])
    results = list(simulate(rates + (1 - rates) * detectable / (1 - rates.mean())))
    coverage = np.mean([is_covered(result.interval, detectable) for result in results])
    power = np.mean([result.p_value < 0.05 for result in results])
    print(
        f"\n{task_count} tasks × {trials}: {detectable:.1%} is covered {coverage:.1%}, detected {power:.1%}"
    )
    assert 0.93 <= coverage <= 0.97
    assert 0.7 <= power <= 0.9


@given(TRIAL_COUNT_LISTS)
def test_pass_hat_k_is_nonincreasing_and_pass_at_k_is_nondecreasing(tasks):
    pass_hat_k, pass_at_k = (
        estimate_pass_hat_k(dict(enumerate(tasks))),
        estimate_pass_at_k(dict(enumerate(tasks))),
    )
    assert list(pass_hat_k.scores.values()) == sorted(pass_hat_k.scores.values(), reverse=True)
    assert list(pass_at_k.scores.values()) == sorted(pass_at_k.scores.values())
    assert pass_at_k.scores["1"] == pass_hat_k.scores["1"]
    for curve in (pass_hat_k, pass_at_k):
        assert all(low <= curve.scores[k] <= high for k, (low, high) in curve.intervals.items())


def test_pass_at_k_is_probability_that_any_of_k_trials_passes():
    assert estimate_pass_at_k({"a": TrialCounts(1, 4), "b": TrialCounts(0, 4)}).scores == pytest.approx(
        {"1": 0.125, "2": 0.25, "3": 0.375, "4": 0.5}
    )


def test_interval_has_nonzero_width_at_scores_0_and_1():
    assert estimate_success_rate([TrialCounts(4, 4)] * 50)["interval"] == [pytest.approx(0.915, abs=0.001), 1]
    assert estimate_success_rate([TrialCounts(0, 4)] * 50)["interval"] == [0, pytest.approx(0.085, abs=0.001)]


def test_interval_is_not_narrowed_by_repeating_deterministic_agent():
    single_trial, eight_trials = (
        [TrialCounts(trials, trials)] * 30 + [TrialCounts(0, trials)] * 20 for trials in (1, 8)
    )
    assert estimate_success_rate(eight_trials)["interval"] == pytest.approx(
        estimate_success_rate(single_trial)["interval"]
    )
    assert compute_standard_error(eight_trials) == pytest.approx(stats.sem([1] * 30 + [0] * 20))


def test_variance_is_decomposed_between_and_within_tasks():
    generator = np.random.default_rng(0)
    variance = decompose_variance(
        simulate_run(generator, generator.choice(build_pass_rates(0.5, 0.4), 5000), 4)
    )
    assert (variance["between_tasks"], variance["within_tasks"]) == pytest.approx((0.1, 0.15), abs=0.01)
    assert decompose_variance([TrialCounts(1, 1), TrialCounts(0, 1)]) is None


def test_final_range_spans_all_missing_episodes_failing_to_all_passing():
    assert compute_final_range([TrialCounts(2, 2), TrialCounts(0, 1)], 4, 2) == [2 / 8, 7 / 8]


@given(st.integers(0, 60), st.integers(1, 60))
def test_mcnemar_p_value_equals_exact_binomial_test(only_a, only_b):
    assert compute_mcnemar_p_value(only_a, only_b) == pytest.approx(
        stats.binomtest(only_a, only_a + only_b).pvalue
    )


def test_holm_correction_adjusts_p_values_in_input_order():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_required_task_count_makes_target_difference_detectable():
    def compare_on_tasks(task_count):
        a = [TrialCounts(int(task % 8 < 4), 1) for task in range(task_count)]
        return compare_paired(a, a[1:] + a[:1])

    for sample_size in compare_on_tasks(112).compute_sample_sizes():
        assert compare_on_tasks(sample_size["tasks"]).compute_detectable_difference() == pytest.approx(
            sample_size["difference"], rel=0.05
        )


def test_required_trial_count_is_none_if_trials_never_vary():
    a = [TrialCounts(4 * (task % 2), 4) for task in range(100)]
    assert [sample_size["trials"] for sample_size in compare_paired(a, a[::-1]).compute_sample_sizes()] == [
        None
    ] * 3
