"""Customer and line lookups."""

from taugrid_domains.kit import Refusal
from taugrid_domains.telecom.carrier_records import Customer, Line
from taugrid_domains.telecom.database import Telecom


def _get_line_keys(line: Line) -> list[str]:
    return [line["phone_number"]]


def _get_customer_keys(customer: Customer) -> list[tuple[str, ...]]:
    return [
        ("number", customer["phone_number"]),
        ("person", customer["full_name"].lower(), customer["date_of_birth"]),
        *(("line", line_id) for line_id in customer["line_ids"]),
    ]


def find_customers_by_name(db: Telecom, full_name: str, birth_date: str) -> list[Customer]:
    customer_ids = db.customers.find(_get_customer_keys, ("person", full_name.lower(), birth_date))
    return [db.customers[customer_id] for customer_id in customer_ids]


def get_customer_by_number(db: Telecom, phone_number: str) -> Customer:
    """Return the first customer with `phone_number` as the contact number or on a line."""
    line_keys = [("line", line_id) for line_id in db.lines.find(_get_line_keys, phone_number)]
    for customer_id in db.customers.find(_get_customer_keys, ("number", phone_number), *line_keys):
        return db.customers[customer_id]
    raise Refusal("Customer with phone number {number} not found", number=phone_number)


def get_line_by_number(db: Telecom, phone_number: str) -> Line:
    for line_id in db.lines.find(_get_line_keys, phone_number):
        return db.lines[line_id]
    raise Refusal("Line with phone number {number} not found", number=phone_number)


def get_customer_line(db: Telecom, customer_id: str, line_id: str) -> Line:
    if line_id not in db.get_customer(customer_id)["line_ids"]:
        raise Refusal("Line {id} not found for customer {customer_id}", id=line_id, customer_id=customer_id)
    return db.get_line(line_id)
