"""Drop duplicate episodes from an imported file, and assign missing trial numbers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import orjson

from taugrid.schema.episode import Episode

UNNUMBERED = -1
"""The `trial` of an episode whose file records none, until `collect_trials` assigns one."""


class Trials(NamedTuple):
    episodes: list[Episode]
    trial_count: int
    """The largest number of episodes of one task."""
    labels: list[str]


REPEAT_LABEL = "episodes repeat a task and trial"


def _drop_duplicates(episodes: Sequence[Episode], record_ids: Sequence[str | None]) -> Iterator[Episode]:
    keys = [
        (record_id, episode.task_id, episode.trial)
        for record_id, episode in zip(record_ids, episodes, strict=True)
    ]
    key_counts = Counter(keys)
    seen = set()
    for key, episode in zip(keys, episodes, strict=True):
        # With neither an id nor a trial, equal episodes may be trials of a deterministic agent.
        if key_counts[key] > 1 and (key[0] or episode.trial != UNNUMBERED):
            if (content := (key, orjson.dumps(episode, option=orjson.OPT_SORT_KEYS))) in seen:
                continue
            seen.add(content)
        yield episode


def collect_trials(episodes: Sequence[Episode], record_ids: Sequence[str | None] | None = None) -> Trials:
    """Return the distinct episodes, with labels for anything that could make their metrics misleading.

    Episodes with an `UNNUMBERED` trial are numbered in place. `record_ids` has each episode's id in the file,
    if the format has ids.
    """
    distinct = list(_drop_duplicates(episodes, record_ids or [None] * len(episodes)))
    task_counts: Counter[str] = Counter()
    for episode in distinct:
        if episode.trial == UNNUMBERED:
            episode.trial = task_counts[episode.task_id]
        task_counts[episode.task_id] += 1
    counts = {
        "rewards are neither 0 nor 1, and count as failures": sum(
            episode.reward not in (None, 0, 1) for episode in distinct
        ),
        REPEAT_LABEL: len(distinct) - len({(episode.task_id, episode.trial) for episode in distinct}),
        "exact copies of episodes are ignored": len(episodes) - len(distinct),
    }
    labels = [f"{count} {text}" for text, count in counts.items() if count]
    return Trials(distinct, max(task_counts.values(), default=1), labels)


def get_trial(recorded_trial: int | None) -> int:
    return UNNUMBERED if recorded_trial is None else recorded_trial
