"""Ids for new records. Allocation is deterministic, so that end states are comparable."""

from collections.abc import Container, Iterator
from itertools import count, dropwhile, islice, product
from string import ascii_uppercase

from taugrid_domains.airline import editions
from taugrid_domains.airline.records import Airline, User
from taugrid_domains.kit import Refusal

_FIRST_CERTIFICATE_NUMBER = 3221322


def generate_reservation_id(db: Airline) -> str:
    suffixes = dropwhile("AT".__ne__, map("".join, product(ascii_uppercase, repeat=2)))
    if unused_id := _find_unused_id(db, (f"HATH{suffix}" for suffix in suffixes), db.reservations):
        return unused_id
    if db.has(editions.FOURTH_BOOKING_OVERWRITES):
        return "HATHAV"
    raise Refusal("Too many reservations")


def generate_certificate_id(db: Airline, user: User) -> str:
    candidates = (f"certificate_{number}" for number in count(_FIRST_CERTIFICATE_NUMBER))
    if unused_id := _find_unused_id(db, candidates, user["payment_methods"]):
        return unused_id
    raise Refusal("Too many certificates")


def _find_unused_id(db: Airline, candidates: Iterator[str], used_ids: Container[str]) -> str | None:
    allowed = islice(candidates, 3 if db.has(editions.THREE_NEW_IDS) else None)
    return next((candidate for candidate in allowed if candidate not in used_ids), None)
