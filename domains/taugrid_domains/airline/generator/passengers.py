"""Companion selection, and intents that change a reservation's passengers."""

from taugrid_domains.airline.generator.database import to_passenger
from taugrid_domains.airline.generator.formatting import format_date, format_name
from taugrid_domains.airline.generator.request import AirlineRequest
from taugrid_domains.airline.records import Passenger
from taugrid_domains.kit.synthesis.fake_data import generate_birth_date
from taugrid_domains.kit.synthesis.requests import check_precondition
from taugrid_domains.kit.synthesis.templates import WANT_CHOICES


def choose_companion(request: AirlineRequest, passengers: list[Passenger]) -> tuple[Passenger, str]:
    """Return a person who is not in `passengers`, and the customer's phrase for that person."""
    saved_passengers = request.user["saved_passengers"]
    if (
        candidates := [passenger for passenger in saved_passengers if passenger not in passengers]
    ) and request.draw_complication(0.5):
        person = request.pick_one(candidates)
        request.claim_key(format_name(person))
        return person, f"{format_name(person)} (whose date of birth is saved on the account)"
    person = request.airline.generate_companion(
        request.rng, [to_passenger(request.user), *saved_passengers, *passengers]
    )
    return person, f"{format_name(person)} (born {format_date(person['dob'])})"


def _add_passengers_write(
    request: AirlineRequest,
    reservation_id: str,
    current_passengers: list[Passenger],
    old_passenger: Passenger,
    new_passenger: Passenger,
) -> None:
    passengers = [
        new_passenger if passenger is old_passenger else passenger for passenger in current_passengers
    ]
    request.add_write("update_reservation_passengers", reservation_id=reservation_id, passengers=passengers)
    request.categories.add("passengers")


def _add_passenger_replacement(request: AirlineRequest, *, allowed: bool) -> None:
    reservation, reservation_phrase = request.claim_upcoming_reservation(
        lambda candidate: (
            len(candidate["passengers"]) > 1 and (candidate["cabin"] != "basic_economy") == allowed
        )
    )
    passengers = reservation["passengers"]
    old_passenger = request.pick_one(passengers[1:])
    new_passenger, phrase = choose_companion(request, passengers)
    request.add_sentence(
        f"On {reservation_phrase}, {format_name(old_passenger)} [is no longer coming|has dropped out|is "
        f"staying home]. They {WANT_CHOICES} to [give that place to|put that seat in the name of] {phrase}."
    )
    request.add_reservation_refusal_response(allowed=allowed)
    if allowed:
        _add_passengers_write(
            request, reservation["reservation_id"], passengers, old_passenger, new_passenger
        )


def _add_birth_date_correction(request: AirlineRequest) -> None:
    reservation, reservation_phrase = request.claim_upcoming_reservation(
        lambda candidate: len(candidate["passengers"]) > 1
    )
    passenger = request.pick_one(reservation["passengers"][1:])
    # The saved passenger record keeps the wrong date, so no other request may use that record.
    request.claim_key(format_name(passenger))
    corrected = Passenger(
        first_name=passenger["first_name"],
        last_name=passenger["last_name"],
        dob=generate_birth_date(request.rng),
    )
    check_precondition(corrected != passenger)
    request.add_sentence(
        f"On {reservation_phrase}, the date of birth of {format_name(passenger)} [is wrong|was mistyped]. "
        f"They {WANT_CHOICES} to have it [corrected|changed] to {format_date(corrected['dob'])}, on that "
        "reservation only."
    )
    request.add_reservation_refusal_response(allowed=True)
    _add_passengers_write(
        request, reservation["reservation_id"], reservation["passengers"], passenger, corrected
    )


def request_passenger_change(request: AirlineRequest) -> None:
    if request.draw_bool(0.35):
        _add_birth_date_correction(request)
    else:
        _add_passenger_replacement(request, allowed=True)


def request_basic_economy_passenger_change(request: AirlineRequest) -> None:
    _add_passenger_replacement(request, allowed=False)
