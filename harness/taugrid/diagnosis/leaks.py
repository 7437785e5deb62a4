"""Detection of reasoning that another harness passed to the other side as message text."""

from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

from taugrid.schema.editions import EditionRules
from taugrid.schema.episode import Episode
from taugrid.schema.messages import LeakedTurn


class LeakCounts(TypedDict):
    episodes: int
    agent_turns: int
    user_turns: int
    ended_by_leak: int


def is_stopped_by_leak(episode: Episode) -> bool:
    """Return whether `episode` ended on a stop marker that occurs only in the user's reasoning."""
    last_turn = episode.transcript[-1] if episode.transcript else None
    if episode.ending != "user_stop" or not isinstance(last_turn, LeakedTurn) or last_turn.side != "user":
        return False
    markers = EditionRules().stop_markers
    is_in_reasoning = any(marker in last_turn.leaked for marker in markers)
    return is_in_reasoning and not any(marker in (last_turn.text or "") for marker in markers)


def count_reasoning_leaks(episodes: Sequence[Episode]) -> LeakCounts:
    """Count the turns whose reasoning reached the other side. The text of a turn with calls never does."""
    sides_by_episode = [
        [turn.side for turn in episode.transcript if isinstance(turn, LeakedTurn) and not turn.calls]
        for episode in episodes
    ]
    turn_counts = Counter(side for sides in sides_by_episode for side in sides)
    return {
        "episodes": sum(map(bool, sides_by_episode)),
        "agent_turns": turn_counts["agent"],
        "user_turns": turn_counts["user"],
        "ended_by_leak": sum(map(is_stopped_by_leak, episodes)),
    }
