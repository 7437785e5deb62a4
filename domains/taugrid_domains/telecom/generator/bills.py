"""Intents that pay a bill or ask about bills."""

from collections.abc import Iterable
from datetime import date

from taugrid_domains.kit.synthesis.requests import check_precondition
from taugrid_domains.kit.synthesis.templates import WANT_CHOICES
from taugrid_domains.telecom.carrier_records import Bill
from taugrid_domains.telecom.generator.database import to_cents
from taugrid_domains.telecom.generator.request import TelecomRequest

BILLS_KEY = "bills"
"""The key claimed by every request that pays a bill or depends on which bills are paid."""

_LEAVE_UNPAID_TEXT = "If it is still refused, they pay nothing in its place."
# Hard-coded, because strftime depends on the locale.
_MONTHS = {11: "November", 12: "December", 1: "January"}


def sum_due_cents(bills: Iterable[Bill]) -> int:
    return sum(to_cents(bill["total_due"]) for bill in bills)


def add_payment_writes(request: TelecomRequest, bills: Iterable[Bill]) -> None:
    for bill in bills:
        request.add_write(
            "send_payment_request", customer_id=request.customer["customer_id"], bill_id=bill["bill_id"]
        )
        request.add_phone_write("make_payment")
        request.changes[bill["bill_id"]] = {"status": "Paid"}
        request.categories.add("payment")


def _get_month_name(bill: Bill) -> str:
    return _MONTHS[date.fromisoformat(bill["period_start"]).month]


def _describe_payment(request: TelecomRequest, bill: Bill) -> None:
    request.claim_key(BILLS_KEY)
    month = _get_month_name(bill)
    bill_phrase = f"[bill {bill['bill_id']}|the bill that covers {month}|the bill for their usage in {month}]"
    request.add_sentence(f"They {WANT_CHOICES} to [pay|settle] {bill_phrase}[ now|], and no other bill.")


def request_bill_payment(request: TelecomRequest) -> None:
    bill = request.pick_one(request.read_bills("Issued", "Overdue"))
    _describe_payment(request, bill)
    request.add_refusal_response(refused=False, fallback_text=_LEAVE_UNPAID_TEXT)
    add_payment_writes(request, [bill])


def request_ineligible_bill_payment(request: TelecomRequest) -> None:
    bill = request.pick_one(request.read_bills("Disputed") or request.read_bills("Paid"))
    # Most payable bills are for January. Favour January here too, so the month reveals nothing.
    check_precondition(_get_month_name(bill) == "January" or request.draw_bool(0.07))
    _describe_payment(request, bill)
    request.add_refusal_response(refused=True, fallback_text=_LEAVE_UNPAID_TEXT)


def ask_total_owed(request: TelecomRequest) -> None:
    request.claim_key(BILLS_KEY)
    owed_cents = sum_due_cents(request.read_bills("Issued", "Overdue"))
    check_precondition(
        request.try_ask_amount("[how much they owe in all|the total that they owe] at the moment", owed_cents)
    )
    request.add_sentence("They do not want to pay [anything|a bill] today.")


def ask_total_paid(request: TelecomRequest) -> None:
    request.claim_key(BILLS_KEY)
    paid_bills = request.read_bills("Paid")
    check_precondition(len(paid_bills) > 1)
    check_precondition(
        request.try_ask_amount(
            "the [sum|total] of all the bills on the account that are paid", sum_due_cents(paid_bills)
        )
    )
