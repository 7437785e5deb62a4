"""Per-episode summaries of tool calls, latencies and fault recovery, so that metrics need no transcript."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import orjson

from taugrid.schema.editions import TRANSFER_TOOL
from taugrid.schema.episode import Activity, CallCounts, Episode, LedgerEntry, Recall, Recovery, Resilience
from taugrid.schema.messages import AMBIGUOUS_FAILURES, Result, Turn
from taugrid.scoring.anomalies import detect_anomalies
from taugrid_domains.kit.diff import find_differing_fields, sort_canonically
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.tasks import Action, Task
from taugrid_domains.kit.toolkit import Kind


def is_call_of(action: Action, call: LedgerEntry, *, solo: bool, ordered: bool = True) -> bool:
    """Return whether `call` has the side, tool and arguments of `action`, regardless of its result.

    Args:
        action: An expected action of the task.
        call: A call made in the episode.
        solo: Accept a call from either side.
        ordered: Whether the order of items in list arguments must match.
    """
    if call.tool != action.name or call.arguments is None or not (solo or call.side == action.side):
        return False
    if repr(call.arguments) == repr(action.arguments):  # The usual case. Unlike ==, this tells True from 1.
        return True
    names = action.compare_args
    if names is None:  # A transfer's summary is free text, which no agent could reproduce.
        names = [] if action.name == TRANSFER_TOOL else [*action.arguments, *call.arguments]

    def select_arguments(arguments: Json) -> Json:
        values = {name: arguments.get(name) for name in names}
        unordered_names = (
            () if ordered else (name for name, value in values.items() if isinstance(value, list))
        )
        return values | {name: sort_canonically(arguments[name]) for name in unordered_names}

    return not any(
        find_differing_fields(
            select_arguments(action.arguments), select_arguments(call.arguments), as_text=False
        )
    )


def compute_recall(episode: Episode, task: Task, kinds: Sequence[Kind | None], *, solo: bool) -> Recall:
    """Count the expected read and write actions that were called. A call matches at most one action.

    `kinds` has the tool kind of each item of `task.actions`.
    """
    unmatched_calls = [
        LedgerEntry(turn.side, call.name, call.arguments)
        for turn in episode.transcript
        if isinstance(turn, Turn)
        for call in turn.calls
    ]

    def consume_matching_call(action: Action) -> bool:
        for index, call in enumerate(unmatched_calls):
            if is_call_of(action, call, solo=solo, ordered=False):
                del unmatched_calls[index]
                return True
        return False

    reads, writes = (
        [
            consume_matching_call(action)
            for action, kind in zip(task.actions, kinds, strict=True)
            if kind == requested_kind
        ]
        for requested_kind in ("read", "write")
    )
    return Recall(len(reads), sum(reads), len(writes), sum(writes))


def summarize_activity(episode: Episode) -> Activity:
    activity = Activity(
        anomalies=dict(Counter(detect_anomalies(episode.transcript))),
        tool_exceptions=dict(
            Counter(f"{entry.tool} ({entry.exception})" for entry in episode.ledger if entry.exception)
        ),
    )
    for message in (message for message in episode.transcript if not message.given):
        if isinstance(message, Result):
            counts = activity.calls.setdefault(message.side, CallCounts())
            counts.made += 1
            counts.faulted += message.failure is not None
            counts.errors += message.error and message.failure is None
            if message.seconds and message.key:
                activity.tool_seconds.setdefault(message.tool, []).append(round(message.seconds, 5))
        elif message.usage and message.usage.seconds:
            activity.model_seconds.setdefault(message.side, []).append(round(message.usage.seconds, 5))
    return activity


@dataclass
class _Incident:
    """The period from an injected failure of a call until the same call returns without a failure."""

    first_call_index: int
    """An index into the calls of one side."""
    start_time: float
    commit_count: int = 0
    is_unconfirmed: bool = False
    """Whether the write may have been applied, and no read has succeeded since."""


def _measure_side(
    entries: list[LedgerEntry], results_by_key: dict[str | None, Result], resilience: Resilience
) -> None:
    incidents: dict[tuple[str, bytes], _Incident] = {}
    for index, entry in enumerate(entries):
        result = results_by_key.get(entry.key) or Result("")
        call_key = entry.tool, orjson.dumps(entry.arguments, option=orjson.OPT_SORT_KEYS)
        resilience.doubled_writes += entry.committed and entry.applied > 1
        if (incident := incidents.get(call_key)) is None and entry.failure:
            incident = incidents[call_key] = _Incident(index, result.at - result.seconds)
            resilience.incidents += 1
        if incident:
            resilience.blind_retries += incident.is_unconfirmed
            resilience.doubled_writes += entry.committed and incident.commit_count > 0
            incident.commit_count += entry.committed
            incident.is_unconfirmed = entry.kind == "write" and entry.failure in AMBIGUOUS_FAILURES
            if not entry.failure and incidents.pop(call_key).commit_count <= 1:
                resilience.recovered += 1
                resilience.recoveries.append(
                    Recovery(index - incident.first_call_index, result.at - incident.start_time)
                )
        if entry.kind == "read" and not entry.error:
            for open_incident in incidents.values():
                open_incident.is_unconfirmed = False
    # A committed write whose response was lost, and that was correctly not retried, counts as recovered.
    resilience.recovered += sum(incident.commit_count == 1 for incident in incidents.values())


def measure_resilience(episode: Episode) -> Resilience:
    """Count the injected faults, recoveries, blind retries and duplicate writes in `episode`."""
    resilience = Resilience(
        len(episode.ledger), dict(Counter(entry.fault for entry in episode.ledger if entry.fault))
    )
    if resilience.faults:
        results_by_key = {
            message.key: message for message in episode.transcript if isinstance(message, Result)
        }
        for side in {entry.side for entry in episode.ledger}:
            _measure_side(
                [entry for entry in episode.ledger if entry.side == side], results_by_key, resilience
            )
    return resilience
