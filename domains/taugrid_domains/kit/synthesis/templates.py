"""Text templates that yield both the customer's scenario and the agent's ticket.

Templates call the customer "they", and use that word for nothing else. "They" takes the same verb forms
as "you", so replacing the pronouns converts a template to the second person.
"""

import re
from collections.abc import Sequence
from random import Random

_INNERMOST_CHOICE = re.compile(r"\[([^\[\]]*)\]")
_THIRD_PERSON_PRONOUN = re.compile(r"\b[Tt]he(?:y|ir|m)\b")
_SECOND_PERSON = {"They": "You", "they": "you", "Their": "Your", "their": "your", "them": "you"}

WANT_CHOICES = "[want|would like|need|are asking]"


def resolve_choices(rng: Random, text: str) -> str:
    """Replace each `[a|b]` in `text` with a random alternative. Choices may be nested."""
    while "[" in text:
        text = _INNERMOST_CHOICE.sub(lambda choice: rng.choice(choice[1].split("|")), text)
    return text


def convert_to_second_person(text: str) -> str:
    return _THIRD_PERSON_PRONOUN.sub(lambda match: _SECOND_PERSON[match[0]], text)


def join_phrases(phrases: Sequence[str]) -> str:
    """Join one or more `phrases` as "a, b and c"."""
    *leading, last = phrases
    return f"{', '.join(leading)} and {last}" if leading else last
