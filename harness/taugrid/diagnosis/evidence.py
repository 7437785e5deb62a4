"""Loading a run or a results file for diagnosis, replaying its calls if necessary."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypedDict

from taugrid.formats.files import RUN_FILE, find_main_file
from taugrid.formats.load import open_source
from taugrid.formats.redaction import redact_home_directories
from taugrid.formats.rescore import Rescoring, rescore_source
from taugrid.schema.episode import Episode, is_success
from taugrid.schema.messages import Turn
from taugrid.schema.results import Results
from taugrid.util.errors import Outage
from taugrid.util.formatting import format_count
from taugrid_domains.kit.inputs import BadInput
from taugrid_domains.kit.registry import list_domain_names, load_domain
from taugrid_domains.kit.toolkit import Kind

_WRITE_TOOL_PATTERN = re.compile(r"update|cancel|book|send|create|delete|add(?!ress)|remove|modify|^set_")


class EvidenceHeader(TypedDict):
    """The first fields of every JSON output about a diagnosed source."""

    source: str
    labels: list[str]
    notes: list[str]


@dataclass
class Evidence:
    """Results that are ready for diagnosis.

    `Evidence(results)` is sufficient if the episodes already hold their state differences, as those of a
    taugrid run do. Otherwise use `open_evidence`.
    """

    results: Results
    """The recorded rewards, with the checks and differences from a replay if there was one."""
    notes: list[str] = field(default_factory=list)
    """Limitations of the diagnosis, to be displayed with it."""
    has_state: bool = True
    """Whether the final states are known. If False, an empty `differences` list proves nothing."""
    mislabelled_episodes: frozenset[tuple[str, int]] = frozenset()
    """The task id and trial of each episode whose recorded checks do not belong to its task."""
    partial: bool = False
    """Whether the source has episodes that were not read."""

    def get_header(self) -> EvidenceHeader:
        return {"source": self.results.source, "labels": self.results.info.labels, "notes": self.notes}

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """Each tool's declared kind. If the domain is not installed, the kind is inferred from the name."""
        results = self.results
        if (domain_name := results.info.domain) and domain_name in list_domain_names():
            return load_domain(domain_name).get_tool_kinds()
        turns = (
            turn for episode in results.episodes for turn in episode.transcript if isinstance(turn, Turn)
        )
        tool_names = {call.name for turn in turns for call in turn.calls}
        tool_names |= {action.name for task in results.tasks.values() for action in task.actions}
        return {name: "write" if _WRITE_TOOL_PATTERN.search(name) else "read" for name in tool_names}


def open_evidence(source: Path, dataset: str | None = None, *, task_id: str | None = None) -> Evidence:
    """Load a run as it is stored, or a results file with its calls replayed if its dataset is available.

    Args:
        source: A run directory or a results file.
        dataset: The name or directory of the dataset for the replay. By default, the one in `source`.
        task_id: If `source` is a run with episodes of this task, only those episodes are read.

    Raises:
        BadInput: `source` cannot be read, or `dataset` is set and does not match it.
        Outage: `dataset` is set and cannot be downloaded.
    """
    if (main_file := find_main_file(source)) and main_file.name == RUN_FILE:
        if task_id is not None and (results := open_source(source, task_id=task_id)).episodes:
            return Evidence(results, partial=True)
        return Evidence(open_source(source))
    try:
        return _build_evidence_from_replay(rescore_source(source, dataset))
    except (BadInput, Outage) as error:
        if dataset is not None:
            raise
        results = open_source(source)
        if any(episode.differences for episode in results.episodes):  # An exported taugrid run.
            return Evidence(results)
        reason = redact_home_directories(" ".join(str(error).split()))  # The note appears in reports.
        note = (
            "The calls were not replayed, so no differing fields are known, and causes are based on the "
            f"transcripts and recorded checks. The reason: {reason}"
        )
        return Evidence(results, [note], has_state=False)


def _list_checked_actions(episode: Episode) -> list[str]:
    return [check.subject for check in episode.checks if check.component == "ACTION"]


def _build_evidence_from_replay(rescoring: Rescoring) -> Evidence:
    pairs = list(zip(rescoring.recorded.episodes, rescoring.rescored.episodes, strict=True))
    mislabelled_episodes = frozenset(
        (recorded.task_id, recorded.trial)
        for recorded, replayed in pairs
        if (actions := _list_checked_actions(recorded)) and actions != _list_checked_actions(replayed)
    )
    mismatch_count = sum(
        recorded.scored and is_success(recorded.reward) != is_success(replayed.reward)
        for recorded, replayed in pairs
    )

    def merge_episode(recorded: Episode, replayed: Episode) -> Episode:
        if (recorded.task_id, recorded.trial) in mislabelled_episodes:
            return recorded
        episode = (
            replace(replayed, reward=recorded.reward, problem=recorded.problem)
            if recorded.scored
            else replayed
        )
        # If the replay contradicts the recorded rewards, its other scores are not comparable with them.
        if mismatch_count or mislabelled_episodes:
            episode = replace(
                episode,
                verified=recorded.verified,
                do_nothing=recorded.do_nothing,
                immediate_transfer=recorded.immediate_transfer,
            )
        return episode

    notes = list(rescoring.notes)
    if mismatch_count:
        notes.append(
            f"A replay gives a different outcome for {format_count(mismatch_count, 'episode')}. "
            "The recorded rewards are used; `taugrid rescore` lists the differences."
        )
    if mislabelled_episodes:
        notes.append(
            f"The recorded checks of {format_count(len(mislabelled_episodes), 'episode')} do not match their "
            "tasks, so the task ids look wrong, and every cause in this source is unreliable."
        )
    results = replace(rescoring.rescored, episodes=[merge_episode(*pair) for pair in pairs])
    return Evidence(results, notes, mislabelled_episodes=mislabelled_episodes)
