"""Paired comparison of runs: setting differences, significance tests and conclusions."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from string import ascii_uppercase
from typing import Literal

import orjson

from taugrid.analysis.estimators import ALPHA, TrialCounts, estimate_success_rate
from taugrid.analysis.paired import POWER, apply_holm_correction, compare_paired
from taugrid.analysis.scores import ScoreAccumulator
from taugrid.analysis.types import Comparison, PairComparison, ScoreMetrics, SettingDifference
from taugrid.models.identity import find_model_changes, find_vllm_changes
from taugrid.schema.results import ResultStream, RunInfo, find_changed_tasks, is_placeholder
from taugrid.util.formatting import format_count, format_percentage
from taugrid_domains.kit.inputs import BadInput, Json

Score = Literal["official", "verified"]

# The settings that a comparison of agents is meant to vary.
_SETTINGS_UNDER_TEST = (
    "agent",
    "agent_llm",
    "agent_llm_args",
    "agent_adapter",
    "agent code",
    "examples",
    "context_budget",
    "agent served model",
    "agent vllm",
)
_PARTICIPANT_FIELDS = ("agent", "agent_llm", "user", "user_llm", "judge_llm", "solo")
_FINGERPRINT_LABELS = {
    "data": "database or tools",
    "prompts": "prompts",
    "examples": "examples",
    "agent": "agent code",
}

_MAX_LISTED_IDS = 15
_MAX_TEXT_WIDTH = 70


def compare(*runs: ResultStream, score: Score = "official") -> Comparison:
    """Test every pair of runs for a difference in pass^1, task by task.

    Args:
        runs: From 2 to 26 runs of one dataset. The result calls them A, B, C and so on.
        score: The score to compare, "official" or "verified".

    Returns:
        Every pair under `comparisons`, and the first pair at the top level. docs/statistics.md describes
        the fields.

    Raises:
        BadInput: The runs are of different datasets, share no scored task, or lack `score`.
    """
    return compare_scores([ScoreAccumulator.from_results(run) for run in runs], score)


def compare_scores(runs: Sequence[ScoreAccumulator], score: Score = "official") -> Comparison:
    """Do the same as `compare` for runs whose scores are already accumulated."""
    if not 2 <= len(runs) <= len(ascii_uppercase):
        raise BadInput(f"a comparison takes from 2 to {len(ascii_uppercase)} runs, got {len(runs)}.")
    if score not in ("official", "verified"):
        raise BadInput(f'score must be "official" or "verified", got "{score}".')
    runs_by_name = dict(zip(ascii_uppercase, runs, strict=False))
    results = {name: scores.run for name, scores in runs_by_name.items()}
    counts = {name: _get_trial_counts(scores, score) for name, scores in runs_by_name.items()}
    metrics_by_name = {name: scores.get_metrics() for name, scores in runs_by_name.items()}
    pairs = [_compare_pair(a, b, results, counts) for a, b in combinations(runs_by_name, 2)]
    adjusted_p_values = apply_holm_correction([pair["p_value"] for pair in pairs])
    for pair, adjusted_p_value in zip(pairs, adjusted_p_values, strict=True):
        _set_verdict(pair, adjusted_p_value, metrics_by_name)
    return {
        **pairs[0],
        "score": score,
        "alpha": ALPHA,
        "power": POWER,
        "regressions": _list_regressions(pairs, metrics_by_name),
        "runs": metrics_by_name,
        "comparisons": pairs,
    }


def _get_trial_counts(scores: ScoreAccumulator, score: Score) -> dict[str, TrialCounts]:
    source = scores.run.source
    if not scores.scored_count:
        raise BadInput(f"{source} has no scored episode. Finish the run, or add --rescore for a step file.")
    counts_by_task = scores.official_counts if score == "official" else scores.verified_counts
    if sum(counts.trials for counts in counts_by_task.values()) < scores.scored_count:
        raise BadInput(f"{source} records no verified scores. Add --rescore, or use --score official.")
    return counts_by_task


def _group_tasks_by_outcome(
    task_ids: Sequence[str], counts_a: Mapping[str, TrialCounts], counts_b: Mapping[str, TrialCounts]
) -> dict[str, list[str]]:
    """Build the contingency table. With several trials, a task counts for the run with the higher rate."""
    groups: dict[str, list[str]] = {"both": [], "only_a": [], "only_b": [], "neither": []}
    for task_id in task_ids:
        rate_a, rate_b = counts_a[task_id].rate, counts_b[task_id].rate
        if rate_a == rate_b:
            groups["both" if rate_a else "neither"].append(task_id)
        else:
            groups["only_a" if rate_a > rate_b else "only_b"].append(task_id)
    return groups


def _compare_pair(
    name_a: str,
    name_b: str,
    results: Mapping[str, ResultStream],
    counts: Mapping[str, Mapping[str, TrialCounts]],
) -> PairComparison:
    """Test one pair of runs. `_set_verdict` completes the result once all p-values are known."""
    a, b, counts_a, counts_b = results[name_a], results[name_b], counts[name_a], counts[name_b]
    shared_ids = [task_id for task_id in a.tasks if task_id in counts_a and task_id in counts_b]
    changed_ids = find_changed_tasks(a, b, shared_ids)
    _require_same_dataset(a, b, all_tasks_changed=0 < len(shared_ids) == len(changed_ids))
    if not shared_ids:
        raise BadInput(
            f"{a.source} and {b.source} have no scored task in common. Run both on the same tasks."
        )
    paired = compare_paired(
        [counts_a[task_id] for task_id in shared_ids], [counts_b[task_id] for task_id in shared_ids]
    )
    ids_by_outcome = _group_tasks_by_outcome(shared_ids, counts_a, counts_b)
    return {
        "a": name_a,
        "b": name_b,
        "tasks": len(shared_ids),
        "score_a": estimate_success_rate(paired.a),
        "score_b": estimate_success_rate(paired.b),
        "difference": paired.difference,
        "interval": list(paired.interval),
        "test": paired.test_name,
        "p_value": paired.p_value,
        "both": len(ids_by_outcome["both"]),
        "only_a": len(ids_by_outcome["only_a"]),
        "only_b": len(ids_by_outcome["only_b"]),
        "neither": len(ids_by_outcome["neither"]),
        "task_ids": {
            **ids_by_outcome,
            "missing_from_a": [task_id for task_id in counts_b if task_id not in counts_a],
            "missing_from_b": [task_id for task_id in counts_a if task_id not in counts_b],
            "changed": changed_ids,
        },
        "detectable": paired.compute_detectable_difference(),
        "needed": paired.compute_sample_sizes(),
        "differences": find_setting_differences(a, b),
        "unrecorded": _find_unrecorded_settings(a, b),
        "adjusted_p_value": paired.p_value,
        "significant": False,
        "verdict": "no_difference",
        "complete": False,
        "conclusion": "",
        "cautions": [],
    }


def _set_verdict(pair: PairComparison, adjusted_p_value: float, runs: Mapping[str, ScoreMetrics]) -> None:
    pair["adjusted_p_value"] = adjusted_p_value
    pair["significant"] = adjusted_p_value < ALPHA
    if pair["significant"]:
        pair["verdict"] = "better" if pair["difference"] > 0 else "worse"
    else:
        # An interval that excludes zero would contradict the test.
        low, high = pair["interval"]
        pair["interval"] = [min(low, 0.0), max(high, 0.0)]
    missing_ids = pair["task_ids"]["missing_from_a"] + pair["task_ids"]["missing_from_b"]
    pair["complete"] = not missing_ids and runs[pair["a"]]["complete"] and runs[pair["b"]]["complete"]
    pair["conclusion"] = format_conclusion(pair)
    pair["cautions"] = list_cautions(pair, runs)


def _list_regressions(pairs: Sequence[PairComparison], runs: Mapping[str, ScoreMetrics]) -> list[str]:
    """Describe each run that is worse than run A, or too incomplete to rule that out."""
    regressions = []
    for pair in pairs:
        if pair["a"] != "A":
            continue
        name = pair["b"]
        if pair["verdict"] == "worse":
            regressions.append(f"{name} is worse than A")
        elif pair["task_ids"]["missing_from_b"] or runs[name]["scored"] < runs[name]["planned"]:
            regressions.append(f"{name} is incomplete, so a regression cannot be ruled out")
    return regressions


def _collect_settings(info: RunInfo) -> Json:
    """Return the settings, fingerprints and policy of a run, keyed by their display names."""
    settings = dict(info.settings)
    fingerprints = settings.pop("fingerprints", {})
    return {
        **{name: value for name, value in settings.items() if name not in ("dataset", "num_tasks")},
        **{name: value for name in _PARTICIPANT_FIELDS if (value := getattr(info, name)) is not None},
        **{label: fingerprints[key] for key, label in _FINGERPRINT_LABELS.items() if key in fingerprints},
        **({"policy": info.policy.strip()} if info.policy else {}),
    }


def _get_data_fingerprint(info: RunInfo) -> str | None:
    return _collect_settings(info).get(_FINGERPRINT_LABELS["data"])


def _build_difference(name: str, value_a: object, value_b: object) -> SettingDifference:
    return {"name": name, "a": value_a, "b": value_b, "under_test": name in _SETTINGS_UNDER_TEST}


def find_setting_differences(a: ResultStream, b: ResultStream) -> list[SettingDifference]:
    """Return the settings and served models that differ between runs `a` and `b`."""
    settings_a, settings_b = _collect_settings(a.info), _collect_settings(b.info)
    # A taugrid run records every setting, so an absent one was unset. In an imported file it is unknown.
    are_native_runs = _get_data_fingerprint(a.info) and _get_data_fingerprint(b.info)
    differences = []
    for name in settings_a | settings_b:
        value_a, value_b = settings_a.get(name), settings_b.get(name)
        is_known = (
            are_native_runs or name in ("faults", "judge_llm") or (name in settings_a and name in settings_b)
        )
        if is_known and (value_a or None) != (value_b or None):
            if name == "policy" or name in _FINGERPRINT_LABELS.values():
                value_a = value_b = None
            differences.append(_build_difference(name, value_a, value_b))
    return differences + _find_serving_differences(a.info, b.info)


def _find_serving_differences(a: RunInfo, b: RunInfo) -> list[SettingDifference]:
    """Return the differences in how a model is served, for roles with the same model name in both runs."""
    roles = [
        role for role in ("agent", "user", "judge") if getattr(a, f"{role}_llm") == getattr(b, f"{role}_llm")
    ]
    return [
        _build_difference(f"{role} {kind}", records_a[role], records_b[role])
        for kind, records_a, records_b, find_changes in (
            ("served model", a.reported_models, b.reported_models, find_model_changes),
            ("vllm", a.vllm, b.vllm, find_vllm_changes),
        )
        for role in roles
        if role in records_a and find_changes({role: records_a[role]}, records_b)
    ]


def _find_unrecorded_settings(a: ResultStream, b: ResultStream) -> list[str]:
    """Return the names of the settings that affect scores and that `a` or `b` does not record."""
    predicates: dict[str, Callable[[ResultStream], object]] = {
        "dataset": lambda run: run.info.dataset,
        "policy": lambda run: run.info.policy,
        "user model": lambda run: run.info.user or run.info.solo,
        "tasks' content": lambda run: not all(map(is_placeholder, run.tasks.values())),
    }
    return [name for name, is_recorded in predicates.items() if not (is_recorded(a) and is_recorded(b))]


def _require_same_dataset(a: ResultStream, b: ResultStream, *, all_tasks_changed: bool) -> None:
    hint = "Compare runs of one dataset; `taugrid metrics` shows several side by side."
    for name_a, name_b in ((a.info.dataset, b.info.dataset), (a.info.domain, b.info.domain)):
        if name_a and name_b and name_a != name_b:
            raise BadInput(f"{a.source} is a run of {name_a}, and {b.source} of {name_b}. {hint}")
    if all_tasks_changed and _get_data_fingerprint(a.info) != _get_data_fingerprint(b.info):
        raise BadInput(
            f"{a.source} and {b.source} have different data, and their tasks share only ids. {hint}"
        )


def format_points(fraction: float, sign: str = "") -> str:
    """Format `fraction` as percentage points. `sign` is the sign option of a format specification."""
    return f"{fraction * 100:{sign}.1f}"


def format_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def format_task_ids(task_ids: Sequence[str]) -> str:
    """List as many of `task_ids` as fit on one line, followed by the number omitted."""
    listed_ids = list(task_ids[:_MAX_LISTED_IDS])
    while len(listed_ids) > 1 and len(", ".join(listed_ids)) > _MAX_TEXT_WIDTH:
        listed_ids.pop()
    omitted_count = len(task_ids) - len(listed_ids)
    return ", ".join(listed_ids) + (f" and {omitted_count} more" if omitted_count else "")


def format_setting_difference(difference: SettingDifference) -> str:
    if difference["a"] is None and difference["b"] is None:
        return difference["name"]
    text_a, text_b = (
        text if len(text) <= _MAX_TEXT_WIDTH else f"{text[:_MAX_TEXT_WIDTH]}…"
        for text in (orjson.dumps(value).decode() for value in (difference["a"], difference["b"]))
    )
    return f"{difference['name']} ({text_a} → {text_b})"


def format_conclusion(pair: PairComparison) -> str:
    """State the verdict of `pair`, with its interval and p-value."""
    a, b, (low, high) = pair["a"], pair["b"], pair["interval"]
    evidence = f"{format_p_value(pair['p_value'])}, {pair['test']} test"
    if pair["adjusted_p_value"] != pair["p_value"]:
        evidence += f"; {format_p_value(pair['adjusted_p_value'])} corrected for multiple comparisons"
    tasks = format_count(pair["tasks"], "task")
    scope = tasks if pair["complete"] else f"a PARTIAL comparison of {tasks}"
    if not pair["significant"]:
        return (
            f"There is no significant difference between {a} and {b}, on {scope} ({evidence}). {b} could be "
            f"anywhere from {format_points(abs(low))} points below {a} to {format_points(high)} above."
        )
    return (
        f"{b} is {pair['verdict']} than {a} by {format_points(abs(pair['difference']))} points, on {scope} "
        f"(95% interval {format_points(low, '+')} to {format_points(high, '+')}; {evidence})."
    )


def list_cautions(pair: PairComparison, runs: Mapping[str, ScoreMetrics]) -> list[str]:
    """Return the caveats of the conclusion of `pair`. `runs` holds each run's metrics by name."""
    cautions, task_ids = [], pair["task_ids"]
    for name, missing_ids in (
        (pair["a"], task_ids["missing_from_a"]),
        (pair["b"], task_ids["missing_from_b"]),
    ):
        run = runs[name]
        if not run["complete"]:
            cautions.append(
                f"{name} is INCOMPLETE: only {format_percentage(run['coverage'])} of its episodes are scored."
            )
        if missing_ids:
            cautions.append(
                f"Excluded {format_count(len(missing_ids), 'task')} with no score in {name}: "
                f"{format_task_ids(missing_ids)}."
            )
        if run["unjudged"]:
            cautions.append(
                f"{run['unjudged']} episodes of {name} had no judge, so judged checks are excluded."
            )
        cautions += [f"{name}: {label}." for label in run["labels"]]
    if changed_ids := task_ids["changed"]:
        cautions.append(
            f"{len(changed_ids)} tasks share an id but differ in content: {format_task_ids(changed_ids)}."
        )
    if confounders := [difference for difference in pair["differences"] if not difference["under_test"]]:
        settings = "; ".join(map(format_setting_difference, confounders))
        cautions.append(f"Not only the agent differs, but also: {settings}.")
    if pair["unrecorded"]:
        cautions.append(f"Not recorded in both runs, so they may differ: {', '.join(pair['unrecorded'])}.")
    return cautions
