"""The request builder of the telecom domain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.synthesis.requests import ReferenceStep, RequestBuilder
from taugrid_domains.telecom.carrier_records import Bill, BillStatus, Customer, Line
from taugrid_domains.telecom.generator.database import Carrier


class Caller(NamedTuple):
    customer: Customer
    line: Line
    """The line of the phone that the caller is using."""
    split_customers: Sequence[Customer]
    """All customers in the caller's split. A request may refer only to these."""


@dataclass(kw_only=True)
class TelecomRequest(RequestBuilder):
    carrier: Carrier
    caller: Caller
    changes: dict[str, Json] = field(init=False, default_factory=dict)
    """Record id → the fields that the writes set."""
    charged_cents: int = field(init=False, default=0)
    """The amount that the writes add to the draft bill."""

    @property
    def customer(self) -> Customer:
        return self.caller.customer

    def read_record(self, record_id: str | None) -> None:
        self.add_read("get_details_by_id", id=record_id)

    def add_phone_read(self, tool: str, **arguments: object) -> None:
        self.reads.append(ReferenceStep(tool, arguments, "user"))

    def add_phone_write(self, tool: str, **arguments: object) -> None:
        self.writes.append(ReferenceStep(tool, arguments, "user"))

    def add_line_write(self, tool: str, line: Line, fields: Json, **arguments: object) -> None:
        """Append a call to `tool` for `line`, and record the `fields` that the call is expected to set."""
        self.add_write(tool, customer_id=self.customer["customer_id"], line_id=line["line_id"], **arguments)
        self.changes.setdefault(line["line_id"], {}).update(fields)

    def read_bills(self, *statuses: BillStatus) -> list[Bill]:
        self.add_read("get_bills_for_customer", customer_id=self.customer["customer_id"])
        return self.carrier.list_bills(self.customer, *statuses)

    def list_other_lines(self) -> list[Line]:
        return [line for line in self.carrier.list_lines(self.customer) if line is not self.caller.line]

    def claim_line(self, predicate: Callable[[Line], object]) -> tuple[Line, str]:
        """Claim a line other than the caller's, and return it with a phrase that identifies it uniquely."""
        line = self.pick_one(
            candidate
            for candidate in self.list_other_lines()
            if candidate["line_id"] not in self.claimed_keys and predicate(candidate)
        )
        self.claim_key(line["line_id"])
        devices = [
            self.carrier.get_device(account_line) for account_line in self.carrier.list_lines(self.customer)
        ]
        device = self.carrier.get_device(line)
        if sum(
            account_device["model"] == device["model"] for account_device in devices
        ) > 1 or not self.draw_complication(0.4):
            return line, f"[their|the] line [with the number |]{line['phone_number']}"
        for account_device in devices:
            self.read_record(account_device["device_id"])
        self.categories.add("find-line")
        return line, f"the line [of|that serves] their {device['model']} {device['device_type']}"

    def try_ask_amount(self, question: str, hundredths: int) -> bool:
        """Ask for an amount only if it is unlikely to occur by accident. Return whether it was asked."""
        if is_distinctive := hundredths % 10 != 0 and 100 < hundredths < 100_000:
            self.add_checked_question(question, f"{hundredths / 100:.2f}")
        return is_distinctive


Intent = Callable[[TelecomRequest], None]
