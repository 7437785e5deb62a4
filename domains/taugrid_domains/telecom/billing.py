"""Bills and billing dates."""

import calendar
import hashlib
from datetime import date, timedelta
from itertools import count

from taugrid_domains.telecom import editions
from taugrid_domains.telecom.carrier_records import Bill, BillItem, BillStatus, Customer
from taugrid_domains.telecom.database import Telecom

TODAY = date(2025, 2, 25)
PAYMENT_PERIOD = timedelta(days=14)


def get_month_end(day: date) -> date:
    return day.replace(day=calendar.monthrange(day.year, day.month)[1])


LAST_MONTH = (TODAY.replace(day=1) - timedelta(days=1)).replace(day=1)
NEXT_MONTH = get_month_end(TODAY) + timedelta(days=1)


def list_bills(db: Telecom, customer: Customer, status: BillStatus | None = None) -> list[Bill]:
    return [bill for bill in map(db.get_bill, customer["bill_ids"]) if status in (None, bill["status"])]


def open_bill(db: Telecom, customer: Customer, bill_id: str, month: date, status: BillStatus) -> Bill:
    """Add an empty bill for the month that starts on `month`."""
    customer["bill_ids"].append(bill_id)
    db.bills[bill_id] = Bill(
        bill_id=bill_id,
        customer_id=customer["customer_id"],
        period_start=str(month),
        period_end=str(get_month_end(month)),
        issue_date=str(month),
        total_due=0.0,
        due_date=str(month + PAYMENT_PERIOD),
        line_items=[],
        status=status,
    )
    return db.bills[bill_id]


def get_draft_bill(db: Telecom, customer: Customer) -> Bill:
    """Return the customer's draft bill, which receives new charges. Create one if none exists."""
    if drafts := list_bills(db, customer, "Draft"):
        return drafts[0]
    # Derive the id from the customer, so that it is independent of the order of unrelated calls.
    digests = (
        hashlib.sha256(f"{customer['customer_id']}/{attempt}".encode()).hexdigest() for attempt in count()
    )
    bill_id = next(candidate for digest in digests if (candidate := f"B{digest[:8]}") not in db.bills)
    return open_bill(db, customer, bill_id, NEXT_MONTH, "Draft")


def normalize_amount(db: Telecom, amount: float) -> float:
    return amount if db.has(editions.CHARGES_UNROUNDED) else round(amount, 2)


def add_charge(db: Telecom, bill: Bill, amount: float, description: str) -> None:
    item = BillItem(description=description, amount=amount, date=str(TODAY), item_type="Charge")
    bill["line_items"].append(item)
    bill["total_due"] = normalize_amount(db, bill["total_due"] + amount)
