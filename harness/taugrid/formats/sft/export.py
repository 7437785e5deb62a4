"""Write successful episodes as chat JSON Lines, one at a time, so that a run of any size fits in memory."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import orjson

from taugrid.formats.files import write_file
from taugrid.formats.inference import attach_dataset, iterate_replayable
from taugrid.formats.load import find_dataset_mismatches, find_source_dataset, stream_source
from taugrid.formats.rescore import rescore_source
from taugrid.formats.sft.chats import ChatBuilder
from taugrid.formats.sft.selection import EpisodeFilter, Reason, SftOptions
from taugrid.schema.results import Results, ResultStream
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import Json


class SftSource(NamedTuple):
    results: ResultStream
    dataset: Dataset | None
    """None if no episode needs a dataset."""


@contextmanager
def open_sft_source(path: Path, dataset_name: str | None, *, rescored: bool) -> Iterator[SftSource]:
    """Open a source with its dataset. If `rescored` is set, replay the episodes to recompute their scores."""
    if rescored:
        rescoring = rescore_source(path, dataset_name)
        yield SftSource(rescoring.rescored, rescoring.dataset)
        return
    with stream_source(path) as results:
        dataset = find_source_dataset(results, dataset_name)
        if dataset and isinstance(results, Results):  # A file, unlike a run, may lack its tasks.
            results = attach_dataset(results, dataset)
        yield SftSource(results, dataset)


@dataclass
class SftExportResult:
    written: int = 0
    excluded: Counter[Reason] = field(default_factory=Counter)
    cautions: list[str] = field(default_factory=list)


def _format_call(call: Json, *, arguments_as_text: bool) -> Json:
    name, text = call["function"]["name"], call["function"]["arguments"]
    # A chat template encodes the arguments itself, and would quote text a second time.
    function = {"name": name, "arguments": text if arguments_as_text else orjson.loads(text)}
    return {"id": call["id"], "type": "function", "function": function}


def _format_message(entry: Json, *, arguments_as_text: bool) -> Json:
    # Many templates join the content to other text, and fail if it is missing or null.
    message = {"role": entry["role"], "content": entry.get("content") or ""}
    message |= {name: value for name, value in entry.items() if name not in message}
    if calls := entry.get("tool_calls"):
        message["tool_calls"] = [_format_call(call, arguments_as_text=arguments_as_text) for call in calls]
    return message


def _generate_lines(source: SftSource, options: SftOptions, result: SftExportResult) -> Iterator[bytes]:
    results, dataset = source
    episodes = iterate_replayable(results)
    if dataset is None:
        result.excluded.update("failed" if episode.scored else "unscored" for episode in episodes)
        return
    episode_filter = EpisodeFilter(results, dataset, options)
    chat_builder = ChatBuilder(results.info, dataset, include_reasoning=options.include_reasoning)
    result.cautions += [*chat_builder.warnings, *find_dataset_mismatches(results, dataset)]
    result.cautions += [f'The source is labelled "{label}".' for label in results.info.labels]
    unjudged_count = 0
    for episode in episodes:
        reason = episode_filter.get_exclusion_reason(episode)
        if reason or not (chat := chat_builder.build_chat(episode, results.tasks[episode.task_id])):
            result.excluded[reason or "no_turn"] += 1
            continue
        result.written += 1
        unjudged_count += episode.unjudged
        # Arrow takes a column's type from the first rows, so none is ever null.
        row = {
            "messages": [
                _format_message(entry, arguments_as_text=options.arguments_as_text) for entry in chat.messages
            ],
            "tools": chat.tools,
            "dataset": dataset.name,
            "task_id": episode.task_id,
            "trial": episode.trial,
        }
        yield orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)
    if unjudged_count:
        result.cautions.append(f"{unjudged_count} of the rows passed with an unjudged check.")


def export_sft(source: SftSource, path: Path, options: SftOptions) -> SftExportResult:
    """Write the episodes that `options` selects to `path`, and return the counts and warnings.

    If no episode is selected, `path` is not written, because data loaders reject an empty file.
    """
    result = SftExportResult()
    lines = _generate_lines(source, options, result)
    if first_line := next(lines, None):
        write_file(path, chain([first_line], lines), Path(source.results.source))
    return result
