"""Retail's records. Fields are in the order in which τ² prints them."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from taugrid_domains.kit import Database, Table
from taugrid_domains.kit.synthesis.fake_data import Address

_UNSET = Field(default=None)


class Variant(TypedDict):
    item_id: str
    options: dict[str, str]
    available: bool
    price: float


class Product(TypedDict):
    name: str
    product_id: str
    variants: dict[str, Variant]


class Name(TypedDict):
    first_name: str
    last_name: str


class CreditCard(TypedDict):
    source: Literal["credit_card"]
    id: str
    brand: str
    last_four: str


class GiftCard(TypedDict):
    source: Literal["gift_card"]
    id: str
    balance: float


class Paypal(TypedDict):
    source: Literal["paypal"]
    id: str


PaymentMethod = Annotated[CreditCard | GiftCard | Paypal, Field(discriminator="source")]


class User(TypedDict):
    user_id: NotRequired[str]
    name: Name
    address: Address
    email: str
    payment_methods: dict[str, PaymentMethod]
    orders: list[str]


class Item(TypedDict):
    name: str
    product_id: str
    item_id: str
    price: float
    options: dict[str, str]


class Fulfillment(TypedDict):
    tracking_id: list[str]
    item_ids: list[str]


class Payment(TypedDict):
    transaction_type: Literal["payment", "refund"]
    amount: float
    payment_method_id: str


Status = Literal[
    "pending",
    "pending (item modified)",
    "processed",
    "delivered",
    "cancelled",
    "exchange requested",
    "return requested",
]


class Order(TypedDict):
    order_id: str
    user_id: str
    address: Address
    items: list[Item]
    status: Status
    fulfillments: list[Fulfillment]
    payment_history: list[Payment]
    cancel_reason: NotRequired[Annotated[str | None, _UNSET]]
    exchange_items: NotRequired[Annotated[list[str] | None, _UNSET]]
    exchange_new_items: NotRequired[Annotated[list[str] | None, _UNSET]]
    exchange_payment_method_id: NotRequired[Annotated[str | None, _UNSET]]
    exchange_price_difference: NotRequired[Annotated[int | float | None, _UNSET]]  # τ² keeps a 0 as 0.
    return_items: NotRequired[Annotated[list[str] | None, _UNSET]]
    return_payment_method_id: NotRequired[Annotated[str | None, _UNSET]]


class Retail(Database):
    products: Table[Product]
    users: Table[User]
    orders: Table[Order]
