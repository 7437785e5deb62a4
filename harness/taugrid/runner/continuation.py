"""What an episode inherits from an attempt that an outage interrupted."""

from collections import Counter
from collections.abc import Mapping

from taugrid.schema.episode import Episode, Interruption, Role
from taugrid.schema.messages import Message, Turn, Usage


def get_generated_messages(episode: Episode) -> list[Message]:
    """Return the completed turns and tool results of `episode`, without its opening."""
    messages = [message for message in episode.transcript if not message.given]
    match messages[-1:]:
        case [Turn() as turn] if turn.cut_off or not (turn.calls or turn.has_text):
            return messages[:-1]
    return messages


def record_interruption(episode: Episode, earlier: Episode, *, restarted: bool) -> None:
    """Set the history of `episode` to that of `earlier`, followed by the outage that ended `earlier`."""
    interruption = Interruption(earlier.ending, earlier.problem, len(earlier.transcript), restarted)
    episode.interruptions = [*earlier.interruptions, interruption]
    episode.discarded_transcripts = earlier.discarded_transcripts + (
        [earlier.transcript] if restarted else []
    )


def add_usage(
    episode: Episode, usage: Mapping[Role, Usage], retries: Mapping[str, Mapping[str, int]]
) -> None:
    for role, role_usage in usage.items():
        episode.usage[role] = episode.usage.get(role, Usage()) + role_usage
    for source, counts in retries.items():
        if counts:
            episode.retries[source] = dict(Counter(episode.retries.get(source)) + Counter(counts))
