"""Terminal rendering for `diagnose`, `show` and `review`."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from tabulate import tabulate

from taugrid.diagnosis import Diagnosis, Evidence, Findings, RecordedCall, extract_calls
from taugrid.diagnosis.leaks import LeakCounts
from taugrid.diagnosis.review.labels import LABEL, Review, TaskLabel
from taugrid.diagnosis.review.store import ReviewSummary
from taugrid.diagnosis.tool_stats import ToolView
from taugrid.schema.episode import Episode, Interruption
from taugrid.schema.messages import LeakedTurn, Result, Turn
from taugrid.util.formatting import format_count, format_percentage, format_value, truncate_text
from taugrid.util.terminal import escape_control_characters
from taugrid_domains.kit.diff import Difference
from taugrid_domains.kit.state import to_json_text

_MESSAGE_INDENT = " " * 12
_WRONG_STEP_MARKER = "  <== first wrong step"
_MAX_PREVIEW_ROWS = 5
_MAX_DIFFERENCES = 30
_MAX_RESULT_LENGTH = 160
_MAX_REVIEW_LINE_LENGTH = 1000


def format_rows(rows: Sequence[Mapping[str, object]]) -> str:
    """Format non-empty `rows` as a table whose headers are their keys. Numeric columns are right-aligned."""
    columns = list(rows[0])
    return tabulate(
        [[_format_cell(column, row[column]) for column in columns] for row in rows],
        [column.replace("_", " ") for column in columns],
        disable_numparse=True,
        colalign=[
            "left" if any(isinstance(row[column], str) for row in rows) else "right" for column in columns
        ],
    )


def _format_cell(column: str, value: object) -> str:
    if isinstance(value, float):
        if column.endswith(("rate", "share")):
            return format_percentage(value)
        return f"{value:,.{2 if abs(value) < 100 else 0}f}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else truncate_text(escape_control_characters(str(value)), 200)


def format_diagnosis(findings: Findings, *, examples: int, whole_views: bool) -> str:
    """Format the diagnosis of a run.

    Args:
        findings: The result of `collect_findings`.
        examples: The maximum number of failures to list for each cause.
        whole_views: Whether to include every metric and table of the tool views, instead of a preview.
    """
    scored_count = findings["scored"]
    headline = "No episode is scored."
    if scored_count:
        headline = f"{findings['failed']} of {format_count(scored_count, 'scored episode')} failed."
    if unscored_count := findings["episodes"] - scored_count:
        headline += f" Unscored: {unscored_count}."
    heading = [
        findings["source"],
        *(f"[{label}]" for label in findings["labels"]),
        headline,
        *findings["notes"],
    ]
    blocks = [
        "\n".join(heading),
        format_rows(findings["causes"]) if findings["causes"] else "",
        _format_examples(findings, examples) if examples else "",
        _format_leaks(findings["leaks"]),
    ]
    for view in findings["tool_views"].values() if scored_count else ():
        blocks += _format_view(view, full=whole_views)
    return escape_control_characters("\n\n".join(filter(None, blocks)))


def _format_examples(findings: Findings, max_per_cause: int) -> str:
    lines: list[str] = []
    for cause in (row["cause"] for row in findings["causes"]):
        lines.append(cause)
        failures = [failure for failure in findings["failures"] if failure["cause"] == cause]
        for failure in failures[:max_per_cause]:
            location = "" if failure["position"] is None else f", message {failure['position']}"
            lines.append(f"  task {failure['task_id']}, trial {failure['trial']}{location}")
            lines.append(f"    {failure['sentence']}")
    return "\n".join(lines)


def _format_leaks(leaks: LeakCounts) -> str:
    if not leaks["episodes"]:
        return ""
    return (
        f"Reasoning leaked to the other side in {format_count(leaks['episodes'], 'episode')}: "
        f"{format_count(leaks['agent_turns'], 'agent turn')} and "
        f"{format_count(leaks['user_turns'], 'user turn')}. "
        f"A stop marker inside the reasoning ended {leaks['ended_by_leak']}."
    )


def _format_view(view: ToolView, *, full: bool) -> list[str]:
    heading = f"{view['question']}\n{view['answer']}"
    tables = [rows for rows in view["tables"].values() if rows]
    if not full:
        return [heading, format_rows(tables[0][:_MAX_PREVIEW_ROWS])] if tables else [heading]
    metric_lines = (
        f"  {name.replace('_', ' ')}: {_format_cell(name, value)}" for name, value in view["figures"].items()
    )
    return [heading, "\n".join(metric_lines), *map(format_rows, tables)]


def format_episode(
    evidence: Evidence, episode: Episode, diagnosis: Diagnosis | None, *, reasoning: bool, full: bool
) -> str:
    """Format an episode's scenario, transcript, checks, state differences and diagnosis.

    Args:
        evidence: The run that `episode` belongs to.
        episode: The episode to format.
        diagnosis: The episode's diagnosis, or None if it did not fail.
        reasoning: Whether to include the models' reasoning, instead of only its length.
        full: Whether to include discarded attempts, and tool results and differences without truncation.
    """
    task, info = evidence.results.tasks[episode.task_id], evidence.results.info
    scores = {"reward": episode.reward, "verified": episode.verified}
    details = [*(f"{name} {score:g}" for name, score in scores.items() if score is not None), episode.ending]
    heading = [
        f"task {episode.task_id}, trial {episode.trial}: {episode.outcome} ({', '.join(details)})",
        *(f"[{label}]" for label in info.labels),
        *filter(None, [episode.problem]),
        *map(_format_interruption, episode.interruptions),
        *evidence.notes,
    ]
    scenario = (task.ticket or "") if info.solo else str(task.user_scenario).expandtabs(2)
    blocks = ["\n".join(heading), f"Scenario\n{textwrap.indent(scenario, '  ')}"]
    for attempt_number, transcript in enumerate(episode.discarded_transcripts if full else [], start=1):
        attempt = Episode(episode.task_id, episode.trial, episode.ending, transcript=transcript)
        text = _format_transcript(evidence, attempt, None, reasoning=reasoning, full=full)
        blocks.append(f"Discarded attempt {attempt_number}\n{text}\n\nNext attempt")
    blocks.append(_format_transcript(evidence, episode, diagnosis, reasoning=reasoning, full=full))
    if episode.checks:
        blocks.append(_format_checks(episode))
    if episode.differences:
        blocks.append(_format_differences("Final state", episode.differences, full=full))
    if episode.verified_differences and episode.verified_differences != episode.differences:
        blocks.append(
            _format_differences("Final state, as verified", episode.verified_differences, full=full)
        )
    if diagnosis:
        blocks.append(f"Diagnosis: {diagnosis.cause}\n  {diagnosis.sentence}")
    return escape_control_characters("\n\n".join(blocks))


def _format_interruption(interruption: Interruption) -> str:
    action = "Restarted" if interruption.restarted else "Continued"
    location = f"{interruption.ending} at message {interruption.message_count}"
    return f"{action} after {location}: {interruption.problem}"


def _format_transcript(
    evidence: Evidence, episode: Episode, diagnosis: Diagnosis | None, *, reasoning: bool, full: bool
) -> str:
    calls_by_result_id = {id(call.result): call for call in extract_calls(episode, evidence.kinds)}
    blocks = []
    for position, message in enumerate(episode.transcript):
        if isinstance(message, Result):
            sender, body = "tool", _format_result(message, calls_by_result_id.get(id(message)), full=full)
        else:
            is_wrong_turn = diagnosis is not None and diagnosis.position == position
            wrong_call_index = diagnosis.call if diagnosis and is_wrong_turn else None
            lines = _format_turn(message, reasoning=reasoning, wrong_call_index=wrong_call_index)
            sender, body = message.side, "\n".join(lines)
            if is_wrong_turn and wrong_call_index is None:
                body += _WRONG_STEP_MARKER
        # Continuation lines are indented, so that message text cannot imitate a separate message.
        body = textwrap.indent(escape_control_characters(body), _MESSAGE_INDENT).lstrip()
        blocks.append(f"{position:>4} {sender:<7}{body}")
    return "\n".join(blocks) or "The source holds no conversation for this episode."


def _format_turn(turn: Turn, *, reasoning: bool, wrong_call_index: int | None) -> Iterator[str]:
    if turn.reasoning:
        label = "leaked reasoning" if isinstance(turn, LeakedTurn) and not turn.calls else "reasoning"
        yield (
            f"({label}: {turn.reasoning})" if reasoning else f"({label}: {len(turn.reasoning):,} characters)"
        )
    if turn.text or not turn.calls:
        yield (turn.text or "(nothing)") + (" (cut off)" if turn.cut_off else "")
    for index, call in enumerate(turn.calls):
        arguments = f"(unparsed) {call.text}" if call.arguments is None else to_json_text(call.arguments)
        yield f"→ {call.name} {arguments}{_WRONG_STEP_MARKER if index == wrong_call_index else ''}"


def _format_result(result: Result, call: RecordedCall | None, *, full: bool) -> str:
    tags = []
    if fault := (call and call.fault) or result.failure:
        suffix = f", applied {call.applied}×" if call and call.kind == "write" else ""
        tags.append(f"[FAULT {fault}{suffix}]")
    if result.error and not result.failure:
        tags.append("[error]")
    return " ".join(
        ["←", *tags, result.content if full else truncate_text(result.content, _MAX_RESULT_LENGTH)]
    )


def _format_checks(episode: Episode) -> str:
    status_labels = {True: "met", False: "NOT MET", None: "-"}
    return format_rows(
        [
            {
                "check": check.component,
                "official": status_labels[check.met],
                "verified": status_labels[check.verified],
                "counts": check.scoring,
                "subject": truncate_text(check.subject) + (f" ({check.note})" if check.note else ""),
            }
            for check in episode.checks
        ]
    )


def _format_differences(title: str, differences: list[Difference], *, full: bool) -> str:
    listed_differences = differences if full else differences[:_MAX_DIFFERENCES]
    lines = [title]
    for difference in listed_differences:
        expected, actual = map(
            to_json_text if full else format_value, (difference.expected, difference.actual)
        )
        location = truncate_text(f"{difference.table} {difference.id} {difference.field}", 200)
        lines.append(f"  {location}: expected {expected}, actual {actual}")
    if omitted_count := len(differences) - len(listed_differences):
        lines.append(f"  and {format_count(omitted_count, 'more field')}; --full shows them")
    return "\n".join(lines)


def format_review_summary(summary: ReviewSummary) -> str:
    """Format the verdict counts, the parties at fault and the task categories of a reviewed run."""
    graded_count = summary["graded"]
    lines = [
        _format_review_title(summary["model"]),
        f"{graded_count} graded, {summary['ungraded']} ungraded, {summary['not_reviewed']} not reviewed.",
    ]
    if graded_count:
        verdicts = ", ".join(f"{count} {verdict}" for verdict, count in summary["verdicts"].items())
        lines += [
            f"Verdicts: {verdicts}. {summary['agrees_with_reward']} of {graded_count} agree with the reward.",
            f"The user invented facts in {format_count(summary['episodes_with_invented_facts'], 'episode')}.",
        ]
    problems = dict.fromkeys(row["problem"] for row in summary["episodes"] if row["verdict"] == "ungraded")
    lines += [f"Ungraded: {truncate_text(problem, 300)}" for problem in list(problems)[:3]]
    tables = {"At fault in failed episodes": summary["at_fault"], "Task categories": summary["categories"]}
    blocks = [f"{title} ({LABEL})\n{format_rows(rows)}" for title, rows in tables.items() if rows]
    return escape_control_characters("\n\n".join(["\n".join(lines), *blocks]))


def format_review(model: str, review: Review, task_label: TaskLabel | None) -> str:
    """Format the review of one episode by `model`, with the label of the episode's task."""
    if (verdict := review.verdict) is None:
        lines = [f"ungraded: {review.problem}"]
    else:
        at_fault = f"; at fault: {verdict.at_fault}" if verdict.at_fault else ""
        mistake_kind = f" ({verdict.primary_mistake_kind})" if verdict.primary_mistake_kind else ""
        lines = [
            f"{verdict.verdict}{at_fault}{mistake_kind}",
            verdict.summary,
            *(f"Unmet: {criterion}" for criterion in verdict.criteria_unmet),
            *(
                f"The {mistake.party}{_format_position(mistake.position)} "
                f"({mistake.kind}, {mistake.severity}): {mistake.explanation}"
                for mistake in verdict.mistakes
            ),
            *(
                f"Invented by the user{_format_position(fact.position)}: {fact.fact}"
                for fact in verdict.invented_facts
            ),
        ]
    if task_label:
        lines.append(f"Task category: {task_label.category}{', misleading' if task_label.misleading else ''}")
    lines = [truncate_text(line, _MAX_REVIEW_LINE_LENGTH) for line in lines]
    return escape_control_characters("\n  ".join([_format_review_title(model), *lines]))


def _format_review_title(model: str) -> str:
    return f"Review by {model} ({LABEL}; it changes no reward)"


def _format_position(position: int | None) -> str:
    return "" if position is None else f" at {position}"
