"""Editions, and the quirks in which their tools differ."""

from dataclasses import dataclass
from typing import Literal

Edition = Literal["tau1", "tau2", "fresh"]


@dataclass(frozen=True, slots=True)
class Quirk:
    """A named behavior that only some editions have. A tool tests for a quirk with `db.has(quirk)`.

    Attributes:
        name: The quirk's identifier.
        editions: The editions that have the behavior.
        scoring_bug: Whether the verified score is computed with the behavior disabled.
    """

    name: str
    editions: tuple[Edition, ...]
    scoring_bug: bool = False


@dataclass(frozen=True, slots=True)
class Rules:
    """The active quirks: all of an edition's or, if `corrected`, all but its scoring bugs."""

    edition: Edition
    corrected: bool = False

    def has(self, quirk: Quirk) -> bool:
        return self.edition in quirk.editions and not (self.corrected and quirk.scoring_bug)


# The other editions normalize records: declared field order, defaults, and 25.0 for a float 25.
RECORDS_KEPT_AS_GIVEN = Quirk("records-kept-as-given", ("tau1",))
REFUSALS_START_LOWER_CASE = Quirk("refusals-start-lower-case", ("tau1",))
REFERENCE_SKIPS_SYNC = Quirk("gold-replay-skips-sync", ("tau2",), scoring_bug=True)
STATE_COMPARED_AS_TEXT = Quirk("number-form, list-order", ("tau1", "tau2"), scoring_bug=True)
# These two apply to the built-in domains only. See `unchecked.py`.
ARGUMENTS_UNCHECKED = Quirk("off-schema-accepted", ("tau1", "tau2"))
OBJECTS_VALIDATED = Quirk("objects-validated", ("tau2",))
