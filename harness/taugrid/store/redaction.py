"""Redacting the diagnostic text of an episode or a run. Transcripts, tool data and scores are unchanged."""

from collections import Counter
from dataclasses import replace

from taugrid.schema.episode import Episode
from taugrid.schema.results import RunInfo
from taugrid.util.redaction import redact_secrets, remove_secrets
from taugrid_domains.kit.inputs import Json


def redact_episode_secrets(episode: Episode) -> Episode:
    """Redact `episode` in place, so that every reference sees the stored text, and return it."""
    episode.problem = episode.problem and redact_secrets(episode.problem)
    for interruption in episode.interruptions:
        interruption.problem = interruption.problem and redact_secrets(interruption.problem)
    for index, entry in enumerate(episode.ledger):
        if entry.exception:
            episode.ledger[index] = replace(entry, exception=redact_secrets(entry.exception))
    if episode.activity and episode.activity.tool_exceptions:
        counts: Counter[str] = Counter()
        for exception, count in episode.activity.tool_exceptions.items():
            counts[redact_secrets(exception)] += count
        episode.activity.tool_exceptions = dict(counts)
    return episode


def _remove_argument_secrets(settings: Json) -> Json:
    return {
        name: remove_secrets(value) if name.endswith("_args") else value for name, value in settings.items()
    }


def redact_run_info_secrets(info: RunInfo) -> RunInfo:
    """Return a copy of `info` without the credentials in its model arguments."""
    return replace(
        info,
        settings=_remove_argument_secrets(info.settings),
        operation=_remove_argument_secrets(info.operation),
    )
