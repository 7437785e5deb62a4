"""Airline's tools. In the fresh edition, models read the docstrings and field descriptions."""

from typing import Annotated, Any, cast

from pydantic import Field, WithJsonSchema

from taugrid_domains.airline import argument_models, editions, ids, itineraries, payments, schedule
from taugrid_domains.airline.itineraries import Date, FlightChoice, FlightNumber
from taugrid_domains.airline.payments import MethodId, PaymentShare
from taugrid_domains.airline.records import (
    Airline,
    Cabin,
    Passenger,
    Payment,
    Prepaid,
    Reservation,
    TripType,
    User,
    YesOrNo,
)
from taugrid_domains.kit import Refusal, Toolkit, Whole, common_tools
from taugrid_domains.kit.editions import ARGUMENTS_UNCHECKED, OBJECTS_VALIDATED
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.unchecked import validate_fields, validate_objects

BAG_FEE = 50
INSURANCE_FEE = 30

UserId = Annotated[str, Field(description="A user id, like 'ada_okoro_1234'.")]
ReservationId = Annotated[str, Field(description="Six capital letters or digits, like 'K7Q2ZD'.")]
Airport = Annotated[str, Field(description="A three-letter airport code, like 'DEN'.")]
Flights = Annotated[
    list[FlightChoice], Field(description="Every flight of the trip, out and back, in the order flown.")
]
Passengers = Annotated[list[Passenger], Field(description="Everyone who travels.")]
AllBags = Annotated[Whole, Field(description="Checked bags of all passengers together, free and paid.")]
PaidBags = Annotated[Whole, Field(description="How many of those bags are beyond the free allowance.")]

tools = Toolkit()
tools.add(common_tools.calculate, "generic")
tools.add(common_tools.think, "think")
tools.add(common_tools.transfer_to_human_agents, "generic")


def _get_reservation(db: Airline, reservation_id: str) -> Reservation:
    return db.reservations.require(reservation_id, "Reservation {id} not found")


def _get_writable_reservation(db: Airline, reservation_id: str) -> Reservation:
    reservation = _get_reservation(db, reservation_id)
    if reservation.get("status") == "cancelled" and not db.has(editions.CANCELLED_STILL_WRITABLE):
        raise Refusal("Reservation {id} is already cancelled", id=reservation_id)
    return reservation


def _normalize_bag_counts(db: Airline, total_bags: float, paid_bags: float) -> tuple[float, float]:
    if db.has(ARGUMENTS_UNCHECKED):
        return total_bags, paid_bags
    if not 0 <= paid_bags <= total_bags:
        raise Refusal("nonfree_baggages must be between 0 and total_baggages")
    return int(total_bags), int(paid_bags)


def _get_bag_fee(bag_count: float | str | list[object]) -> Any:
    # Multiplying would repeat an unchecked string or list. Adding it unchanged raises the same error.
    return bag_count if isinstance(bag_count, str | list) else BAG_FEE * bag_count


@tools.read
def get_user_details(db: Airline, user_id: UserId) -> User:
    """Show an account: name, membership level, payment methods, saved passengers and reservation ids."""
    return db.users.require(user_id, "User {id} not found")


@tools.read
def get_reservation_details(db: Airline, reservation_id: ReservationId) -> Reservation:
    """Show a reservation: flights with the fare of each passenger, cabin, bags, insurance and payments."""
    if db.has(editions.WRONG_NOT_FOUND_TEXT):
        return db.reservations.require(reservation_id, "User {id} not found")
    return _get_reservation(db, reservation_id)


@tools.read
def get_flight_status(db: Airline, flight_number: FlightNumber, date: Date) -> str:
    """Say whether a flight is available (on sale), on time, delayed, flying, landed or cancelled."""
    return schedule.get_departure(db, flight_number, date)["status"]


@tools.read
def list_all_airports(db: Airline) -> list[Json] | Json:
    """List the code and city of each airport that the airline serves."""
    if db.has(editions.AIRPORTS_AS_ONE_OBJECT):
        return schedule.AIRPORTS
    return [{"iata": code, "city": city} for code, city in schedule.AIRPORTS.items()]


@tools.read
def search_direct_flight(db: Airline, origin: Airport, destination: Airport, date: Date) -> list[Json]:
    """List the non-stop flights on sale for a day, with the free seats and the fare of each cabin.
    An arrival time that ends in '+1' is on the next day."""
    return schedule.find_direct_flights(db, origin, destination, date)


@tools.read
def search_onestop_flight(db: Airline, origin: Airport, destination: Airport, date: Date) -> list[list[Json]]:
    """List the pairs of connecting flights on sale for a day. The second flight leaves on the day when
    the first one lands, so book each with its own date."""
    return schedule.find_one_stop_flights(db, origin, destination, date)


@tools.write
def book_reservation(
    db: Airline,
    user_id: UserId,
    origin: Airport,
    destination: Airport,
    flight_type: TripType,
    cabin: Cabin,
    flights: Flights,
    passengers: Passengers,
    payment_methods: Annotated[
        list[PaymentShare], Field(description="The amounts must add up to the price.")
    ],
    total_baggages: AllBags,
    nonfree_baggages: PaidBags,
    insurance: YesOrNo,
) -> Reservation:
    """Book a trip and take payment. The price is every flight's fare for every passenger, plus $50 for
    each paid bag and, with insurance, $30 for each passenger. A certificate is used up whole, however
    little of it is needed."""
    if validates_objects := db.has(OBJECTS_VALIDATED):
        flights = validate_objects(argument_models.FLIGHT, flights)
        passengers = validate_objects(argument_models.PASSENGER, passengers)
        payment_methods = validate_objects(argument_models.PAYMENT, payment_methods)
    user = get_user_details(db, user_id)
    reservation_id = ids.generate_reservation_id(db)
    if not passengers and not db.has(editions.EMPTY_LIST_ACCEPTED):
        raise Refusal("At least one passenger is required")
    total_bags, paid_bags = _normalize_bag_counts(db, total_baggages, nonfree_baggages)
    reservation = Reservation(
        reservation_id=reservation_id,
        user_id=user_id,
        origin=origin,
        destination=destination,
        flight_type=flight_type,
        cabin=cabin,
        flights=[],
        passengers=passengers,
        payment_history=cast("list[Payment]", payment_methods),
        created_at=schedule.NOW,
        total_baggages=total_bags,
        nonfree_baggages=paid_bags,
        insurance=insurance,
    )
    if validates_objects:
        reservation = validate_fields(argument_models.RESERVATION, reservation)
    reservation["flights"] = itineraries.price_flights(db, flights, cabin, passengers)
    reservation["payment_history"] = payments.convert_shares(db, reservation["payment_history"])
    price = itineraries.compute_total_fare(reservation)
    price += INSURANCE_FEE * len(passengers) if insurance == "yes" else 0
    price += _get_bag_fee(nonfree_baggages)
    payments.pay_for_booking(db, user, reservation["payment_history"], price)
    if not db.has(editions.BOOKING_TAKES_NO_SEATS):
        itineraries.reserve_seats(db, reservation)
    db.reservations[reservation_id] = reservation
    user["reservations"].append(reservation_id)
    return reservation


@tools.write
def cancel_reservation(db: Airline, reservation_id: ReservationId) -> Reservation:
    """Cancel a whole reservation and refund each payment to the method that made it.
    Whether the policy allows the cancellation is not checked."""
    reservation = _get_writable_reservation(db, reservation_id)
    payments.refund_all(db, reservation)
    if not db.has(editions.CHANGES_MOVE_NO_SEATS):
        itineraries.release_seats(db, reservation)
    reservation["status"] = "cancelled"
    return reservation


@tools.write
def update_reservation_flights(
    db: Airline, reservation_id: ReservationId, cabin: Cabin, flights: Flights, payment_id: MethodId
) -> Reservation:
    """Change a reservation's flights or cabin, and charge or refund the difference to a credit card or
    gift card. List the flights that stay as well: they keep their fare unless the cabin changes."""
    if db.has(OBJECTS_VALIDATED):
        flights = validate_objects(argument_models.FLIGHT, flights)
    reservation = _get_writable_reservation(db, reservation_id)
    booked_legs = reservation["flights"] if cabin == reservation["cabin"] else []
    legs = itineraries.price_flights(db, flights, cabin, reservation["passengers"], booked_legs)
    original = reservation.copy()
    new_fare = itineraries.compute_total_fare({**reservation, "flights": legs})
    cost = new_fare - itineraries.compute_total_fare(original)
    payments.pay_for_change(db, reservation, payment_id, cost)
    reservation["flights"] = legs
    if not db.has(editions.CABIN_NOT_SAVED):
        reservation["cabin"] = cabin
    if not db.has(editions.CHANGES_MOVE_NO_SEATS):
        itineraries.release_seats(db, original)
        itineraries.reserve_seats(db, reservation)
    return reservation


@tools.write
def update_reservation_baggages(
    db: Airline,
    reservation_id: ReservationId,
    total_baggages: AllBags,
    nonfree_baggages: PaidBags,
    payment_id: MethodId,
) -> Reservation:
    """Set a reservation's new bag counts. Each added paid bag costs $50, charged to a credit card or
    gift card. Removing a bag refunds nothing."""
    reservation = _get_writable_reservation(db, reservation_id)
    total_bags, paid_bags = _normalize_bag_counts(db, total_baggages, nonfree_baggages)
    added_paid_bags = max(0, paid_bags - reservation["nonfree_baggages"])
    payments.pay_for_change(db, reservation, payment_id, BAG_FEE * added_paid_bags)
    reservation["total_baggages"], reservation["nonfree_baggages"] = total_bags, paid_bags
    return reservation


@tools.write
def update_reservation_passengers(
    db: Airline, reservation_id: ReservationId, passengers: Passengers
) -> Reservation:
    """Replace a reservation's passenger list with one of the same length."""
    if db.has(OBJECTS_VALIDATED):
        passengers = validate_objects(argument_models.PASSENGER, passengers)
    reservation = _get_writable_reservation(db, reservation_id)
    if len(passengers) != len(reservation["passengers"]):
        raise Refusal("Number of passengers does not match")
    reservation["passengers"] = passengers
    return reservation


@tools.write
def send_certificate(
    db: Airline,
    user_id: UserId,
    amount: Annotated[float, WithJsonSchema({"type": "integer"}), Field(description="In whole dollars.")],
) -> str:
    """Give a customer a travel certificate, which can pay toward one later booking."""
    user = get_user_details(db, user_id)
    certificate_id = ids.generate_certificate_id(db, user)
    certificate = Prepaid(
        source="certificate", amount=payments.normalize_amount(db, amount), id=certificate_id
    )
    if db.has(OBJECTS_VALIDATED):
        certificate = validate_fields(argument_models.CERTIFICATE, certificate)
    user["payment_methods"][certificate_id] = certificate
    return f"Certificate {certificate_id} added to user {user_id} with amount {amount}."
