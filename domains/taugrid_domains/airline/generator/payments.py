"""Choose the payment methods for bookings and changes."""

from taugrid_domains.airline.generator.request import AirlineRequest
from taugrid_domains.airline.records import Prepaid
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.synthesis.requests import check_precondition

CERTIFICATES_KEY = "certificates"
"""The key claimed by every request that spends, sums or adds a certificate."""


def list_prepaid_methods(request: AirlineRequest, source: str) -> list[Prepaid]:
    """Return the customer's gift cards or certificates, in descending order of amount."""
    methods = request.user["payment_methods"].values()
    matching = [
        method for method in methods if method["source"] != "credit_card" and method["source"] == source
    ]
    return sorted(matching, key=lambda method: -method["amount"])


def pick_card(request: AirlineRequest) -> tuple[str, str]:
    """Return the id of one of the customer's credit cards, and the customer's phrase for the card."""
    card = request.pick_one(
        method for method in request.user["payment_methods"].values() if method["source"] == "credit_card"
    )
    return card["id"], f"their [{card['brand'].title()} credit card|card ending in {card['last_four']}]"


def choose_change_payment(request: AirlineRequest, cost: int, subject: str) -> str:
    """Add how the customer pays for a change, and return the id of the payment method."""
    check_precondition(cost)  # With no cost, every payment method would be correct.
    card_id, card_phrase = pick_card(request)
    gift_cards = list_prepaid_methods(request, "gift_card")
    if gift_cards and request.draw_complication(0.4):
        request.claim_key(gift_cards[0]["id"])
        request.add_sentence(
            f"{subject} [goes on|is to be settled with] their gift card. If they owe more than [it holds|its "
            f"balance], they put the whole amount on {card_phrase} instead.",
            "condition",
        )
        return gift_cards[0]["id"] if gift_cards[0]["amount"] >= cost else card_id
    if cost > 0 and list_prepaid_methods(request, "certificate") and request.draw_complication(0.2):
        request.add_sentence(
            "They first [ask|try] to pay for this with a certificate from their account. If no certificate "
            f"is accepted, they [grumble|protest] once, but still go ahead and use {card_phrase}.",
            "fallback",
        )
    else:
        request.add_sentence(f"{subject} [goes on|is to be settled with] {card_phrase}.")
    return card_id


def _choose_certificate(request: AirlineRequest, price: int) -> Prepaid:
    request.claim_key(CERTIFICATES_KEY)
    certificates = list_prepaid_methods(request, "certificate")
    check_precondition(certificates and certificates[0]["amount"] < price)
    if len(certificates) == 1:
        request.add_sentence(
            "[To pay, they first use|The first part is paid with] the full value of their certificate."
        )
    elif request.draw_bool(0.5):
        request.add_sentence("To pay, they first [want|ask] to use both of their certificates.")
        request.add_refusal_response(refused=True, subject="using both", fallback_text="")
        request.add_sentence(
            "If only one is accepted, they use the full value of the larger one.", "fallback"
        )
    else:
        request.add_sentence(
            "[To pay, they first use|The first part is paid with] the full value of their smaller "
            "certificate."
        )
        return certificates[1]
    return certificates[0]


def choose_booking_payments(request: AirlineRequest, price: int, *, split: bool) -> list[Json]:
    """Add how the customer pays, and return the `payment_methods` argument of `book_reservation`."""
    card_id, card_phrase = pick_card(request)
    if not split:
        request.add_sentence(f"[They pay for all of it with|The whole price goes on] {card_phrase}.")
        return [{"payment_id": card_id, "amount": price}]
    sources = request.pick_one([("certificate",), ("gift_card",), ("certificate", "gift_card")])
    methods = [_choose_certificate(request, price)] if "certificate" in sources else []
    if "gift_card" in sources:
        methods.append(request.pick_one(list_prepaid_methods(request, "gift_card")))
        request.claim_key(methods[-1]["id"])
        request.add_sentence(
            f"{'Next' if len(methods) > 1 else 'To pay'}, they use their gift card as far as it goes."
        )
    request.add_sentence(f"[Whatever is left|Any remainder] goes on {card_phrase}.", "split-payment")
    amounts, remainder = {}, price
    for method in methods:
        amounts[method["id"]] = min(remainder, int(method["amount"]))
        remainder -= amounts[method["id"]]
    amounts[card_id] = remainder
    check_precondition(
        len(nonzero_amounts := {method_id: amount for method_id, amount in amounts.items() if amount}) > 1
    )
    if remainder and request.draw_complication(0.5):
        request.ask_amount("how much of this booking is charged to the credit card", remainder)
    return [{"payment_id": method_id, "amount": amount} for method_id, amount in nonzero_amounts.items()]
