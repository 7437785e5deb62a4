"""Synchronize the carrier's records and the phone's surroundings."""

from taugrid_domains.telecom.accounts import get_customer_by_number, get_line_by_number
from taugrid_domains.telecom.billing import list_bills
from taugrid_domains.telecom.database import Telecom
from taugrid_domains.telecom.phone_records import PaymentRequest


def sync_state(db: Telecom) -> None:
    """Copy the line's status to the surroundings, and exchange payment requests with the carrier.

    The phone's connection reflects a change only after the next network search.
    """
    surroundings = db.user_surroundings
    if (phone_number := surroundings["phone_number"]) is None:
        return
    line = get_line_by_number(db, phone_number)
    allowance_gb = db.get_plan(line["plan_id"])["data_limit_gb"] + line["data_refueling_gb"]
    surroundings["line_active"] = line["status"] == "Active"
    surroundings["roaming_allowed"] = line["roaming_enabled"]
    surroundings["mobile_data_usage_exceeded"] = line["data_used_gb"] >= allowance_gb

    if request := surroundings["payment_request"]:
        if not request["paid"]:
            return
        db.get_bill(request["bill_id"])["status"] = "Paid"
    awaiting_bills = list_bills(db, get_customer_by_number(db, phone_number), "Awaiting Payment")
    surroundings["payment_request"] = next(
        (
            PaymentRequest(bill_id=bill["bill_id"], amount_due=bill["total_due"], paid=False)
            for bill in awaiting_bills
        ),
        None,
    )
