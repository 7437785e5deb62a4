"""Fare calculation and seat inventory for a reservation's flights."""

from collections.abc import Sequence, Sized
from typing import Annotated, get_args

from pydantic import Field
from typing_extensions import TypedDict

from taugrid_domains.airline import editions
from taugrid_domains.airline.records import Airline, Cabin, Leg, Reservation
from taugrid_domains.airline.schedule import get_departure
from taugrid_domains.kit import Refusal
from taugrid_domains.kit.editions import OBJECTS_VALIDATED
from taugrid_domains.kit.unchecked import build_attribute_error, is_object_list

_CABINS = frozenset(get_args(Cabin))

FlightNumber = Annotated[str, Field(description="Like 'HAT123'.")]
Date = Annotated[str, Field(description="The day of departure, as YYYY-MM-DD.")]


class FlightChoice(TypedDict):
    flight_number: FlightNumber
    date: Date


def _get_flight_key(flight: FlightChoice) -> tuple[str, str]:
    return flight["flight_number"], flight["date"]


def price_flights(
    db: Airline, choices: list[FlightChoice], cabin: Cabin, passengers: Sized, booked_legs: Sequence[Leg] = ()
) -> list[Leg]:
    """Return a leg for each of `choices` at the current fare. A flight in `booked_legs` keeps its fare.

    Raises:
        Refusal: `choices` is empty or has duplicates, or a flight is unknown, unavailable or full.
    """
    if not choices and not db.has(editions.EMPTY_LIST_ACCEPTED):
        raise Refusal("At least one flight is required")
    if not db.has(editions.REPEATED_FLIGHT_ACCEPTED) and len(set(map(_get_flight_key, choices))) < len(
        choices
    ):
        raise Refusal("A flight may be listed only once")
    if db.has(OBJECTS_VALIDATED) and not is_object_list(choices):
        raise build_attribute_error(next(iter(choices)), "flight_number")
    paid_fares = {_get_flight_key(leg): leg["price"] for leg in booked_legs}
    legs: list[Leg] = []
    for choice in choices:
        flight = db.flights.require(choice["flight_number"], "Flight {id} not found")
        fare = (
            paid_fares[_get_flight_key(choice)]
            if _get_flight_key(choice) in paid_fares
            else _get_current_fare(db, choice, cabin, passengers)
        )
        legs.append(
            {**choice, "price": fare, "origin": flight["origin"], "destination": flight["destination"]}
        )
    return legs or choices  # type: ignore[return-value]  # τ¹ stores an empty value of any type unchanged.


def _get_current_fare(db: Airline, choice: FlightChoice, cabin: Cabin, passengers: Sized) -> int:
    flight_number, date = _get_flight_key(choice)
    departure = get_departure(db, flight_number, date)
    if departure["status"] != "available":
        raise Refusal("Flight {id} not available on date {date}", id=flight_number, date=date)
    if cabin not in _CABINS:  # Possible only with unchecked arguments.
        raise KeyError(cabin)
    if cabin not in departure["prices"] or departure["available_seats"].get(cabin, 0) < len(passengers):
        raise Refusal("Not enough seats on flight {id}", id=flight_number)
    return departure["prices"][cabin]


def compute_total_fare(reservation: Reservation) -> int:
    return sum(leg["price"] * len(reservation["passengers"]) for leg in reservation["flights"])


def reserve_seats(db: Airline, reservation: Reservation) -> None:
    _adjust_available_seats(db, reservation, -len(reservation["passengers"]))


def release_seats(db: Airline, reservation: Reservation) -> None:
    _adjust_available_seats(db, reservation, len(reservation["passengers"]))


def _adjust_available_seats(db: Airline, reservation: Reservation, seat_delta: int) -> None:
    cabin = reservation["cabin"]
    for leg in reservation["flights"]:
        departure = get_departure(db, *_get_flight_key(leg))
        if departure["status"] == "available":
            departure["available_seats"][cabin] = departure["available_seats"].get(cabin, 0) + seat_delta
