"""Generate a carrier's database and the parameters of its policy.

The records already contain every account problem, so a task initializes only the phone.
"""

import tomllib
from datetime import date, timedelta
from random import Random

from taugrid_domains.kit.generation import resource
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.synthesis import fake_data as people
from taugrid_domains.telecom.billing import PAYMENT_PERIOD, TODAY, get_month_end
from taugrid_domains.telecom.carrier_records import (
    Address,
    Bill,
    BillItem,
    BillStatus,
    Customer,
    Device,
    Line,
    PaymentMethod,
    Plan,
)

NUM_CUSTOMERS = 400
_LINE_COUNTS = (1, 2, 2, 3, 3, 4)
_BILLED_MONTHS = (date(2024, 11, 1), date(2024, 12, 1), date(2025, 1, 1), date(2025, 2, 1))
_OVERDUE_BILL_COUNTS = (0, 0, 0, 0, 0, 0, 0, 0, 1, 2)
# The latest bill is past due today if it was issued on or before this day of the month.
_LAST_OVERDUE_ISSUE_DAY = (TODAY - PAYMENT_PERIOD).day - 1


def to_cents(dollars: float) -> int:
    return round(dollars * 100)


class Carrier:
    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._generate_number = people.UniqueNumberGenerator(rng)
        self._catalog = tomllib.loads(resource(__package__, "carrier.toml"))
        self.top_up_limit_gb = rng.randint(4, 6)
        """The maximum extra data per line and month."""
        self.domestic_plan_names: list[str] = [
            name for name, *_, allows_roaming in self._catalog["plans"] if not allows_roaming
        ]
        self.plans: dict[str, Plan] = {}
        self.customers: dict[str, Customer] = {}
        self.lines: dict[str, Line] = {}
        self.bills: dict[str, Bill] = {}
        self.devices: dict[str, Device] = {}
        for name, gigabytes, dollars, _ in self._catalog["plans"]:
            self._add_plan(name, gigabytes, dollars)
        for first_name, last_name in people.sample_distinct_names(rng, NUM_CUSTOMERS):
            self._add_customer(first_name, last_name)

    def to_json(self) -> Json:
        table_names = ("plans", "customers", "lines", "bills", "devices")
        return {name: list(getattr(self, name).values()) for name in table_names}

    def list_lines(self, customer: Customer) -> list[Line]:
        return [self.lines[line_id] for line_id in customer["line_ids"]]

    def list_bills(self, customer: Customer, *statuses: BillStatus) -> list[Bill]:
        """Return the bills of `customer` that have one of `statuses`, oldest first."""
        return [
            bill for bill_id in customer["bill_ids"] if (bill := self.bills[bill_id])["status"] in statuses
        ]

    def get_plan(self, line: Line) -> Plan:
        return self.plans[line["plan_id"]]

    def get_device(self, line: Line) -> Device:
        return self.devices[str(line["device_id"])]

    def can_roam(self, line: Line) -> bool:
        return self.get_plan(line)["name"] not in self.domestic_plan_names

    def get_remaining_gb(self, line: Line) -> float:
        allowance = self.get_plan(line)["data_limit_gb"] + line["data_refueling_gb"]
        return round(allowance - line["data_used_gb"], 2)

    def _draw_date(self, min_offset_days: int, max_offset_days: int) -> str:
        return str(TODAY + timedelta(days=self._rng.randint(min_offset_days, max_offset_days)))

    def _add_plan(self, name: str, gigabytes: int, dollars: int) -> None:
        rng, plan_id = self._rng, f"P{self._generate_number(4)}"
        self.plans[plan_id] = Plan(
            plan_id=plan_id,
            name=name,
            data_limit_gb=float(gigabytes),
            price_per_month=(dollars * 100 + rng.randint(-200, 400)) / 100,
            data_refueling_price_per_gb=(rng.randint(21, 69) * 10 + rng.choice([1, 3, 7, 9])) / 100,
        )

    def _add_customer(self, first_name: str, last_name: str) -> None:
        rng, customer_id = self._rng, f"C{self._generate_number(5)}"
        overdue_count = rng.choice(_OVERDUE_BILL_COUNTS)
        line_count = rng.choice(_LINE_COUNTS)
        lines = [
            self._add_line(is_primary=not index, in_arrears=overdue_count > 0) for index in range(line_count)
        ]
        address = people.generate_address(rng)
        customer = self.customers[customer_id] = Customer(
            customer_id=customer_id,
            full_name=f"{first_name} {last_name}",
            date_of_birth=people.generate_birth_date(rng),
            email=people.generate_email(rng, first_name, last_name),
            phone_number=lines[0]["phone_number"],
            address=Address(
                street=address["address1"],
                city=address["city"],
                state=address["state"],
                zip_code=address["zip"],
            ),
            account_status="Active",
            payment_methods=[
                PaymentMethod(
                    method_type=rng.choice(["Credit Card", "Debit Card"]),
                    account_number_last_4=str(rng.randint(1000, 9999)),
                    expiration_date=f"{rng.randint(1, 12):02}/{rng.randint(2026, 2030)}",
                )
            ],
            line_ids=[line["line_id"] for line in rng.sample(lines, line_count)],
            bill_ids=[],
            created_at=f"{self._draw_date(-2400, -900)} 09:00:00",
            last_extension_date=None,
            goodwill_credit_used_this_year=0.0,
        )
        self._add_bills(customer, overdue_count)

    def _add_line(self, *, is_primary: bool, in_arrears: bool) -> Line:
        rng, line_id, digits = self._rng, f"L{self._generate_number(5)}", self._generate_number(7)
        plan = rng.choice(list(self.plans.values()))
        suspended = rng.random() < (0.7 if in_arrears else 0.1)
        extra_gb = rng.randint(1, self.top_up_limit_gb) if rng.random() < 0.3 else 0
        allowance_hundredths = int(plan["data_limit_gb"] + extra_gb) * 100
        # An exhausted line is less than 1 GB over its allowance, so any top-up restores its data.
        is_exhausted = rng.random() < 0.25
        used_hundredths = (
            allowance_hundredths + rng.randint(0, 40)
            if is_exhausted
            else rng.randint(20, allowance_hundredths - 30)
        )
        contract_expired = rng.random() < 0.2
        self.lines[line_id] = Line(
            line_id=line_id,
            phone_number=f"555-{digits[:3]}-{digits[3:]}",
            status="Suspended" if suspended else "Active",
            plan_id=plan["plan_id"],
            device_id=self._add_device(is_phone=is_primary or rng.random() < 0.55),
            data_used_gb=used_hundredths / 100,
            data_refueling_gb=float(extra_gb),
            roaming_enabled=plan["name"] not in self.domestic_plan_names and rng.random() < 0.35,
            contract_end_date=self._draw_date(-200, -3) if contract_expired else self._draw_date(3, 700),
            last_plan_change_date=None,
            last_sim_replacement_date=None,
            suspension_start_date=self._draw_date(-2, -1) if suspended else None,
        )
        return self.lines[line_id]

    def _add_device(self, *, is_phone: bool) -> str:
        rng, device_id = self._rng, f"D{self._generate_number(5)}"
        device = self.devices[device_id] = Device(
            device_id=device_id,
            device_type="phone" if is_phone else rng.choice(["tablet", "watch", "router"]),
            model="",
            imei=f"35{self._generate_number(13)}",
            is_esim_capable=rng.random() < 0.7,
            activated=True,
            activation_date=f"{self._draw_date(-900, -210)} 12:00:00",
            last_esim_transfer_date=None,
        )
        device["model"] = rng.choice(self._catalog["models"][device["device_type"]])
        return device_id

    def _add_bills(self, customer: Customer, overdue_count: int) -> None:
        rng = self._rng
        issue_day = rng.randint(1, _LAST_OVERDUE_ISSUE_DAY if overdue_count else TODAY.day - 1)
        statuses: list[BillStatus] = ["Disputed" if rng.random() < 0.15 else "Paid", "Paid", "Paid"]
        for index in range(overdue_count):
            statuses[2 - index] = "Overdue"
        rng.shuffle(statuses)  # Otherwise a bill's month would reveal whether the bill is payable.
        if issue_day > _LAST_OVERDUE_ISSUE_DAY + 1:
            statuses[2] = "Issued"
        for month, status in zip(_BILLED_MONTHS, [*statuses, "Draft"], strict=True):
            bill_id, issue_date = (
                f"B{self._generate_number(6)}",
                get_month_end(month) + timedelta(days=issue_day),
            )
            items = [
                item
                for line in self.list_lines(customer)
                for item in self._generate_charges(line, month, status)
            ]
            customer["bill_ids"].append(bill_id)
            self.bills[bill_id] = Bill(
                bill_id=bill_id,
                customer_id=customer["customer_id"],
                period_start=str(month),
                period_end=str(get_month_end(month)),
                issue_date=str(issue_date),
                total_due=sum(to_cents(item["amount"]) for item in items) / 100,
                due_date=str(issue_date + PAYMENT_PERIOD),
                line_items=items,
                status=status,
            )

    def _generate_charges(self, line: Line, month: date, status: BillStatus) -> list[BillItem]:
        plan = self.get_plan(line)
        extra_gb = int(line["data_refueling_gb"]) if status == "Draft" else self._rng.choice([0, 0, 0, 1, 2])
        amounts = {
            f"{plan['name']} plan": plan["price_per_month"],
            f"{extra_gb} GB of extra data": extra_gb * to_cents(plan["data_refueling_price_per_gb"]) / 100,
        }
        return [
            BillItem(
                description=f"{label}, {line['phone_number']}",
                amount=amount,
                date=str(month),
                item_type="Charge",
            )
            for label, amount in amounts.items()
            if amount
        ]
