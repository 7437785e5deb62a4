"""Airline's quirks and refusal wording, by edition."""

from taugrid_domains.kit import Quirk
from taugrid_domains.kit.editions import Edition

CABIN_NOT_SAVED = Quirk("cabin-not-saved", ("tau1",), scoring_bug=True)
CANCELLED_STILL_WRITABLE = Quirk("cancelled-still-writable", ("tau1", "tau2"))
EMPTY_LIST_ACCEPTED = Quirk("empty-list-accepted", ("tau1", "tau2"))
REPEATED_FLIGHT_ACCEPTED = Quirk("repeated-flight-accepted", ("tau1", "tau2"))
GIFT_CARD_OVERDRAW = Quirk("gift-card-overdraw", ("tau1", "tau2"))
GIFT_CARD_NOT_REFUNDED = Quirk("cancel-skips-gift-card", ("tau1", "tau2"))
BOOKING_TAKES_NO_SEATS = Quirk("booking-takes-no-seats", ("tau1",))
CHANGES_MOVE_NO_SEATS = Quirk("changes-move-no-seats", ("tau1", "tau2"))
THREE_NEW_IDS = Quirk("three-new-ids", ("tau1", "tau2"))
FOURTH_BOOKING_OVERWRITES = Quirk("fourth-booking-overwrites", ("tau1",))
ONESTOP_OVERNIGHT = Quirk("onestop-overnight", ("tau1", "tau2"))
ONESTOP_READS_ANY_DATE = Quirk("onestop-reads-any-date", ("tau1",))
ONESTOP_SHOWS_FIRST_DAY = Quirk("onestop-shows-first-day", ("tau1",))
NULL_MATCHES_ANY_AIRPORT = Quirk("null-matches-any-airport", ("tau2",))
DIRECT_FLIGHTS_UNDATED = Quirk("direct-flights-undated", ("tau1", "tau2"))
AIRPORTS_AS_ONE_OBJECT = Quirk("airports-as-one-object", ("tau1",))
WRONG_NOT_FOUND_TEXT = Quirk("wrong-not-found-text", ("tau1",))

WORDING: dict[Edition, dict[str, str]] = {
    "tau1": {
        "User {id} not found": "user not found",
        "Reservation {id} not found": "reservation not found",
    }
}
