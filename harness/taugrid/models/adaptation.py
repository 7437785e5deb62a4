"""Changing requests to the form that a server requires, once it has rejected the standard form."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import orjson

from taugrid.models.parsing import SIGNED_FIELDS
from taugrid_domains.kit.inputs import Json

FIRST_USER_MESSAGE = {"role": "user", "content": "(The conversation starts.)"}


@dataclass
class ServerRequirements:
    """The message format that a model's server requires. Shared by all episodes."""

    user_first: bool | None = None
    preserve_reasoning: bool | None = None
    """Here and in `user_first`, None means disabled until a rejection shows that the server requires it."""
    reasoning_on_every_turn: bool = False


def _count_system_messages(messages: Sequence[Json]) -> int:
    roles = (message.get("role") for message in messages)
    return next((index for index, role in enumerate(roles) if role != "system"), len(messages))


def starts_with_user(messages: Sequence[Json]) -> bool:
    """Return whether the first message after the system messages is the user's."""
    index = _count_system_messages(messages)
    return index < len(messages) and messages[index].get("role") == "user"


def _get_signed_reasoning(message: Json) -> bytes | None:
    fields = [message[name] for name in SIGNED_FIELDS if message.get(name)]
    return orjson.dumps(fields) if fields else None


@dataclass
class MessageAdapter:
    """Adapts one episode's messages. The state is only a cache: losing it costs one rejected request."""

    requirements: ServerRequirements
    _stale_reasoning: set[bytes] = field(default_factory=set)
    _reasoning_by_text: dict[str, str] = field(default_factory=dict)

    def remember_reasoning(self, text: str, reasoning: str) -> None:
        """Keep the reasoning of a text turn, in case the server requires it later."""
        self._reasoning_by_text[text] = reasoning

    def adapt_messages(self, messages: Sequence[Json]) -> Sequence[Json]:
        """Return `messages` in the form that the server is known to require."""
        if self._stale_reasoning:
            messages = [self._remove_stale_reasoning(message) for message in messages]
        if self.requirements.reasoning_on_every_turn:
            messages = [self._add_reasoning(message) for message in messages]
        if self.requirements.user_first and not starts_with_user(messages):
            index = _count_system_messages(messages)
            messages = [*messages[:index], FIRST_USER_MESSAGE, *messages[index:]]
        return messages

    def handle_rejection(self, cause: str, sent_messages: Sequence[Json]) -> None:
        """Update the requirements after the server rejected `sent_messages` with `cause`."""
        requirements = self.requirements
        if cause == "stale_reasoning":
            # A signature covers all earlier messages, so removing one block invalidates the later ones too.
            self._stale_reasoning.update(filter(None, map(_get_signed_reasoning, sent_messages)))
        elif cause == "missing_reasoning" and requirements.preserve_reasoning is not False:
            requirements.preserve_reasoning = requirements.reasoning_on_every_turn = True
        elif cause == "message_order" and requirements.user_first is None:
            requirements.user_first = None if starts_with_user(sent_messages) else True

    def _remove_stale_reasoning(self, message: Json) -> Json:
        if _get_signed_reasoning(message) not in self._stale_reasoning:
            return message
        removed_names = (*SIGNED_FIELDS, "reasoning", "reasoning_content")
        return {name: value for name, value in message.items() if name not in removed_names}

    def _add_reasoning(self, message: Json) -> Json:
        if message.get("role") != "assistant" or message.get("reasoning_content"):
            return message
        # The greeting has no reasoning, and the field may not be empty.
        return message | {"reasoning_content": self._reasoning_by_text.get(str(message.get("content")), " ")}
