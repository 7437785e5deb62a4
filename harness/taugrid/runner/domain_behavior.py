"""Detecting that a built-in domain's behavior has changed since a run's episodes were stored.

A new `Domain.revision` alone does not prevent a resume. The stored calls are replayed, and only a call or an
end state that now gives another result does.
"""

from collections.abc import Iterator
from functools import lru_cache

from taugrid.data.catalog import find_dataset
from taugrid.schema.episode import Episode, LedgerEntry
from taugrid.schema.messages import Result
from taugrid.schema.results import RunInfo
from taugrid.scoring.checks import describe_call
from taugrid.store.run_store import RunStore
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput, Json
from taugrid_domains.kit.registry import load_domain
from taugrid_domains.kit.runtime.environment import Call, LocalEpisode, TaskEnvironment
from taugrid_domains.kit.runtime.executor import ToolExecutor

_MAX_QUOTED_LENGTH = 200
_ENVIRONMENT_CACHE_SIZE = 512
# How often the server runs the tool on the current state, by fault. Under any other fault it writes nothing.
_EXECUTION_COUNTS = {None: 1, "latency": 1, "duplicate": 2, "lost_reply": 1, "garbled": 1, "schema_drift": 1}
_FAULTS_WITH_TRUE_REPLY = (None, "latency", "duplicate")


def _get_revision(info: RunInfo) -> int:
    revision: int = info.operation.get("domain_revision", 0)
    return revision


def _quote_difference(stored: str, current: str) -> str:
    """Quote both texts, from shortly before the first character in which they differ."""
    index = next((i for i, pair in enumerate(zip(stored, current, strict=False)) if pair[0] != pair[1]), 0)
    start = max(0, index - _MAX_QUOTED_LENGTH // 2)
    excerpt = slice(start, start + _MAX_QUOTED_LENGTH)
    return f"returned {stored[excerpt]!r} and now returns {current[excerpt]!r}"


def _replay_entry(
    local_episode: LocalEpisode, entry: LedgerEntry, call: Call, result: Result | None
) -> str | None:
    """Run `call` as often as the server did, and describe how its result differs now."""
    outputs = [local_episode.call_tool(*call) for _ in range(_EXECUTION_COUNTS.get(entry.fault, 0))]
    if not outputs:
        return None
    if result and entry.fault in _FAULTS_WITH_TRUE_REPLY and result.content != outputs[0].content:
        return _quote_difference(result.content, outputs[0].content)
    if (applied_count := sum(output.applied for output in outputs)) != entry.applied:
        return f"was applied {entry.applied} time(s) and is now applied {applied_count} time(s)"
    return None


def _find_episode_differences(episode: Episode, environment: TaskEnvironment) -> Iterator[str]:
    local_episode = LocalEpisode(environment)
    results = {
        (message.side, message.key): message
        for message in episode.transcript
        if isinstance(message, Result) and message.key
    }
    for number, entry in enumerate(episode.ledger, start=1):
        if entry.arguments is None:  # The call never reached the tool.
            continue
        call = Call(entry.side, entry.tool, entry.arguments)
        if difference := _replay_entry(
            local_episode, entry, call, results.get((entry.side, entry.key or ""))
        ):
            description = describe_call(entry.tool, entry.arguments)[:_MAX_QUOTED_LENGTH]
            yield f"call {number}, {description}, {difference}"
    # A change to stored values, to the reference's end state or to an assertion may show in no reply.
    outcome = local_episode.compute_outcome()
    current = {"DB": iter([not outcome.verified_differences]), "ENV_ASSERTION": iter(outcome.assertions)}
    for check in episode.checks:
        if check.component in current and check.verified != next(current[check.component]):
            yield f"the {check.component} check on {check.subject} now has the opposite result"
        elif check.component == "DB" and check.met != (not outcome.differences):
            yield f"the official DB check on {check.subject} now has the opposite result"


def find_behavior_changes(store: RunStore, info: RunInfo) -> list[str]:
    """Return a line naming the first stored result that the current domain code would not give, if any.

    `info` describes the run to resume. Its dataset must be the one that the stored episodes used.
    """
    stored = store.get_run_info()
    if stored is None or _get_revision(stored) == _get_revision(info):
        return []
    assert info.origin is not None  # A plan always records it.
    executor, stream = ToolExecutor(find_dataset(info.origin)), store.stream_results(transcripts=True)

    @lru_cache(maxsize=_ENVIRONMENT_CACHE_SIZE)
    def get_environment(task_id: str) -> TaskEnvironment:
        return TaskEnvironment(executor, stream.tasks[task_id], solo=stored.solo)

    for episode in stream.episodes:
        for difference in _find_episode_differences(episode, get_environment(episode.task_id)):
            return [
                f"  the {info.domain} domain: was revision {_get_revision(stored)}, is now "
                f"{_get_revision(info)}. In task {episode.task_id}, trial {episode.trial}, {difference}. "
                f"The run was stored by taugrid {stored.operation.get('version')}."
            ]
    return []


def check_server_revision(server_info: Json, dataset: Dataset, server_name: str) -> None:
    """Reject a tool server whose code for the dataset's domain behaves differently from this process's."""
    server_revision = server_info.get("revisions", {}).get(dataset.domain, 0)
    if server_revision != (revision := load_domain(dataset.domain).revision):
        raise BadInput(
            f"{server_name} has revision {server_revision} of the {dataset.domain} domain, and this taugrid "
            f"has revision {revision}. Run the same taugrid version on both."
        )
