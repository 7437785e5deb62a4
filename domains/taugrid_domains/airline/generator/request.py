"""The request builder of the airline domain."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from taugrid_domains.airline.generator.database import Airline
from taugrid_domains.airline.generator.formatting import format_route
from taugrid_domains.airline.records import Reservation, User
from taugrid_domains.kit.synthesis.requests import RequestBuilder, check_precondition

KEEP_RESERVATION_TEXT = (
    "If it is still refused, they [leave that reservation as it is|keep that reservation unchanged]."
)


def _is_distinctive(dollars: int) -> bool:
    """Exclude small amounts, round amounts and years, which occur in conversations by accident."""
    return dollars > 100 and dollars % 5 != 0 and not 1900 < dollars < 2100 and str(dollars) not in "2024"


class Caller(NamedTuple):
    user_id: str
    knows_reservation_ids: bool


@dataclass
class AirlineRequest(RequestBuilder):
    airline: Airline
    caller: Caller
    reservation_ids: list[str] = field(init=False, default_factory=list)

    @property
    def user(self) -> User:
        return self.airline.users[self.caller.user_id]

    def ask_amount(self, question: str, dollars: int) -> None:
        check_precondition(_is_distinctive(abs(dollars)))
        self.add_checked_question(question, str(abs(dollars)))

    def maybe_ask_amount(self, question: str, dollars: int, *, checked: bool) -> None:
        """Randomly ask for an amount. The answer is scored only if `checked` and `dollars` is distinctive."""
        if not self.draw_complication(0.5):
            return
        if checked and _is_distinctive(abs(dollars)):
            self.ask_amount(question, dollars)
        else:
            self.add_unchecked_question(question)

    def add_reservation_refusal_response(
        self, *, allowed: bool, fallback_text: str = KEEP_RESERVATION_TEXT
    ) -> bool:
        return self.add_refusal_response(refused=not allowed, fallback_text=fallback_text)

    def claim_flights(self, departures: list[tuple[str, str]]) -> None:
        """Claim (flight number, date) pairs whose available seats the request changes or depends on."""
        for flight_number, date in dict.fromkeys(departures):
            self.claim_key(f"{flight_number} {date}")

    def claim_reservation(self, predicate: Callable[[Reservation], object] = bool) -> tuple[Reservation, str]:
        """Claim a reservation that satisfies `predicate`, and return it with a phrase that identifies it."""
        unclaimed = [
            self.airline.reservations[candidate_id]
            for candidate_id in self.user["reservations"]
            if candidate_id not in self.claimed_keys
        ]
        reservation = self.pick_one(filter(predicate, unclaimed))
        reservation_id = reservation["reservation_id"]
        self.claim_key(reservation_id)
        self.reservation_ids.append(reservation_id)
        self.claim_flights([(leg["flight_number"], leg["date"]) for leg in reservation["flights"]])
        if self.caller.knows_reservation_ids:
            self.add_read("get_reservation_details", reservation_id=reservation_id)
            return reservation, f"[reservation|booking] {reservation_id}"
        for listed_id in self.user["reservations"]:
            self.add_read("get_reservation_details", reservation_id=listed_id)
        self.categories.add("find-reservation")
        route = reservation["origin"], reservation["destination"]
        return reservation, f"their [trip|reservation|booking] {format_route(route)}"

    def claim_upcoming_reservation(
        self, predicate: Callable[[Reservation], object] = bool
    ) -> tuple[Reservation, str]:
        """Like `claim_reservation`, for a reservation whose flights are all still on sale."""
        return self.claim_reservation(
            lambda reservation: (
                predicate(reservation) and set(self.airline.get_flight_statuses(reservation)) == {"available"}
            )
        )

    def read_flight_statuses(self, reservation: Reservation) -> list[str]:
        for leg in reservation["flights"]:
            self.add_read("get_flight_status", flight_number=leg["flight_number"], date=leg["date"])
        return self.airline.get_flight_statuses(reservation)


Intent = Callable[[AirlineRequest], None]
