"""Intents that change a reservation's checked bags."""

from taugrid_domains.airline.generator import rules
from taugrid_domains.airline.generator.formatting import format_bags
from taugrid_domains.airline.generator.payments import choose_change_payment, pick_card
from taugrid_domains.airline.generator.request import AirlineRequest
from taugrid_domains.airline.records import Cabin, Reservation
from taugrid_domains.airline.tools import BAG_FEE
from taugrid_domains.kit.synthesis.requests import check_precondition
from taugrid_domains.kit.synthesis.templates import WANT_CHOICES

_MAX_ADDED_BAGS = 4


def draw_bag_increase(
    request: AirlineRequest, reservation: Reservation, cabin: Cabin
) -> tuple[int, int, str]:
    """Return the new total and paid bag counts, and the customer's phrase. A fee is always due."""
    current_count, passenger_count = int(reservation["total_baggages"]), len(reservation["passengers"])
    total_count = max(
        current_count, rules.count_free_bags(request.user, cabin, passenger_count)
    ) + request.rng.randint(1, 2)
    check_precondition(total_count - current_count <= _MAX_ADDED_BAGS)
    added_phrase = format_bags(total_count - current_count, "more checked" if current_count else "checked")
    bags_phrase = f"[add {added_phrase}|have {format_bags(total_count)} in all]"
    return total_count, rules.count_paid_bags(request.user, cabin, passenger_count, total_count), bags_phrase


def add_bags_write(
    request: AirlineRequest, reservation: Reservation, total_count: int, paid_count: int, payment_id: str
) -> None:
    request.add_write(
        "update_reservation_baggages",
        reservation_id=reservation["reservation_id"],
        total_baggages=total_count,
        nonfree_baggages=paid_count,
        payment_id=payment_id,
    )
    request.categories.add("bags")


def request_extra_bags(request: AirlineRequest) -> None:
    reservation, reservation_phrase = request.claim_upcoming_reservation()
    total_count, paid_count, bags_phrase = draw_bag_increase(request, reservation, reservation["cabin"])
    request.add_sentence(f"On {reservation_phrase}, they {WANT_CHOICES} to {bags_phrase}.")
    if request.draw_complication(0.3):
        request.add_sentence(
            "They [believe|were told by a friend] that their membership makes every bag free, so they ask "
            "not to be charged."
        )
        request.add_refusal_response(refused=True, subject="waiving the fee", fallback_text="")
        request.add_sentence("If there is a fee all the same, they pay it.")
    else:
        request.add_reservation_refusal_response(allowed=True)
    fee = BAG_FEE * (paid_count - int(reservation["nonfree_baggages"]))
    add_bags_write(
        request, reservation, total_count, paid_count, choose_change_payment(request, fee, "Any fee for bags")
    )


def request_bag_removal(request: AirlineRequest) -> None:
    """Request the removal of a checked bag. The tool allows it, but the policy does not."""
    reservation, reservation_phrase = request.claim_upcoming_reservation(
        lambda candidate: candidate["total_baggages"]
    )
    new_count = int(reservation["total_baggages"]) - 1
    request.add_sentence(
        f"On {reservation_phrase}, they {WANT_CHOICES} to [take off one checked bag|go down to "
        f"{format_bags(new_count)}{' in all' * bool(new_count)}]. Any refund goes to {pick_card(request)[1]}."
    )
    request.add_reservation_refusal_response(allowed=False)
