"""The metrics of one run, and their averages over several domains."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import get_args

import numpy as np

from taugrid.analysis.breakdowns import BreakdownAccumulator, Categories
from taugrid.analysis.estimators import Curve, rank_counts
from taugrid.analysis.partial_credit import PartialCreditAccumulator
from taugrid.analysis.reliability import ReliabilityAccumulator
from taugrid.analysis.resilience import FaultCostAccumulator, ResilienceAccumulator
from taugrid.analysis.scores import ScoreAccumulator, serialize_curves
from taugrid.analysis.types import AverageMetrics, CurveName, RunMetrics, ScoreMetrics
from taugrid.analysis.usage import (
    LatencyAccumulator,
    Prices,
    ToolCallAccumulator,
    UsageAccumulator,
    load_prices,
)
from taugrid.schema.results import ResultStream

_MAX_PROBLEMS = 3


def metrics(
    results: ResultStream,
    clean: ResultStream | None = None,
    *,
    prices: Prices | None = None,
    categories: Categories | None = None,
) -> RunMetrics:
    """Compute a run's metrics in one pass over its episodes. docs/scoring.md describes the fields.

    Args:
        results: The run.
        clean: The same run without faults. If set, `against_clean` holds the cost of the faults.
        prices: Custom token prices by model name, or the path of a YAML or JSON file that holds them.
        categories: Category names by task id, which replace the categories in the tasks.

    Raises:
        BadInput: `prices` is invalid, or `clean` is not comparable with `results`.
    """
    scores = ScoreAccumulator(results)
    usage = UsageAccumulator(results, {} if prices is None else load_prices(prices))
    reliability = ReliabilityAccumulator(results.info.agent)
    credit = PartialCreditAccumulator(results)
    breakdowns = BreakdownAccumulator(results, categories)
    tool_calls = ToolCallAccumulator()
    latency = LatencyAccumulator()
    resilience = ResilienceAccumulator()
    fault_cost = FaultCostAccumulator(results, clean) if clean else None
    scored_episode_handlers = [
        accumulator.add_episode
        for accumulator in (credit, breakdowns, tool_calls, latency, resilience, fault_cost)
        if accumulator
    ]
    ending_counts: Counter[str] = Counter()
    problem_counts: Counter[str] = Counter()
    for episode in results.episodes:
        scores.add_episode(episode)
        usage.add_episode(episode)
        reliability.add_episode(episode)
        ending_counts[episode.ending] += 1
        if episode.scored:
            for add_episode in scored_episode_handlers:
                add_episode(episode)
        elif episode.problem:
            problem_counts[episode.problem] += 1
    return {
        **scores.get_metrics(),
        "endings": rank_counts(ending_counts),
        "problems": rank_counts(problem_counts, _MAX_PROBLEMS),
        **reliability.get_metrics(),
        **credit.get_metrics(),
        **breakdowns.get_metrics(scores.official_counts),
        **tool_calls.get_metrics(),
        **usage.get_metrics(),
        "latency": latency.get_metrics(),
        "resilience": resilience.get_metrics(),
        "against_clean": fault_cost.get_metrics() if fault_cost else None,
        "settings": results.info.settings,
    }


def averages(runs: Sequence[ScoreMetrics]) -> AverageMetrics:
    """Average the pass^k and pass@k curves of several runs over their domains.

    Args:
        runs: The result of `metrics` for each run. Runs of the same domain are averaged first.

    Returns:
        The macro average as `by_domain` and the micro average as `by_task`. A value of k that any run
        lacks is omitted.
    """
    runs_by_domain: defaultdict[str, list[ScoreMetrics]] = defaultdict(list)
    for run in runs:
        runs_by_domain[run["domain"] or "unknown"].append(run)
    groups = list(runs_by_domain.values())
    cautions = [f"{run['source']} is incomplete." for run in runs if not run["complete"]]
    cautions += [
        f"{domain} is the mean of {len(group)} runs."
        for domain, group in runs_by_domain.items()
        if len(group) > 1
    ]
    if len({(run["agent"], run["agent_llm"]) for run in runs}) > 1:
        cautions.append("These are different agents. To test which is better, use `taugrid compare`.")
    task_counts = [max(1, *(run["tasks"] for run in group)) for group in groups]
    macro_average, micro_average = (
        serialize_curves({name: _average_curve(name, groups, weights) for name in get_args(CurveName)})
        for weights in ([1] * len(groups), task_counts)
    )
    return {
        "domains": list(runs_by_domain),
        "complete": all(run["complete"] for run in runs),
        "labels": list(dict.fromkeys(label for run in runs for label in run["labels"])),
        "cautions": cautions,
        "by_domain": macro_average,
        "by_task": micro_average,
    }


def _average_curve(
    name: CurveName, groups: Sequence[Sequence[ScoreMetrics]], weights: Sequence[int]
) -> Curve:
    """Average one curve over `groups`, each of which holds the runs of one domain."""
    fractions = np.array(weights) / sum(weights)
    curve = Curve({}, {})
    for k in min((run[name] for group in groups for run in group), key=len):
        # Runs of one domain may share tasks, so their errors are not treated as independent.
        group_means = [
            np.mean([[run[name][k], *run["intervals"][name][k]] for run in group], 0) for group in groups
        ]
        scores, lows, highs = np.array(group_means).T
        mean = float((fractions * scores).sum())
        lower_margin, upper_margin = (
            float(np.linalg.norm(fractions * (bounds - scores))) for bounds in (lows, highs)
        )
        curve.scores[k] = min(mean, 1.0)
        curve.intervals[k] = [max(mean - lower_margin, 0.0), min(mean + upper_margin, 1.0)]
    return curve


def format_heading(run: ScoreMetrics) -> list[str]:
    """Return a line that names the run's dataset and participants, then a line of its labels, if any."""
    names_by_role: dict[str, list[str | None]] = {
        "agent": [run["agent"], run["agent_llm"]],
        "user": [run["user"], run["user_llm"]],
        "judge": [run["judge_llm"]],
    }
    participants = [
        f"{role} {' on '.join(filter(None, names))}" for role, names in names_by_role.items() if any(names)
    ]
    title = " · ".join([run["dataset"] or "unknown dataset", *participants])
    return [title, f"[{'; '.join(run['labels'])}]"] if run["labels"] else [title]
