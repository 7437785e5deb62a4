"""Intents that request a certificate for a real or alleged flight disruption."""

from taugrid_domains.airline.generator import rules
from taugrid_domains.airline.generator.payments import CERTIFICATES_KEY
from taugrid_domains.airline.generator.request import AirlineRequest
from taugrid_domains.airline.records import Reservation
from taugrid_domains.kit.synthesis.templates import WANT_CHOICES


def _add_complaint(request: AirlineRequest, *, is_due: bool) -> int:
    """Add the complaint, and return the compensation in dollars, which is 0 unless `is_due`."""

    def compute_amount(reservation: Reservation) -> int:
        return rules.compute_compensation(
            request.user, reservation, request.airline.get_flight_statuses(reservation)
        )

    request.claim_key(CERTIFICATES_KEY)
    reservation, reservation_phrase = request.claim_reservation(
        lambda candidate: bool(compute_amount(candidate)) == is_due
    )
    request.read_flight_statuses(reservation)
    # The alleged status is independent of the records, so the wording does not reveal the outcome.
    status = "[delayed|cancelled]" if request.draw_complication(0.6) else "delayed or cancelled"
    request.add_sentence(
        f"They [have heard|are upset because they understand] that a flight on {reservation_phrase} was "
        f"{status}, and {WANT_CHOICES} to [be compensated|get compensation] for it. A certificate will do. "
        "They do not want that reservation changed or cancelled."
    )
    if request.draw_complication(0.3):
        request.add_sentence("They [ask for|hope for] $[500|750|900], but accept whatever is granted.")
    request.add_refusal_response(refused=not is_due, subject="compensation")
    return compute_amount(reservation)


def request_compensation(request: AirlineRequest) -> None:
    request.add_write(
        "send_certificate", user_id=request.caller.user_id, amount=_add_complaint(request, is_due=True)
    )
    request.categories.add("compensation")


def request_ineligible_compensation(request: AirlineRequest) -> None:
    _add_complaint(request, is_due=False)
