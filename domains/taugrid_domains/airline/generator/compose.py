"""The airline intent catalog, and the composition of its intents into tasks."""

from collections.abc import Iterator
from random import Random

from taugrid_domains.airline.generator import (
    bags,
    bookings,
    cabins,
    cancellations,
    compensation,
    flight_changes,
    identity,
    passengers,
    read_only,
)
from taugrid_domains.airline.generator.change_of_mind import withdraw_and_replace_request
from taugrid_domains.airline.generator.database import Airline
from taugrid_domains.airline.generator.request import AirlineRequest, Caller
from taugrid_domains.kit.generation import Difficulty
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.synthesis.requests import IntentCatalog, draw_complication, generate_calls
from taugrid_domains.kit.task_format import build_task_from_call, split_tasks

_INTENT_CATALOG = IntentCatalog(
    pass_identification=identity.pass_identification,
    basic_intents=(
        bookings.request_booking,
        cancellations.request_cancellation,
        flight_changes.request_flight_change,
        bags.request_extra_bags,
        compensation.request_compensation,
        passengers.request_passenger_change,
        cabins.request_cabin_change,
    ),
    advanced_intents=(
        cancellations.request_ineligible_cancellation,
        bookings.request_split_payment_booking,
        withdraw_and_replace_request,
        flight_changes.request_basic_economy_flight_change,
        cabins.request_upgrade_within_budget,
        compensation.request_ineligible_compensation,
        read_only.request_other_account_cancellation,
        cabins.request_upgrade_then_bags,
        passengers.request_basic_economy_passenger_change,
        read_only.ask_credit_total,
        bags.request_bag_removal,
        cabins.request_basic_economy_downgrade,
        read_only.ask_fare,
    ),
    fail_identification=identity.fail_identification,
    ask_public_question=read_only.ask_fare,
)


def compose_tasks(
    rng: Random, airline: Airline, num_tasks: int, difficulty: Difficulty
) -> tuple[list[Json], dict[str, list[str]]]:
    """Return the tasks, and the task ids of each split."""
    seen_outcomes: set[str] = set()

    def generate_tasks(user_ids: list[str]) -> Iterator[Json]:
        def create_request() -> AirlineRequest:
            caller = Caller(
                rng.choice(user_ids), knows_reservation_ids=not draw_complication(rng, difficulty, 0.4)
            )
            return AirlineRequest(airline, caller, rng=rng, difficulty=difficulty)

        for call in generate_calls(rng, difficulty, _INTENT_CATALOG, create_request, seen_outcomes):
            unknown_info = "They do not know any fare, balance or payment id."
            if not call[0].caller.knows_reservation_ids:
                unknown_info += " They do not have the ids of their own reservations."
            yield build_task_from_call("airline", call, unknown_info)

    return split_tasks(airline.users, num_tasks, generate_tasks)
