"""Replay every episode of a source, and compare the new scores with the recorded ones."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from taugrid.formats.discrepancies import OutputDifference, describe_task_differences, find_output_differences
from taugrid.formats.inference import attach_dataset, get_current_tasks, iterate_replayable
from taugrid.formats.load import find_dataset_mismatches, find_source_dataset, open_source
from taugrid.schema.episode import OUTAGE_ENDINGS, Ending, Episode, is_success
from taugrid.schema.results import Results, is_placeholder
from taugrid.scoring.explain import explain_reward_change, explain_verified_difference
from taugrid.scoring.replay import replay_with_outputs
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.runtime.environment import TaskEnvironment
from taugrid_domains.kit.runtime.executor import ToolExecutor

Status = Literal["same", "changed", "needs_judge", "new", "unscored"]
STATUSES: tuple[Status, ...] = ("same", "changed", "needs_judge", "new", "unscored")

_TOLERANCE = 1e-6


class EpisodeFindings(TypedDict):
    """The recorded and recomputed scores of one episode."""

    task_id: str
    trial: int
    recorded: float | None
    reward: float | None
    verified: float | None
    ending: Ending
    status: Status
    unjudged: bool
    why_changed: list[str]
    why_flipped: list[str]
    output_differences: list[OutputDifference]


class FlipCounts(TypedDict):
    """The numbers of episodes whose verified score differs from the official score."""

    to_pass: int
    to_fail: int


class RescoreFindings(TypedDict):
    """The output of `taugrid rescore --json`. docs/results.md describes the fields."""

    source: str
    current_tasks: bool
    counts: dict[Status, int]
    flips: FlipCounts
    output_difference_count: int
    notes: list[str]
    episodes: list[EpisodeFindings]
    metrics: NotRequired[Any]
    """Added by the CLI, because this package may not import `taugrid.analysis`."""


def _get_status(recorded: Episode, rescored: Episode) -> Status:
    if rescored.reward is None:
        return "unscored"
    if recorded.reward is None:
        return "new"
    if rescored.unjudged and is_success(rescored.reward) and not recorded.unjudged:
        return "needs_judge"
    return "same" if abs(rescored.reward - recorded.reward) <= _TOLERANCE else "changed"


@dataclass(frozen=True)
class Rescoring:
    """A source before and after its replay."""

    recorded: Results
    rescored: Results
    dataset: Dataset | None
    """None if the source names no dataset and has nothing to replay."""
    current_tasks: bool
    notes: list[str]
    """Reasons why the replay may not reproduce the recorded rewards."""
    output_differences: list[list[OutputDifference]]
    """For each episode, the recorded tool outputs that differ from the replayed outputs."""

    def collect_notes(self) -> list[str]:
        """Return `notes`, plus notes on the tasks and tool outputs that differ from the dataset's."""
        notes = list(self.notes)
        if self.dataset and not self.current_tasks:
            notes += describe_task_differences(self.recorded, self.dataset)
        if counts := [len(differences) for differences in self.output_differences if differences]:
            notes.append(
                f"{sum(counts)} recorded tool outputs, in {len(counts)} episodes, differ from the replay's. "
                "The source was run on other tools or data, or was edited."
            )
        return notes

    def _build_row(
        self, recorded: Episode, rescored: Episode, output_differences: list[OutputDifference]
    ) -> EpisodeFindings:
        status, task = _get_status(recorded, rescored), self.rescored.tasks[rescored.task_id]
        return {
            "task_id": rescored.task_id,
            "trial": rescored.trial,
            "recorded": recorded.reward,
            "reward": rescored.reward,
            "verified": rescored.verified,
            "ending": rescored.ending,
            "status": status,
            "unjudged": rescored.unjudged,
            "why_changed": explain_reward_change(recorded, rescored, self.recorded.tasks, task)
            if status == "changed"
            else [],
            "why_flipped": explain_verified_difference(rescored)
            if rescored.reward != rescored.verified
            else [],
            "output_differences": output_differences,
        }

    def build_findings(self) -> RescoreFindings:
        rows = list(
            map(self._build_row, self.recorded.episodes, self.rescored.episodes, self.output_differences)
        )
        status_counts = Counter(row["status"] for row in rows)
        score_counts = Counter((row["reward"], row["verified"]) for row in rows)
        return {
            "source": self.recorded.source,
            "current_tasks": self.current_tasks,
            "counts": {status: status_counts[status] for status in STATUSES},
            "flips": {"to_pass": score_counts[0, 1], "to_fail": score_counts[1, 0]},
            "output_difference_count": sum(map(len, self.output_differences)),
            "notes": self.collect_notes(),
            "episodes": rows,
        }


def _replay_episodes(
    results: Results, dataset: Dataset | None
) -> tuple[Results, list[list[OutputDifference]]]:
    get_executor = cache(partial(ToolExecutor, dataset)) if dataset else None
    environments: dict[str, TaskEnvironment] = {}

    def replay_one(episode: Episode) -> tuple[Episode, list[OutputDifference]]:
        task = results.tasks[episode.task_id]
        if episode.ending in OUTAGE_ENDINGS:
            return episode, []
        if get_executor is None or is_placeholder(
            task
        ):  # Only an episode that ended early can lack its task here.
            return replace(episode, reward=0.0, verified=0.0), []
        if task.id not in environments:
            environments[task.id] = TaskEnvironment(get_executor(), task, solo=results.info.solo)
        replayed, outputs = replay_with_outputs(episode, environments[task.id])
        return replayed, list(find_output_differences(replayed, outputs))

    pairs = list(map(replay_one, results.episodes))
    return replace(results, episodes=[episode for episode, _ in pairs]), [
        differences for _, differences in pairs
    ]


def rescore_source(
    source: Path, dataset_name: str | None = None, *, current_tasks: bool = False
) -> Rescoring:
    """Replay the tool calls of every episode in a source, and recompute the scores.

    Args:
        source: A run directory or results file.
        dataset_name: The dataset to replay on. Defaults to the one that the source records.
        current_tasks: Score against the dataset's tasks, instead of those stored in the source.

    Raises:
        BadInput: The source is invalid, lacks transcripts, or needs a dataset that is unavailable.
    """
    recorded = open_source(source)
    dataset = find_source_dataset(recorded, dataset_name)
    notes = []
    if dataset:
        notes = find_dataset_mismatches(recorded, dataset)
        recorded = attach_dataset(recorded, dataset)
    recorded.episodes = list(iterate_replayable(recorded))
    to_replay = recorded
    if dataset and current_tasks:
        dataset_tasks = get_current_tasks(recorded, dataset)
        if missing_count := len(recorded.tasks) - len(dataset_tasks):
            notes.append(
                f"{dataset.name} lacks {missing_count} of the tasks, so their recorded versions are used."
            )
        to_replay = replace(recorded, tasks={**recorded.tasks, **dataset_tasks})
    rescored, output_differences = _replay_episodes(to_replay, dataset)
    return Rescoring(recorded, rescored, dataset, current_tasks, notes, output_differences)
