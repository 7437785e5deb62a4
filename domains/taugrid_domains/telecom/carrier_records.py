"""The carrier's records. Fields are in the order in which τ² prints them."""

import datetime
from typing import Annotated, Literal, NotRequired

from pydantic import BeforeValidator, Field
from typing_extensions import TypedDict

# Stored as strings. A database file may contain ISO strings or native TOML dates.
Date = Annotated[str, BeforeValidator(lambda value: str(datetime.date.fromisoformat(str(value))))]
Timestamp = Annotated[str, BeforeValidator(lambda value: str(datetime.datetime.fromisoformat(str(value))))]

OptionalText = Annotated[str | None, Field(default=None)]
OptionalDate = Annotated[Date | None, Field(default=None)]
OptionalTimestamp = Annotated[Timestamp | None, Field(default=None)]
DefaultFalse = Annotated[bool, Field(default=False)]
DefaultZero = Annotated[float, Field(default=0.0)]

LineStatus = Literal["Active", "Suspended", "Pending Activation", "Closed"]
BillStatus = Literal["Draft", "Issued", "Awaiting Payment", "Paid", "Overdue", "Disputed"]
AccountStatus = Literal["Active", "Suspended", "Pending Verification", "Closed"]


class Plan(TypedDict):
    plan_id: str
    name: str
    data_limit_gb: float
    price_per_month: float
    data_refueling_price_per_gb: float


class Device(TypedDict):
    device_id: str
    device_type: Literal["phone", "router", "tablet", "watch", "other"]
    model: str
    imei: OptionalText
    is_esim_capable: bool
    activated: DefaultFalse
    activation_date: OptionalTimestamp
    last_esim_transfer_date: OptionalTimestamp


class Line(TypedDict):
    line_id: str
    phone_number: str
    status: Annotated[LineStatus, Field(default="Pending Activation")]
    plan_id: str
    device_id: OptionalText
    data_used_gb: DefaultZero
    data_refueling_gb: DefaultZero
    roaming_enabled: DefaultFalse
    contract_end_date: OptionalDate
    last_plan_change_date: OptionalDate
    last_sim_replacement_date: OptionalDate
    suspension_start_date: OptionalDate
    suspension_reason: NotRequired[str]


class BillItem(TypedDict):
    description: str
    amount: float
    date: Date
    item_type: str


class Bill(TypedDict):
    bill_id: str
    customer_id: str
    period_start: Date
    period_end: Date
    issue_date: Date
    total_due: float
    due_date: Date
    line_items: Annotated[list[BillItem], Field(default_factory=list)]
    status: Annotated[BillStatus, Field(default="Draft")]


class Address(TypedDict):
    street: str
    city: str
    state: str
    zip_code: str


class PaymentMethod(TypedDict):
    method_type: Literal["Credit Card", "Debit Card", "PayPal"]
    account_number_last_4: str
    expiration_date: str


class Customer(TypedDict):
    customer_id: str
    full_name: str
    date_of_birth: str
    email: str
    phone_number: str
    address: Address
    account_status: Annotated[AccountStatus, Field(default="Pending Verification")]
    payment_methods: Annotated[list[PaymentMethod], Field(default_factory=list)]
    line_ids: Annotated[list[str], Field(default_factory=list)]
    bill_ids: Annotated[list[str], Field(default_factory=list)]
    created_at: Annotated[Timestamp, Field(default="2025-01-01 00:00:00")]
    last_extension_date: OptionalDate
    goodwill_credit_used_this_year: DefaultZero
