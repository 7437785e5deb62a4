from collections import Counter
from statistics import correlation, quantiles

import pytest

from taugrid.faults.injector import CallContext, FaultInjector
from taugrid.faults.profile import load_presets, parse_profile
from taugrid.faults.rules import MAX_DELAY_MS
from taugrid_domains.kit.runtime.executor import ToolOutput

# Enough that 0.015 is over three standard errors of any rate.
CALL_COUNT = 10_000


def draw_decisions(
    *rules, calls=CALL_COUNT, seed="0", side="agent", tool="book", kind="write", clock=float, **scales
):
    """Return the decisions for repeated calls of one tool. `clock` maps a call's index to its time."""
    profile, decisions = parse_profile({"rules": list(rules), **scales}, "faults"), []
    injector = FaultInjector(profile, seed, lambda: clock(len(decisions)))
    injector.record_call(side, "earlier_write", {}, wrote=True)
    for _ in range(calls):
        decision = injector.decide(CallContext(side, tool, kind))
        injector.record_call(side, tool, decision.rule_states, wrote=False)
        decisions.append(decision)
    return decisions


def draw_faults(*rules, **options):
    return [decision.fault for decision in draw_decisions(*rules, **options)]


def measure_rates(*rules, **options):
    return {
        fault: count / CALL_COUNT for fault, count in Counter(draw_faults(*rules, **options)).items() if fault
    }


@pytest.mark.parametrize("intensity", [0.5, 1, 3])
def test_rule_fires_at_its_rate_times_intensity(intensity):
    rules = load_presets()["flaky"]["rules"]
    expected = {rule["kind"]: rule["rate"] * intensity for rule in rules}
    assert measure_rates(*rules, intensity=intensity) == pytest.approx(expected, abs=0.015)


def test_rule_rate_holds_across_episodes():
    first_calls = [
        draw_faults({"kind": "timeout", "rate": 0.2}, calls=1, seed=str(n))[0] for n in range(3000)
    ]
    assert first_calls.count("timeout") / 3000 == pytest.approx(0.2, abs=0.025)


def test_earlier_rule_wins_when_rates_sum_above_one():
    measured = measure_rates({"kind": "unavailable", "rate": 0.2}, {"kind": "lost_reply"})
    assert measured == pytest.approx({"unavailable": 0.2, "lost_reply": 0.8}, abs=0.015)


def test_zero_intensity_injects_no_fault():
    assert set(draw_faults(*load_presets()["chaos"]["rules"], intensity=0, calls=500)) == {None}


@pytest.mark.parametrize(("scales", "factor"), [({}, 1), ({"intensity": 2}, 2), ({"time_scale": 0.1}, 0.1)])
def test_latency_matches_configured_quantiles(scales, factor):
    delays = [
        decision.delay_ms
        for decision in draw_decisions({"kind": "latency", "median_ms": 200, "p99_ms": 2000}, **scales)
    ]
    percentiles = quantiles(delays, n=100)
    assert percentiles[49] == pytest.approx(200 * factor, rel=0.05)
    assert percentiles[98] == pytest.approx(2000 * factor, rel=0.12)


def test_latency_stacks_with_another_fault_at_its_own_rate():
    decisions = draw_decisions(
        {"kind": "timeout", "rate": 0.5}, {"kind": "latency", "median_ms": 10, "rate": 0.2}
    )
    fractions = {
        key: n / CALL_COUNT
        for key, n in Counter((decision.fault, decision.delay_ms) for decision in decisions).items()
    }
    expected = {(None, 0): 0.4, ("latency", 10): 0.1, ("timeout", 2000): 0.4, ("timeout", 2010): 0.1}
    assert fractions == pytest.approx(expected, abs=0.015)


def test_delay_is_capped():
    assert draw_decisions({"kind": "timeout"}, time_scale=1000, calls=1)[0].delay_ms == MAX_DELAY_MS


def test_draws_ignore_time_scale_and_clock():
    rules = load_presets()["chaos"]["rules"]
    assert draw_faults(*rules, calls=500) == draw_faults(*rules, calls=500, time_scale=0, clock=lambda _: 1e9)


def test_higher_intensity_keeps_faulty_calls_of_lower_intensity():
    mild, harsh = (
        draw_faults(*load_presets()["flaky"]["rules"], calls=500, intensity=intensity) for intensity in (1, 2)
    )
    assert all(after for before, after in zip(mild, harsh, strict=True) if before)


@pytest.mark.parametrize("overrides", [{"seed": "1"}, {"side": "user"}, {"tool": "cancel"}], ids=str)
def test_draws_are_independent_between_seeds_sides_and_tools(overrides):
    rules = [{"kind": "timeout", "rate": 0.5, "side": side} for side in ("agent", "user")]
    first, second = (
        [bool(fault) for fault in draw_faults(*rules, calls=2000, **options)] for options in ({}, overrides)
    )
    assert abs(correlation(first, second)) < 0.08


@pytest.mark.parametrize(
    ("rule", "call", "fires"),
    [
        ({}, {"kind": "generic"}, True),
        ({}, {"side": "user"}, False),
        ({"side": "user"}, {}, False),
        ({"tools": "writes"}, {}, True),
        ({"tools": "writes"}, {"kind": "read"}, False),
        ({"tools": "reads"}, {"kind": "read"}, True),
        ({"tools": "reads"}, {"kind": "generic"}, False),
        ({"tools": ["book"]}, {}, True),
        ({"tools": ["book"]}, {"tool": "cancel"}, False),
    ],
)
def test_rule_fires_only_for_its_side_and_tools(rule, call, fires):
    assert draw_faults({"kind": "timeout"} | rule, calls=1, **call) == ["timeout" if fires else None]


def test_limit_caps_only_its_own_rule():
    rules = {"kind": "timeout", "limit": 2}, {"kind": "rate_limit", "limit": 0}, {"kind": "garbled"}
    assert draw_faults(*rules, calls=4) == ["timeout", "timeout", "garbled", "garbled"]


def test_downtime_lasts_its_calls_and_limit_counts_downtimes():
    downtime = "".join(
        "x" if fault else " "
        for fault in draw_faults({"kind": "downtime", "rate": 0.01, "calls": 4, "limit": 3})
    )
    assert downtime.split() == ["xxxx"] * 3


def test_downtime_excludes_other_failures():
    faults = draw_faults(
        {"kind": "timeout", "rate": 0.9}, {"kind": "downtime", "calls": 9, "limit": 1}, calls=200
    )
    start = faults.index("downtime")
    assert faults[start : start + 9] == ["downtime"] * faults.count("downtime")


@pytest.mark.parametrize(("time_scale", "failed_count"), [(1, 5), (0.5, 3)])
def test_downtime_in_seconds_follows_scaled_clock(time_scale, failed_count):
    faults = draw_faults({"kind": "downtime", "seconds": 5, "limit": 1}, calls=8, time_scale=time_scale)
    assert faults == ["downtime"] * failed_count + [None] * (8 - failed_count)


def create_injector(*rules):
    return FaultInjector(parse_profile({"rules": list(rules)}, "faults"), "0")


def test_decision_counts_towards_limit_only_once_recorded():
    injector, call = create_injector({"kind": "timeout", "limit": 1}), CallContext("agent", "book", "write")
    decision = injector.decide(call)
    assert injector.decide(call) == decision
    assert decision.fault == "timeout"
    injector.record_call("agent", "book", decision.rule_states, wrote=False)
    assert injector.decide(call).fault is None


def test_stale_read_requires_an_earlier_write():
    injector, call = create_injector({"kind": "stale_read"}), CallContext("agent", "list", "read")
    assert not injector.decide(call).is_stale
    injector.record_call("agent", "book", {}, wrote=True)
    assert injector.decide(call).is_stale


@pytest.mark.parametrize(
    ("kind", "content", "error"),
    [
        ("latency", '{"task_id": 1}', False),
        ("schema_drift", '{"taskId": 1}', False),
        ("lost_reply", "Error: the call timed out with no reply.", True),
    ],
)
def test_apply_returns_output_as_the_caller_sees_it(kind, content, error):
    injector = create_injector({"kind": kind})
    decision = injector.decide(CallContext("agent", "book", "write"))
    assert injector.apply(decision, ToolOutput('{"task_id": 1}')) == ToolOutput(content, error)
