"""The types of the dictionaries that `metrics`, `averages` and `compare` return.

Their keys are also the `--json` output. docs/scoring.md and docs/statistics.md describe each field.
"""

from typing import Any, Literal, TypedDict

from taugrid.schema.episode import Role
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.tasks import Component
from taugrid_domains.kit.toolkit import Side

CurveName = Literal["pass_hat_k", "verified_pass_hat_k", "pass_at_k", "verified_pass_at_k"]

BaselineScores = dict[str, float]
"""A baseline's mean official (`reward`) and `verified` scores."""
LatencyPercentiles = dict[str, float]
"""The sample `count`, and percentiles in seconds under keys such as `p50`."""


class Estimate(TypedDict):
    """A mean over tasks, with its 95% confidence interval."""

    tasks: int
    episodes: int
    score: float
    interval: list[float]


class ComplexityEstimate(Estimate):
    complexity: list[int] | None
    """The minimum and maximum complexity in the group."""


class VarianceDecomposition(TypedDict):
    between_tasks: float
    within_tasks: float
    share_between: float | None
    mixed_tasks: int


class Curves(TypedDict):
    """pass^k and pass@k with their 95% intervals, keyed by k as a string."""

    pass_hat_k: dict[str, float]
    verified_pass_hat_k: dict[str, float]
    pass_at_k: dict[str, float]
    verified_pass_at_k: dict[str, float]
    intervals: dict[CurveName, dict[str, list[float]]]


class Completeness(TypedDict):
    complete: bool
    coverage: float
    final_range: list[float] | None


class ScoreMetrics(Completeness, Curves):
    """A run's identity, episode counts and scores."""

    source: str
    dataset: str | None
    domain: str | None
    agent: str | None
    agent_llm: str | None
    user: str | None
    user_llm: str | None
    judge_llm: str | None
    labels: list[str]
    planned: int
    episodes: int
    scored: int
    unscored: int
    passed: int
    unjudged: int
    tasks: int
    tasks_planned: int
    split_size: int | None
    trials: int
    standard_error: float | None
    verified_standard_error: float | None
    variance: VarianceDecomposition | None
    do_nothing: BaselineScores | None
    immediate_transfer: BaselineScores | None


class ReliabilityMetrics(TypedDict):
    retries: dict[str, dict[str, int]]
    restarts: int
    continuations: int
    anomalies: dict[str, int]
    hints: list[str]


class CheckCounts(TypedDict):
    checks: int
    met: int


class PartialCreditMetrics(TypedDict):
    partial_credit: dict[str, Estimate | None]
    checks: dict[Component, CheckCounts]


class BreakdownMetrics(TypedDict):
    by_category: dict[str, Estimate]
    by_persona: dict[str, Estimate]
    by_writes: dict[str, Estimate]
    by_complexity: dict[str, ComplexityEstimate]
    complexity_weighted: Estimate | None


class RecallCounts(TypedDict):
    expected: int
    made: int
    recall: float | None


class ReferenceRecall(TypedDict):
    episodes: int
    reads: RecallCounts
    writes: RecallCounts


class ToolCallTotals(TypedDict):
    calls: int
    per_episode: float
    errors: int
    error_rate: float
    faulted: int


class ToolCallMetrics(TypedDict):
    reference_recall: ReferenceRecall | None
    tool_calls: dict[Side, ToolCallTotals]


class CostMetrics(TypedDict):
    """Costs in US dollars, or None where a price is unknown."""

    total: float | None
    per_episode: float | None
    per_pass: float | None
    own_prices: list[Role]
    """The roles whose cost was computed from custom prices."""


class UsageMetrics(TypedDict):
    usage: dict[Role, Json]
    """The fields of each role's total `Usage`."""
    cost: CostMetrics


class LatencyMetrics(TypedDict):
    episodes: LatencyPercentiles | None
    models: dict[str, LatencyPercentiles]
    tools: dict[str, LatencyPercentiles]


class ResilienceMetrics(TypedDict):
    faults: dict[str, int]
    episodes_with_faults: int
    incidents: int
    recovered: int
    blind_retries: int
    doubled_writes: int
    recovery_rate: float | None
    calls_to_recover: float | None
    seconds_to_recover: float | None


class FaultCostMetrics(TypedDict):
    """Means over the episodes that are scored both with and without faults."""

    source: str
    pairs: int
    pass_rate: float
    clean_pass_rate: float
    extra_calls: float
    extra_tokens: float


class RunMetrics(
    ScoreMetrics, ReliabilityMetrics, PartialCreditMetrics, BreakdownMetrics, ToolCallMetrics, UsageMetrics
):
    """The result of `metrics`."""

    endings: dict[str, int]
    problems: dict[str, int]
    latency: LatencyMetrics
    resilience: ResilienceMetrics | None
    against_clean: FaultCostMetrics | None
    settings: Json


class AverageMetrics(TypedDict):
    """The result of `averages`."""

    domains: list[str]
    complete: bool
    labels: list[str]
    cautions: list[str]
    by_domain: Curves
    """The macro average: every domain has the same weight."""
    by_task: Curves
    """The micro average: every task has the same weight."""


class SettingDifference(TypedDict):
    """A setting that differs between two runs. `a` and `b` are both None for content, such as the policy."""

    name: str
    a: Any
    b: Any
    under_test: bool


class SampleSize(TypedDict):
    """The number of tasks, or of trials of the current tasks, that would detect `difference`."""

    difference: float
    tasks: int
    trials: int | None


class PairComparison(TypedDict):
    """A paired test of run `b` against run `a`."""

    a: str
    b: str
    tasks: int
    score_a: Estimate
    score_b: Estimate
    difference: float
    interval: list[float]
    test: str
    p_value: float
    both: int
    only_a: int
    only_b: int
    neither: int
    task_ids: dict[str, list[str]]
    detectable: float | None
    needed: list[SampleSize]
    differences: list[SettingDifference]
    unrecorded: list[str]
    adjusted_p_value: float
    significant: bool
    verdict: Literal["better", "worse", "no_difference"]
    complete: bool
    conclusion: str
    cautions: list[str]


class Comparison(PairComparison):
    """The result of `compare`. The inherited fields repeat the comparison of the first two runs."""

    score: Literal["official", "verified"]
    alpha: float
    power: float
    regressions: list[str]
    runs: dict[str, ScoreMetrics]
    comparisons: list[PairComparison]
