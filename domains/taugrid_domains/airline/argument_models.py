"""τ²'s validation models for airline arguments. Field and literal order appears in error messages."""

from typing import Literal

from taugrid_domains.airline.records import Passenger, YesOrNo
from taugrid_domains.kit.unchecked import define_model

FLIGHT = define_model("FlightInfo", {"flight_number": str, "date": str})
PASSENGER = define_model("Passenger", Passenger.__annotations__)
PAYMENT = define_model("Payment", {"payment_id": str, "amount": int})
CERTIFICATE = define_model("Certificate", {"source": str, "id": str, "amount": float})
RESERVATION = define_model(
    "Reservation",
    {
        "origin": str,
        "destination": str,
        "flight_type": Literal["round_trip", "one_way"],
        "cabin": Literal["business", "economy", "basic_economy"],
        "passengers": list[PASSENGER],  # type: ignore[valid-type]
        "payment_history": list[PAYMENT],  # type: ignore[valid-type]
        "total_baggages": int,
        "nonfree_baggages": int,
        "insurance": YesOrNo,
    },
    extra="allow",
)
