"""The `context` wrapper: it keeps an agent's history within a token budget."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import orjson

from taugrid.models.provider import ContextOverflowError
from taugrid.participants.base import Participant, View, is_resumable, restore_turn
from taugrid.schema.messages import Message, Result, Turn

# JSON full of ids takes more tokens than prose does, which has about four bytes to a token.
_BYTES_PER_TOKEN = 3
# Trimming well below the budget leaves the history's start unchanged for many turns.
_TRIM_TARGET_RATIO = 0.6
_MIN_RESULT_LENGTH = 240
_CUSTOMER_TOOL_PATTERN = re.compile("user|customer")

_REMOVED = "[Result removed to save space.]"
_SHORTENED = "… [cut short to save space]"
_GAP = "\n\n[Some messages after this one were removed to save space.]"

_OVERFLOW_BUDGET_RATIO = 0.75


def estimate_tokens(view: View, message: Message) -> int:
    """Estimate the tokens of `message` from its serialized size."""
    payload = (
        [message.raw, message.echo] if isinstance(message, Turn) and message.raw else view.chat([message])
    )
    return len(orjson.dumps(payload)) // _BYTES_PER_TOKEN + 1


@dataclass(eq=False)
class _Exchange:
    """An agent turn with its tool results or user reply. Removing one keeps the roles alternating."""

    messages: list[Message] = field(default_factory=list)
    gap_follows: bool = False
    tokens: int = 0

    @property
    def results(self) -> list[Result]:
        return [message for message in self.messages if isinstance(message, Result)]

    def render_messages(self) -> list[Message]:
        if not self.gap_follows:
            return self.messages
        *rest, last = self.messages
        if isinstance(last, Result):
            return [*rest, replace(last, content=last.content + _GAP)]
        return [*rest, replace(last, text=f"{last.text}{_GAP}")]


class TrimmedHistory:
    """Trimming is permanent, so that between trims the history only grows and a prefix cache stays valid."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._exchanges: list[_Exchange] = []
        self.token_count = 0

    def get_messages(self) -> list[Message]:
        return [message for exchange in self._exchanges for message in exchange.render_messages()]

    def add_message(self, message: Message) -> None:
        if not self._exchanges or (isinstance(message, Turn) and message.side == self._view.side):
            self._exchanges.append(_Exchange())
        exchange, size = self._exchanges[-1], estimate_tokens(self._view, message)
        exchange.messages.append(message)
        exchange.tokens += size
        self.token_count += size

    def fit_budget(self, budget: int) -> None:
        """If the history exceeds `budget`, remove the least important content, oldest first."""
        if self.token_count <= budget:
            return
        essential = set(self._iterate_essential())
        removable = [exchange for exchange in self._exchanges if exchange not in essential]
        reads = [exchange for exchange in removable if self._has_only_reads(exchange)]
        trim_steps: list[tuple[Callable[[_Exchange], None], list[_Exchange]]] = [
            (self._remove_results, removable),
            (self._remove_exchange, reads),
            (self._remove_exchange, [exchange for exchange in removable if exchange not in reads]),
        ]
        for trim, exchanges in trim_steps:
            for exchange in exchanges:
                if self.token_count <= budget * _TRIM_TARGET_RATIO:
                    return
                trim(exchange)
        for exchange in self._exchanges:
            self._shorten_results(exchange, budget)

    def _has_only_reads(self, exchange: _Exchange) -> bool:
        kinds = [self._view.kinds.get(result.tool) for result in exchange.results]
        return bool(kinds) and "write" not in kinds

    def _iterate_essential(self) -> Iterator[_Exchange]:
        """Yield the opening, the customer's identification and last message, and the newest exchange."""
        user_exchanges: list[_Exchange] = []
        lookups: dict[str, list[_Exchange]] = {}
        identified = False
        for exchange in self._exchanges:
            if any(message.side != self._view.side for message in exchange.messages):
                user_exchanges.append(exchange)
            for result in exchange.results:
                if result.error or result.failure or self._view.kinds.get(result.tool) != "read":
                    continue
                is_customer_tool = _CUSTOMER_TOOL_PATTERN.search(result.tool)
                if not identified or (is_customer_tool and not lookups):
                    identified = True
                    yield from (*user_exchanges[-1:], exchange)
                if is_customer_tool:
                    lookups.setdefault(result.tool, []).append(exchange)
        for exchanges in (self._exchanges, user_exchanges, *lookups.values()):
            yield from (*exchanges[:1], *exchanges[-1:])

    def _update_token_count(self, exchange: _Exchange) -> None:
        size = sum(estimate_tokens(self._view, message) for message in exchange.render_messages())
        self.token_count += size - exchange.tokens
        exchange.tokens = size

    def _replace_result(self, exchange: _Exchange, result: Result, content: str) -> None:
        shorter = replace(result, content=content)
        exchange.messages = [shorter if message is result else message for message in exchange.messages]
        self._update_token_count(exchange)

    def _remove_results(self, exchange: _Exchange) -> None:
        for result in exchange.results:
            if len(result.content) > _MIN_RESULT_LENGTH and not (result.error or result.failure):
                self._replace_result(exchange, result, _REMOVED)

    def _remove_exchange(self, exchange: _Exchange) -> None:
        before = self._exchanges[self._exchanges.index(exchange) - 1]
        self._exchanges.remove(exchange)
        self.token_count -= exchange.tokens
        before.gap_follows = True
        self._update_token_count(before)

    def _shorten_results(self, exchange: _Exchange, budget: int) -> None:
        """Truncate results as a last resort. The start is kept, since a record's id comes first."""
        for result in exchange.results:
            excess = (self.token_count - budget) * _BYTES_PER_TOKEN
            kept_length = max(len(result.content) - excess - len(_SHORTENED.encode()), _MIN_RESULT_LENGTH)
            if excess > 0 and kept_length + len(_SHORTENED) < len(result.content):
                self._replace_result(exchange, result, result.content[:kept_length] + _SHORTENED)


class ContextLimitAgent:
    def __init__(self, inner: Participant, budget: int) -> None:
        self._inner = inner
        self._budget = budget
        self._history: TrimmedHistory | None = None
        self._processed_count = 0

    @property
    def resumable(self) -> bool:
        return is_resumable(self._inner)

    def _update_history(self, view: View) -> TrimmedHistory:
        history = self._history = self._history or TrimmedHistory(view)
        for message in view.messages[self._processed_count :]:
            history.add_message(message)
        self._processed_count = len(view.messages)
        history.fit_budget(self._budget)
        return history

    async def restore(self, view: View, turn: Turn) -> None:
        await restore_turn(
            self._inner, replace(view, messages=self._update_history(view).get_messages()), turn
        )

    async def reply(self, view: View) -> Turn:
        history = self._update_history(view)
        while True:
            try:
                return await self._inner.reply(replace(view, messages=history.get_messages()))
            except ContextOverflowError:
                # The model's context is smaller than the budget, for the rest of the episode too.
                overflow_token_count = history.token_count
                self._budget = int(min(self._budget, overflow_token_count) * _OVERFLOW_BUDGET_RATIO)
                history.fit_budget(self._budget)
                if history.token_count >= overflow_token_count:
                    raise
