"""The conditions under which a run stops before its last episode."""

import re
from itertools import count

from taugrid.schema.episode import Episode

_MIN_FAILURE_COUNT = 6
_VARIABLE_TOKEN = re.compile(r"\b\w*\d\w*")


class EarlyStopping:
    """Detects an outage, or an error in a custom agent, that affects every episode."""

    def __init__(self, concurrency: int, *, has_custom_agent: bool) -> None:
        self.reason: str | None = None
        self._max_unscored_count = max(_MIN_FAILURE_COUNT, concurrency)
        self._unscored_count = 0
        self._start_indexes = count()
        self._only_agent_errors = has_custom_agent
        self._error_signature: str | None = None
        self._initial_error_count = 0

    def register_start(self) -> int:
        """Return the start index to pass to `register_result`."""
        return next(self._start_indexes)

    def register_result(self, episode: Episode, start_index: int) -> None:
        self._unscored_count = 0 if episode.scored else self._unscored_count + 1
        if self._unscored_count >= self._max_unscored_count:
            self.reason = f"every episode is going unscored. The last: {episode.problem or episode.ending}"
        elif self._is_persistent_agent_error(episode, start_index):
            self.reason = (
                f"every episode so far ended in the same agent error: {episode.problem}\n"
                "Those episodes are scored 0. Fix the error, then delete the run or choose another --save-to."
            )

    def _is_persistent_agent_error(self, episode: Episode, start_index: int) -> bool:
        if not self._only_agent_errors:
            return False
        signature = _VARIABLE_TOKEN.sub("", episode.problem or "")
        if episode.ending != "agent_error" or self._error_signature not in (None, signature):
            self._only_agent_errors = False
            return False
        self._error_signature = signature
        # Failures finish sooner than successes, so the order of completion would overstate their rate.
        self._initial_error_count += start_index < _MIN_FAILURE_COUNT
        return self._initial_error_count == _MIN_FAILURE_COUNT
