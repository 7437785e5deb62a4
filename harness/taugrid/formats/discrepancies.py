"""Find the tasks and tool outputs of a source that differ from those of the dataset used to replay it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from typing import TypedDict

import orjson

from taugrid.formats.inference import get_current_tasks
from taugrid.schema.episode import Episode
from taugrid.schema.messages import Message, Result, ToolCall, Turn
from taugrid.schema.results import Results, find_changed_tasks
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.diff import find_differing_fields
from taugrid_domains.kit.runtime.executor import ToolOutput

_EXAMPLE_COUNT = 3
_EXCERPT_CHARACTERS = 80
_RANDOM_BILL_ID = re.compile(r"\bB[0-9a-f]{8}\b")  # τ²'s telecom domain draws it from a UUID.


class OutputDifference(TypedDict):
    """The first field in which a recorded tool output differs from the replayed output."""

    call_index: int
    tool: str
    field: str
    recorded: str
    replayed: str


def describe_task_differences(results: Results, dataset: Dataset) -> Iterator[str]:
    """Yield a note for each way in which the recorded episodes' tasks differ from those of `dataset`."""
    recorded = replace(
        results, tasks={episode.task_id: results.tasks[episode.task_id] for episode in results.episodes}
    )
    current_tasks = get_current_tasks(recorded, dataset)
    changed_ids = find_changed_tasks(recorded, replace(recorded, tasks=current_tasks), current_tasks)
    with_recorded_scenario = {
        task_id: current_tasks[task_id].model_copy(
            update={name: getattr(recorded.tasks[task_id], name) for name in ("user_scenario", "ticket")}
        )
        for task_id in changed_ids
    }
    rescored_ids = find_changed_tasks(recorded, replace(recorded, tasks=with_recorded_scenario), changed_ids)
    groups = {
        f"are scored differently from those of {dataset.name} (reward_basis, checks or initial state; "
        "--current-tasks uses the dataset's)": rescored_ids,
        f"differ from those of {dataset.name} only in the user scenario or ticket": [
            task_id for task_id in changed_ids if task_id not in rescored_ids
        ],
        f"are not in {dataset.name}": [task_id for task_id in recorded.tasks if task_id not in current_tasks],
    }
    for description, task_ids in groups.items():
        if task_ids:
            examples = ", ".join(task_ids[:_EXAMPLE_COUNT]) + (", …" if task_ids[_EXAMPLE_COUNT:] else ".")
            yield f"{len(task_ids)} of the {len(recorded.tasks)} recorded tasks {description}: {examples}"


def _pair_calls_with_results(transcript: Sequence[Message]) -> Iterator[tuple[ToolCall, Result | None]]:
    for index, turn in enumerate(transcript):
        if isinstance(turn, Turn) and not turn.given:
            following = transcript[index + 1 : index + 1 + len(turn.calls)]
            results = [message for message in following if isinstance(message, Result)]
            for call in turn.calls:
                result = next((result for result in results if result.call_id == call.id), None)
                if result:
                    results.remove(result)
                yield call, result


def _compare_output(recorded: Result, replayed: ToolOutput) -> tuple[str, str, str] | None:
    """Return the path of the first differing field, with excerpts of its recorded and replayed values."""
    # The text of an error depends on the versions of Python and its libraries.
    if replayed.error and (recorded.error or recorded.content.startswith("Error")):
        return None
    old, new = (_RANDOM_BILL_ID.sub("B…", output.content.strip()) for output in (recorded, replayed))
    field = ""
    with suppress(ValueError):
        differences = find_differing_fields(orjson.loads(old), orjson.loads(new), as_text=False)
        if (difference := next(differences, None)) is None:
            return None
        field, old, new = difference[0], *(orjson.dumps(value).decode() for value in difference[1:])
    if old == new:
        return None
    offset = next((index for index, (a, b) in enumerate(zip_longest(old, new)) if a != b))
    start = max(offset - _EXCERPT_CHARACTERS // 2, 0)
    return field, old[start : start + _EXCERPT_CHARACTERS], new[start : start + _EXCERPT_CHARACTERS]


def find_output_differences(
    episode: Episode, outputs: Sequence[ToolOutput | None]
) -> Iterator[OutputDifference]:
    """Yield each recorded output that differs from its replay. `outputs` has one item per ledger entry."""
    calls = zip(_pair_calls_with_results(episode.transcript), episode.ledger, outputs, strict=False)
    for call_index, ((call, result), entry, output) in enumerate(calls):
        # After an injected fault, the calls in the transcript are no longer those in the ledger.
        if entry.fault or (call.name, call.arguments) != (entry.tool, entry.arguments):
            return
        if not (result and result.content and output) or result.content == output.content:
            continue
        if difference := _compare_output(result, output):
            field, recorded, replayed = difference
            yield OutputDifference(
                call_index=call_index, tool=call.name, field=field, recorded=recorded, replayed=replayed
            )
