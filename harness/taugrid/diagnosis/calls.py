"""An episode's tool calls, each joined with its result and its ledger entry."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import orjson

from taugrid.schema.episode import Episode, LedgerEntry
from taugrid.schema.messages import Result, ToolCall, Turn
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.toolkit import Kind, Side

# In another harness's results, a fault can be recognised only by its text.
_SERVER_ERROR_PATTERN = re.compile(r"Error: (429|50[234]) [A-Z]")


@dataclass(slots=True)
class RecordedCall:
    """A tool call and its outcome."""

    position: int
    """The index of the call's turn in the transcript."""
    number: int
    """The index of the call in that turn."""
    side: Side
    tool: str
    arguments: Json | None
    """None if the arguments are not a JSON object."""
    canonical_arguments: bytes
    """The arguments as JSON with sorted keys."""
    kind: Kind | None
    """The tool's declared kind, or None if there is no such tool."""
    result: Result | None
    """None if the episode ended before the result arrived."""
    fault: str | None
    failed_by_fault: bool
    """Whether a fault prevented the caller from receiving the tool's result."""
    refused: bool
    """Whether the tool returned an error, such as a `Refusal`."""
    applied: int
    """The number of times that the call took effect."""

    @property
    def identity(self) -> tuple[Side, str, bytes]:
        """A key that is equal for identical calls."""
        return self.side, self.tool, self.canonical_arguments


def _pair_calls_with_results(episode: Episode) -> Iterator[tuple[int, int, Side, ToolCall, Result | None]]:
    """Match results to calls by order rather than by id, because some providers repeat ids."""
    transcript = episode.transcript
    for position, turn in enumerate(transcript):
        if not isinstance(turn, Turn) or not turn.calls or turn.given:
            continue
        next_messages = iter(transcript[position + 1 : position + 1 + len(turn.calls)])
        for call_index, call in enumerate(turn.calls):
            if not isinstance(result := next(next_messages, None), Result):
                result, next_messages = None, iter(())
            yield position, call_index, turn.side, call, result


def extract_calls(episode: Episode, kinds: Mapping[str, Kind]) -> list[RecordedCall]:
    """Return the calls of `episode` in order, excluding those in the task's initial history.

    Args:
        episode: An episode with its transcript.
        kinds: The kind of each tool, by name.
    """
    pairs = list(_pair_calls_with_results(episode))
    entries: list[LedgerEntry | None] = list(episode.ledger)
    if len(entries) != len(pairs):  # Some calls were never sent.
        entries_by_key = {entry.key: entry for entry in episode.ledger if entry.key}
        entries = [entries_by_key.get(result.key or "") if result else None for *_, result in pairs]
    calls = []
    for (position, call_index, side, call, result), entry in zip(pairs, entries, strict=True):
        server_error = result and not result.key and _SERVER_ERROR_PATTERN.match(result.content)
        failed_by_fault = bool(result and (result.failure or server_error))
        # Some harnesses leave the error flag unset.
        refused = (
            not failed_by_fault
            and result is not None
            and (result.error or result.content.startswith("Error"))
        )
        if entry and (entry.fault or result is None):
            applied_count = entry.applied
        else:
            applied_count = int(result is not None and not (failed_by_fault or refused))
        canonical_arguments = orjson.dumps(
            call.text if call.arguments is None else call.arguments, option=orjson.OPT_SORT_KEYS
        )
        fault = f"HTTP {server_error[1]}" if server_error else entry.fault if entry else None
        calls.append(
            RecordedCall(
                position,
                call_index,
                side,
                call.name,
                call.arguments,
                canonical_arguments,
                kinds.get(call.name),
                result,
                fault,
                failed_by_fault,
                refused,
                applied_count,
            )
        )
    return calls
