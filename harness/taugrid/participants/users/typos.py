"""The `typos` persona. Code makes the mistakes, since a model would also corrupt identifiers."""

import re
from dataclasses import replace
from random import Random

from taugrid.participants.base import Participant, ParticipantContext, View
from taugrid.schema.messages import Turn

_TYPO_RATE = 0.3
# A whole lower-case word between spaces. Names, ids, e-mail addresses and amounts do not match.
_PLAIN_WORD = re.compile(r"(?<!\S)[a-z]{5,}(?=[,.!?]?(?:\s|$))")
_LETTERS = re.compile(r"[a-z]+")


def inject_typos(text: str, protected: set[str], rng: Random) -> str:
    def misspell_word(match: re.Match[str]) -> str:
        word = match[0]
        if word in protected or rng.random() >= _TYPO_RATE:
            return word
        index = rng.randrange(1, len(word) - 2)
        first, second = word[index], word[index + 1]
        return word[:index] + rng.choice([second + first, second, first * 2 + second]) + word[index + 2 :]

    return _PLAIN_WORD.sub(misspell_word, text)


class TypoInjector:
    """The user's model sees its original messages, since it would otherwise imitate the mistakes."""

    def __init__(self, user: Participant, context: ParticipantContext) -> None:
        self._user = user
        self._rng = Random(f"{context.seed} {context.task.id}")
        # A word of the task may be a name, an option or a reason that a tool needs.
        task = context.task
        facts = [task.user_scenario, *(action.arguments for action in task.actions)]
        self._protected = set(_LETTERS.findall(" ".join(map(str, facts)).lower()))
        self._original_turns: dict[int, Turn] = {}

    async def reply(self, view: View) -> Turn:
        messages = [self._original_turns.get(index, message) for index, message in enumerate(view.messages)]
        turn = await self._user.reply(replace(view, messages=messages))
        return self._inject_typos(view, turn)

    async def restore(self, view: View, turn: Turn) -> None:
        self._inject_typos(view, replace(turn, text=turn.raw))

    def _inject_typos(self, view: View, turn: Turn) -> Turn:
        if turn.calls or not turn.text:
            return turn
        self._original_turns[len(view.messages)] = replace(turn, side=view.side)
        return replace(
            turn, text=inject_typos(turn.text, self._protected, self._rng), raw=turn.raw or turn.text
        )
