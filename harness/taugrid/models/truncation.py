"""Detecting a server that drops part of a long prompt and reports no error."""

import math
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import orjson

from taugrid.models.provider import ContextOverflowError, ModelOutageError
from taugrid.util.errors import Outage
from taugrid_domains.kit.inputs import Json

CountTokens = Callable[[Sequence[Json], Sequence[Json]], Awaitable[int]]
"""Sends messages and tools, and returns the `prompt_tokens` that the server reports."""

_MIN_CONTEXT_TOKENS = 256
_MAX_BYTES_PER_TOKEN = 6
_MAX_ADDED_CHARACTERS_PER_TOKEN = 16
_CONTEXT_SIZE_STEP, _CONTEXT_SIZE_TOLERANCE = 1024, 8
_PADDING_TOKENS = 2048
_PADDING = " word"  # One token.
_MIN_COUNTED_SHARE = 0.75


class PromptTruncatedError(ModelOutageError):
    def __init__(self, token_count: int) -> None:
        super().__init__(
            "truncated_prompt",
            f"the server silently truncates long prompts (it read only {token_count} tokens of one). "
            "Serve the model with a longer context (Ollama: OLLAMA_CONTEXT_LENGTH=32768)",
            permanent=True,
        )


def is_count_suspicious(messages: Sequence[Json], tools: Sequence[Json], token_count: int) -> bool:
    """Return whether `token_count` is too low for the prompt, or is a usual context size."""
    is_round = abs(math.remainder(token_count, _CONTEXT_SIZE_STEP)) <= _CONTEXT_SIZE_TOLERANCE
    is_low = len(orjson.dumps([messages, tools])) > token_count * _MAX_BYTES_PER_TOKEN
    return token_count >= _MIN_CONTEXT_TOKENS and (is_round or is_low)


def _add_prefix(messages: Sequence[Json], padding_tokens: int) -> list[Json]:
    # The random start defeats the prefix cache, whose tokens some servers leave out of the count.
    first, *rest = messages
    return [
        first | {"content": f"{secrets.token_hex(4)}{_PADDING * padding_tokens}\n{first['content']}"},
        *rest,
    ]


@dataclass
class TruncationCheck:
    """Tracks one server's token counts. A low count is only a sign: `verify_token_count` confirms it."""

    _first_count: int = 0
    counts_vary: bool = False
    """Whether the server has reported two different counts. A constant count is uninformative."""
    _verified_count: float = 0

    def record_count(self, token_count: int) -> None:
        self._first_count = self._first_count or token_count
        self.counts_vary |= token_count not in (0, self._first_count)

    def has_stalled(
        self, previous_messages: Sequence[Json], previous_count: int, messages: Sequence[Json], count: int
    ) -> bool:
        """Return whether the conversation grew and its token count did not."""
        if not self.counts_vary or count < _MIN_CONTEXT_TOKENS or previous_count <= self._verified_count:
            return False
        length = len(previous_messages)
        added_characters = sum(len(message.get("content") or "") for message in messages[length:])
        return (
            added_characters > 0
            and count - previous_count <= added_characters // _MAX_ADDED_CHARACTERS_PER_TOKEN
            and list(messages[:length]) == previous_messages
        )

    async def verify_token_count(
        self, messages: Sequence[Json], tools: Sequence[Json], count_tokens: CountTokens
    ) -> None:
        """Raise `PromptTruncatedError` if padding the prompt does not increase its token count to match."""
        try:
            short_count = await count_tokens([{"role": "user", "content": "Reply with the word OK."}], ())
            count = await count_tokens(_add_prefix(messages, 0), tools)
            padded_count = await count_tokens(_add_prefix(messages, _PADDING_TOKENS), tools)
        except ContextOverflowError:  # This server reports a prompt that does not fit.
            self._verified_count = math.inf
            return
        except Outage:
            return
        # A server that only estimates its counts gives the padding the prompt's tokens per byte.
        tokens_per_byte = count / len(orjson.dumps([messages, tools]))
        expected_increase = _PADDING_TOKENS * min(1, tokens_per_byte * len(_PADDING))
        if not 0 < short_count * 2 < min(count, padded_count):  # The counts do not measure the prompt.
            self._verified_count = math.inf
        elif padded_count - count < expected_increase * _MIN_COUNTED_SHARE:
            raise PromptTruncatedError(padded_count)
        else:
            self._verified_count = max(self._verified_count, padded_count)
