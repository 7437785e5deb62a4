"""Airline's records. Fields are in the order in which τ² prints them."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from taugrid_domains.kit import Database, Table

Cabin = Literal["basic_economy", "economy", "business"]
TripType = Literal["one_way", "round_trip"]
YesOrNo = Literal["yes", "no"]


class OnSale(TypedDict):
    status: Literal["available"]
    available_seats: dict[Cabin, int]
    prices: dict[Cabin, int]


class OffSale(TypedDict):
    status: Literal["on time", "delayed", "flying", "landed", "cancelled"]
    estimated_departure_time_est: NotRequired[str]
    actual_departure_time_est: NotRequired[str]
    estimated_arrival_time_est: NotRequired[str]
    actual_arrival_time_est: NotRequired[str]


Departure = Annotated[OnSale | OffSale, Field(discriminator="status")]
"""A flight on one date."""


class Flight(TypedDict):
    flight_number: str
    origin: str
    destination: str
    scheduled_departure_time_est: str
    scheduled_arrival_time_est: str
    """Ends in "+1" if the flight lands on the next day."""
    dates: dict[str, Departure]


class Name(TypedDict):
    first_name: str
    last_name: str


class Passenger(Name):
    dob: Annotated[str, Field(description="The date of birth, as YYYY-MM-DD.")]


class Address(TypedDict):
    # Differs from the kit's Address: τ² allows a null or absent `address2` in airline, but not in retail.
    address1: str
    address2: Annotated[str | None, Field(default=None)]
    city: str
    country: str
    state: str
    zip: str


class CreditCard(TypedDict):
    source: Literal["credit_card"]
    id: str
    brand: str
    last_four: str


class Prepaid(TypedDict):
    source: Literal["gift_card", "certificate"]
    id: str
    amount: float


PaymentMethod = Annotated[CreditCard | Prepaid, Field(discriminator="source")]


class User(TypedDict):
    user_id: NotRequired[str]
    name: Name
    address: Address
    email: str
    dob: str
    payment_methods: dict[str, PaymentMethod]
    saved_passengers: list[Passenger]
    membership: Literal["regular", "silver", "gold"]
    reservations: list[str]


class Leg(TypedDict):
    flight_number: str
    origin: str
    destination: str
    date: str
    price: int
    """The fare per passenger."""


class Payment(TypedDict):
    payment_id: str
    amount: int | float
    """Negative for a refund. Only τ¹ has amounts that are not integers."""


class Reservation(TypedDict):
    reservation_id: str
    user_id: str
    origin: str
    destination: str
    flight_type: TripType
    cabin: Cabin
    flights: list[Leg]
    passengers: list[Passenger]
    payment_history: list[Payment]
    created_at: str
    total_baggages: int | float  # The reference implementations store 2.0 as a float.
    nonfree_baggages: int | float
    insurance: YesOrNo
    status: NotRequired[Annotated[Literal["cancelled"] | None, Field(default=None)]]


class Airline(Database):
    flights: Table[Flight]
    users: Table[User]
    reservations: Table[Reservation]
