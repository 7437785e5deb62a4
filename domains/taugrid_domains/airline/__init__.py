"""Airline: flights and their reservations."""

from taugrid_domains.airline.editions import WORDING
from taugrid_domains.airline.records import Airline
from taugrid_domains.airline.tools import tools
from taugrid_domains.kit import Domain

DOMAIN = Domain(
    name="airline",
    database=Airline,
    agent=tools,
    wording=WORDING,
    unordered=frozenset({"reservations.passengers", "reservations.payment_history"}),
    revision=1,
)
