"""An intent in which the customer withdraws one request at confirmation and makes another."""

from dataclasses import replace

from taugrid_domains.airline.generator.bags import request_extra_bags
from taugrid_domains.airline.generator.cabins import request_cabin_change
from taugrid_domains.airline.generator.cancellations import (
    request_cancellation,
    request_ineligible_cancellation,
)
from taugrid_domains.airline.generator.flight_changes import (
    request_basic_economy_flight_change,
    request_flight_change,
)
from taugrid_domains.airline.generator.passengers import request_passenger_change
from taugrid_domains.airline.generator.request import AirlineRequest, Intent

_WITHDRAWN_AND_FINAL_INTENTS: tuple[tuple[Intent, Intent], ...] = (
    (request_cancellation, request_flight_change),
    (request_flight_change, request_cancellation),
    (request_flight_change, request_cabin_change),
    (request_cabin_change, request_extra_bags),
    (request_cabin_change, request_flight_change),
    (request_extra_bags, request_cabin_change),
    (request_passenger_change, request_cancellation),
    (request_cancellation, request_basic_economy_flight_change),
    (request_cabin_change, request_basic_economy_flight_change),
    (request_flight_change, request_ineligible_cancellation),
    (request_passenger_change, request_ineligible_cancellation),
)


def withdraw_and_replace_request(request: AirlineRequest) -> None:
    withdrawn_intent, final_intent = request.pick_one(_WITHDRAWN_AND_FINAL_INTENTS)
    claimed_before = set(request.claimed_keys)
    final_intent(request)
    other_reservation_ids = set(request.user["reservations"]) - set(request.reservation_ids)
    withdrawn = replace(request, difficulty="easy", claimed_keys=claimed_before | other_reservation_ids)
    withdrawn_intent(withdrawn)
    request.prepend_withdrawn_request(withdrawn)
    request.claimed_keys |= withdrawn.claimed_keys - other_reservation_ids
