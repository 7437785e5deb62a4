"""The agent's tools. In the fresh edition, models read the docstrings and field descriptions."""

from collections.abc import Callable
from typing import Annotated, cast

from pydantic import Field

from taugrid_domains.kit import Refusal, Toolkit, Whole, common_tools
from taugrid_domains.kit.inputs import Json
from taugrid_domains.telecom import accounts, billing, editions
from taugrid_domains.telecom.carrier_records import Bill, Customer
from taugrid_domains.telecom.database import Telecom

_PAYABLE_STATUSES = ("Issued", "Overdue")
SUSPENSION_REASONS = ("lost or stolen", "broken", "not needed", "overdue bill")

CustomerId = Annotated[str, Field(description="A customer id, which starts with C.")]
LineId = Annotated[str, Field(description="The id of one of the customer's lines, which starts with L.")]
BillId = Annotated[str, Field(description="The id of one of the customer's bills, which starts with B.")]
Reason = Annotated[str, Field(json_schema_extra={"enum": [*SUSPENSION_REASONS]})]

_GETTERS_BY_ID_PREFIX: dict[str, Callable[[Telecom, str], object]] = {
    "B": Telecom.get_bill,
    "C": Telecom.get_customer,
    "D": Telecom.get_registered_device,
    "L": Telecom.get_line,
    "P": Telecom.get_plan,
}

tools = Toolkit()
tools.add(common_tools.transfer_to_human_agents, "generic")


def _format_numeric_reply(db: Telecom, **fields: str | float) -> Json:
    return (
        {key: str(value) for key, value in fields.items()} if db.has(editions.NUMBERS_AS_STRINGS) else fields
    )


def _set_roaming(db: Telecom, customer_id: str, line_id: str, *, enabled: bool) -> str:
    line = accounts.get_customer_line(db, customer_id, line_id)
    state = "enabled" if enabled else "disabled"
    if line["roaming_enabled"] == enabled:
        return f"Roaming was already {state}"
    line["roaming_enabled"] = enabled
    return f"Roaming {state} successfully"


@tools.read
def get_customer_by_phone(
    db: Telecom, phone_number: Annotated[str, Field(description="With hyphens, like '555-010-4477'.")]
) -> Customer:
    """Show the account that has this number, as its contact number or on one of its lines."""
    return accounts.get_customer_by_number(db, phone_number)


@tools.read
def get_customer_by_id(db: Telecom, customer_id: CustomerId) -> Customer:
    """Show an account: contact details, payment methods, and the ids of its lines and bills."""
    return db.get_customer(customer_id)


@tools.read
def get_customer_by_name(
    db: Telecom, full_name: str, dob: Annotated[str, Field(description="The date of birth, as YYYY-MM-DD.")]
) -> list[Customer]:
    """List the accounts with this full name and date of birth."""
    return accounts.find_customers_by_name(db, full_name, dob)


@tools.read
def get_details_by_id(db: Telecom, id: str) -> object:
    """Show the bill, customer, device, line or plan with this id. An id starts with B, C, D, L or P.

    A line has its number, status, roaming, contract end, and the ids of its plan and device. A plan has its
    name, data limit and prices, and a device its model and IMEI.
    """
    for prefix, get_record in _GETTERS_BY_ID_PREFIX.items():
        if id.startswith(prefix):
            return get_record(db, id)
    raise Refusal("Unknown ID format or type: {id}", id=id)


@tools.read
def get_bills_for_customer(
    db: Telecom,
    customer_id: CustomerId,
    limit: Annotated[Whole, Field(description="The most bills to list; 12 if left out.")] = 12,
) -> list[Bill]:
    """List a customer's bills, newest first, each with its charges and status."""
    bills = billing.list_bills(db, db.get_customer(customer_id))
    if not db.has(editions.LIMIT_IS_A_SLICE):
        if limit <= 0:
            raise Refusal("Limit must be a positive integer")
        limit = int(limit)
    return sorted(bills, key=lambda bill: bill["issue_date"], reverse=True)[: cast("int", limit)]


@tools.read
def get_data_usage(db: Telecom, customer_id: CustomerId, line_id: LineId) -> Json:
    """Show the data that a line has used this month, its plan's limit, and the extra data bought for it."""
    line = accounts.get_customer_line(db, customer_id, line_id)
    return _format_numeric_reply(
        db,
        line_id=line_id,
        data_used_gb=line["data_used_gb"],
        data_limit_gb=db.get_plan(line["plan_id"])["data_limit_gb"],
        data_refueling_gb=line["data_refueling_gb"],
        cycle_end_date=str(billing.get_month_end(billing.TODAY)),
    )


@tools.write
def suspend_line(db: Telecom, customer_id: CustomerId, line_id: LineId, reason: Reason) -> Json:
    """Stop service on an active line, and record why. A suspended line costs $5 a month."""
    line = accounts.get_customer_line(db, customer_id, line_id)
    if line["status"] != "Active":
        raise Refusal("Line must be active to suspend")
    if not db.has(editions.SUSPENSION_REASON_IGNORED):
        if reason not in SUSPENSION_REASONS:
            raise Refusal("Reason must be one of: {reasons}", reasons=", ".join(SUSPENSION_REASONS))
        line["suspension_reason"] = reason
    line["status"], line["suspension_start_date"] = "Suspended", str(billing.TODAY)
    return {"message": "Line suspended successfully. $5/month holding fee will apply.", "line": line}


@tools.write
def resume_line(db: Telecom, customer_id: CustomerId, line_id: LineId) -> Json:
    """Make a suspended or not yet activated line active. Unpaid bills and the contract are not checked."""
    line = accounts.get_customer_line(db, customer_id, line_id)
    if line["status"] not in ("Suspended", "Pending Activation"):
        raise Refusal("Line must be suspended to resume")
    line["status"], line["suspension_start_date"] = "Active", None
    line.pop("suspension_reason", None)
    return {"message": "Line resumed successfully", "line": line}


@tools.write
def enable_roaming(db: Telecom, customer_id: CustomerId, line_id: LineId) -> str:
    """Let a line use data abroad. The phone has a roaming switch of its own, which this leaves alone."""
    return _set_roaming(db, customer_id, line_id, enabled=True)


@tools.write
def disable_roaming(db: Telecom, customer_id: CustomerId, line_id: LineId) -> str:
    """Stop a line from using data abroad."""
    return _set_roaming(db, customer_id, line_id, enabled=False)


@tools.write
def send_payment_request(db: Telecom, customer_id: CustomerId, bill_id: BillId) -> str:
    """Ask the customer to pay an issued or overdue bill. They pay on their phone, one request at a time."""
    customer = db.get_customer(customer_id)
    if billing.list_bills(db, customer, "Awaiting Payment"):
        raise Refusal("A bill is already awaiting payment for this customer")
    if bill_id not in customer["bill_ids"]:
        raise Refusal("Bill {id} not found for customer {customer_id}", id=bill_id, customer_id=customer_id)
    bill = db.get_bill(bill_id)
    if bill["status"] not in _PAYABLE_STATUSES and not db.has(editions.ANY_BILL_PAYABLE):
        raise Refusal("Bill {id} is not payable: its status is {status}", id=bill_id, status=bill["status"])
    bill["status"] = "Awaiting Payment"
    return f"Payment request sent to the customer for bill {bill_id}"


@tools.write
def refuel_data(
    db: Telecom,
    customer_id: CustomerId,
    line_id: LineId,
    gb_amount: Annotated[float, Field(description="How many gigabytes to add.")],
) -> Json:
    """Add data to a line at its plan's price for each gigabyte. The charge goes on the next bill."""
    line = accounts.get_customer_line(db, customer_id, line_id)
    if gb_amount <= 0:
        raise Refusal("Refuel amount must be positive")
    rate = db.get_plan(line["plan_id"])["data_refueling_price_per_gb"]
    cost = billing.normalize_amount(db, gb_amount * rate)
    line["data_refueling_gb"] += gb_amount
    bill = billing.get_draft_bill(db, db.get_customer(customer_id))
    billed_gb = gb_amount if db.has(editions.NUMBER_FORM_ON_BILL) else float(gb_amount)
    billing.add_charge(db, bill, cost, f"Data refueling: {billed_gb} GB at ${rate}/GB")
    return _format_numeric_reply(
        db,
        message=f"Successfully added {gb_amount} GB of data for line {line_id} for ${cost:.2f}",
        new_data_refueling_gb=line["data_refueling_gb"],
        charge=cost,
    )
