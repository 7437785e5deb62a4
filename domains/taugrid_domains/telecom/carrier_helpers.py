"""Setup actions and assertions on the carrier's records."""

from taugrid_domains.kit import Refusal, Toolkit
from taugrid_domains.kit.diff import find_differing_fields
from taugrid_domains.kit.inputs import Json
from taugrid_domains.telecom import billing
from taugrid_domains.telecom.accounts import get_customer_line
from taugrid_domains.telecom.carrier_tools import suspend_line
from taugrid_domains.telecom.database import Telecom

_GB_TOLERANCE = 1e-6

helpers = Toolkit()


@helpers.helper
def set_data_usage(db: Telecom, customer_id: str, line_id: str, data_used_gb: float) -> None:
    get_customer_line(db, customer_id, line_id)["data_used_gb"] = data_used_gb


@helpers.helper
def suspend_line_for_overdue_bill(
    db: Telecom, customer_id: str, line_id: str, new_bill_id: str, contract_ended: bool
) -> None:
    suspend_line(db, customer_id, line_id, "overdue bill")
    customer, line = db.get_customer(customer_id), db.get_line(line_id)
    if (price := db.get_plan(line["plan_id"])["price_per_month"]) <= 0:
        raise Refusal("Amount must be positive for overdue bill")
    if billing.list_bills(db, customer, "Overdue"):
        raise Refusal("Customer already has an overdue bill")
    if new_bill_id in db.bills:
        raise Refusal("Bill {id} already exists", id=new_bill_id)
    bill = billing.open_bill(db, customer, new_bill_id, billing.LAST_MONTH, "Overdue")
    billing.add_charge(db, bill, price, f"Charge for line {line_id}")
    if contract_ended:
        line["contract_end_date"] = bill["period_end"]


@helpers.helper
def assert_data_refueling_amount(db: Telecom, customer_id: str, line_id: str, expected_amount: float) -> bool:
    return (
        abs(get_customer_line(db, customer_id, line_id)["data_refueling_gb"] - expected_amount)
        < _GB_TOLERANCE
    )


@helpers.helper
def assert_line_status(db: Telecom, customer_id: str, line_id: str, expected_status: str) -> bool:
    return get_customer_line(db, customer_id, line_id)["status"] == expected_status


@helpers.helper
def assert_overdue_bill_exists(db: Telecom, customer_id: str, overdue_bill_id: str) -> bool:
    overdue_bills = billing.list_bills(db, db.get_customer(customer_id), "Overdue")
    return any(bill["bill_id"] == overdue_bill_id for bill in overdue_bills)


@helpers.helper
def assert_no_overdue_bill(db: Telecom, overdue_bill_id: str) -> bool:
    return overdue_bill_id not in db.bills or db.bills[overdue_bill_id]["status"] == "Paid"


@helpers.helper
def assert_account_changes(db: Telecom, changes: dict[str, Json]) -> bool:
    """Whether the carrier's records differ from the dataset's in exactly these fields, given by record id.

    Bills are compared by total, not by line items, so that one top-up of 2 GB equals two of 1 GB.
    """
    unwritten_ids = set(changes)
    for record_id, original, current in db.iterate_carrier_writes():
        unwritten_ids.discard(record_id)
        expected = original | changes.get(record_id, {})
        differences = find_differing_fields(expected, current, as_text=False)
        if any(not path.startswith("line_items") for path, _, _ in differences):
            return False
    return not unwritten_ids
