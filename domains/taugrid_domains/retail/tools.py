"""Retail's tools. In the fresh edition, models read the docstrings and field descriptions."""

from typing import Annotated

from pydantic import Field

from taugrid_domains.kit import Refusal, Toolkit, common_tools
from taugrid_domains.kit.editions import OBJECTS_VALIDATED
from taugrid_domains.kit.synthesis.fake_data import Address
from taugrid_domains.kit.unchecked import define_model, validate_fields
from taugrid_domains.retail import editions, swaps
from taugrid_domains.retail.payments import (
    compute_net_payments,
    get_payment_method,
    record_transaction,
    require_funds,
)
from taugrid_domains.retail.records import Order, Product, Retail, User, Variant

CANCEL_REASONS = ("no longer needed", "ordered by mistake")
_ADDRESS_MODEL = define_model("UserAddress", Address.__annotations__)

OrderId = Annotated[str, Field(description="An order id with its leading '#', like '#W1234567'.")]
UserId = Annotated[str, Field(description="A user id, like 'ada_okoro_1234'.")]
MethodId = Annotated[
    str, Field(description="The id of one of the customer's payment methods, like 'gift_card_1234567'.")
]
ItemIds = Annotated[
    list[str], Field(description="Item ids from the order. List an id once for each unit concerned.")
]
NewItemIds = Annotated[
    list[str],
    Field(description="For each of item_ids, in the same order, the id of the variant that replaces it."),
]
Street = Annotated[str, Field(description="House number and street.")]
Unit = Annotated[str, Field(description="Apartment, suite or floor; empty if there is none.")]
State = Annotated[str, Field(description="The two-letter code, like 'OR'.")]
Country = Annotated[str, Field(description="Like 'USA'.")]
Zip = Annotated[str, Field(description="The five-digit zip code.")]

tools = Toolkit()
tools.add(common_tools.calculate, "generic")
tools.add(common_tools.think, "think")
tools.add(common_tools.transfer_to_human_agents, "generic")


def _get_email_keys(user: User) -> list[str]:
    return [user["email"].lower()]


def _get_name_zip_keys(user: User) -> list[tuple[str, str, str]]:
    return [(user["name"]["first_name"].lower(), user["name"]["last_name"].lower(), user["address"]["zip"])]


def _get_item_ids(product: Product) -> list[str]:
    return list(product["variants"])


def _require_first_user(matches: list[str]) -> str:
    if not matches:
        raise Refusal("User not found")
    return matches[0]


def _build_address(
    db: Retail, address1: str, address2: str, city: str, state: str, country: str, zip: str
) -> Address:
    address = Address(address1=address1, address2=address2, city=city, state=state, country=country, zip=zip)
    return validate_fields(_ADDRESS_MODEL, address) if db.has(OBJECTS_VALIDATED) else address


def _get_modifiable_order(db: Retail, order_id: str, *, allow_item_modified: bool) -> Order:
    order = get_order_details(db, order_id)
    accepts_item_modified = allow_item_modified and not db.has(editions.ITEM_CHANGE_LOCKS_ORDER)
    if order["status"] != "pending" and not (
        accepts_item_modified and order["status"] == "pending (item modified)"
    ):
        raise Refusal("Non-pending order cannot be modified")
    return order


@tools.read
def find_user_id_by_email(db: Retail, email: str) -> str:
    """Give the user id of the account with this email address."""
    return _require_first_user(db.users.find(_get_email_keys, email.lower()))


@tools.read
def find_user_id_by_name_zip(db: Retail, first_name: str, last_name: str, zip: Zip) -> str:
    """Give the user id of the account with this name and the zip code of its default address."""
    return _require_first_user(
        db.users.find(_get_name_zip_keys, (first_name.lower(), last_name.lower(), zip))
    )


@tools.read
def get_user_details(db: Retail, user_id: UserId) -> User:
    """Show an account: name, email, default address, payment methods and order ids."""
    return db.users.require(user_id, "User not found")


@tools.read
def get_order_details(db: Retail, order_id: OrderId) -> Order:
    """Show an order: status, items, shipping address, tracking and payments."""
    return db.orders.require(order_id, "Order not found")


@tools.read
def get_product_details(
    db: Retail, product_id: Annotated[str, Field(description="A product id, which is not an item id.")]
) -> Product:
    """Show all variants of a product, each with its item id, options, price and whether it is in stock."""
    return db.products.require(product_id, "Product not found")


@tools.read
def get_item_details(
    db: Retail, item_id: Annotated[str, Field(description="An item id, which is not a product id.")]
) -> Variant:
    """Show one variant: its options, price and whether it is in stock."""
    hash(item_id)  # An unchecked list or object is a TypeError here, as in τ².
    for product_id in db.products.find(_get_item_ids, item_id):
        return db.products[product_id]["variants"][item_id]
    raise Refusal("Item not found")


@tools.read
def list_all_product_types(db: Retail) -> dict[str, str]:
    """List the name and product id of everything that the shop sells."""
    return dict(sorted({product["name"]: product["product_id"] for product in db.products.values()}.items()))


@tools.write
def cancel_pending_order(
    db: Retail,
    order_id: OrderId,
    reason: Annotated[str, Field(json_schema_extra={"enum": [*CANCEL_REASONS]})],
) -> Order:
    """Cancel a whole order whose status is 'pending', and refund what was paid for it."""
    order = get_order_details(db, order_id)
    if order["status"] != "pending":
        raise Refusal("Non-pending order cannot be cancelled")
    # τ² looks the reason up in a set, so there an unchecked list or object is a TypeError.
    if reason not in (set(CANCEL_REASONS) if db.has(OBJECTS_VALIDATED) else CANCEL_REASONS):
        raise Refusal("Invalid reason")
    all_entries = [(entry["payment_method_id"], entry["amount"]) for entry in order["payment_history"]]
    for method_id, amount in (
        all_entries if db.has(editions.REFUNDS_EVERY_ENTRY) else compute_net_payments(order)
    ):
        record_transaction(order, "refund", amount, get_payment_method(db, order, method_id))
    order["status"] = "cancelled"
    order["cancel_reason"] = reason
    return order


@tools.write
def modify_pending_order_address(
    db: Retail,
    order_id: OrderId,
    address1: Street,
    address2: Unit,
    city: str,
    state: State,
    country: Country,
    zip: Zip,
) -> Order:
    """Change where a pending order is shipped. The account's default address stays as it is."""
    order = _get_modifiable_order(db, order_id, allow_item_modified=True)
    order["address"] = _build_address(db, address1, address2, city, state, country, zip)
    return order


@tools.write
def modify_pending_order_items(
    db: Retail, order_id: OrderId, item_ids: ItemIds, new_item_ids: NewItemIds, payment_method_id: MethodId
) -> Order:
    """Replace items of a pending order with other variants of the same products, and charge or refund
    the price difference. This works once for each order, so include every change."""
    order = _get_modifiable_order(db, order_id, allow_item_modified=False)
    swaps.require_in_order(db, order, item_ids, "{item_id} not found")
    if len(item_ids) != len(new_item_ids):
        raise Refusal("The number of items to be exchanged should match")
    planned_swaps = swaps.plan_swaps(
        db, order, item_ids, new_item_ids, allow_same=db.has(editions.SAME_ITEM_ACCEPTED)
    )
    difference = swaps.compute_price_difference(planned_swaps)
    if not db.has(editions.UNROUNDED):
        difference = round(difference, 2)
    method = get_payment_method(db, order, payment_method_id)
    require_funds(method, difference, "the new item")
    record_transaction(order, "payment" if difference > 0 else "refund", abs(difference), method)
    swaps.apply_swaps(db, order, planned_swaps)
    order["status"] = "pending (item modified)"
    return order


@tools.write
def modify_pending_order_payment(db: Retail, order_id: OrderId, payment_method_id: MethodId) -> Order:
    """Move the whole cost of a pending order to another payment method, and refund the first one.
    This works only while the order's history holds a single payment."""
    order = _get_modifiable_order(db, order_id, allow_item_modified=True)
    method = get_payment_method(db, order, payment_method_id)
    if [entry["transaction_type"] for entry in order["payment_history"]] != ["payment"]:
        raise Refusal("There should be exactly one payment for a pending order")
    payment = order["payment_history"][0]
    if payment["payment_method_id"] == payment_method_id:
        raise Refusal("The new payment method should be different from the current one")
    require_funds(method, payment["amount"], "the order")
    record_transaction(order, "payment", payment["amount"], method)
    record_transaction(
        order, "refund", payment["amount"], get_payment_method(db, order, payment["payment_method_id"])
    )
    return order


@tools.write
def modify_user_address(
    db: Retail,
    user_id: UserId,
    address1: Street,
    address2: Unit,
    city: str,
    state: State,
    country: Country,
    zip: Zip,
) -> User:
    """Change an account's default address. Existing orders keep theirs."""
    user = get_user_details(db, user_id)
    user["address"] = _build_address(db, address1, address2, city, state, country, zip)
    return user


@tools.write
def exchange_delivered_order_items(
    db: Retail, order_id: OrderId, item_ids: ItemIds, new_item_ids: NewItemIds, payment_method_id: MethodId
) -> Order:
    """Request an exchange of delivered items for other variants of the same products. The payment method
    settles the price difference. An order allows one exchange or one return, so include every item."""
    order = get_order_details(db, order_id)
    if order["status"] != "delivered":
        raise Refusal("Non-delivered order cannot be exchanged")
    swaps.require_in_order(db, order, item_ids, "Number of {item_id} not found.")
    if len(item_ids) != len(new_item_ids):
        raise Refusal("The number of items to be exchanged should match.")
    difference = round(
        swaps.compute_price_difference(swaps.plan_swaps(db, order, item_ids, new_item_ids, allow_same=True)),
        2,
    )
    require_funds(get_payment_method(db, order, payment_method_id), difference, "the price difference")
    order["status"] = "exchange requested"
    order["exchange_items"] = sorted(item_ids)
    order["exchange_new_items"] = sorted(new_item_ids)
    order["exchange_payment_method_id"] = payment_method_id
    order["exchange_price_difference"] = difference
    return order


@tools.write
def return_delivered_order_items(
    db: Retail, order_id: OrderId, item_ids: ItemIds, payment_method_id: MethodId
) -> Order:
    """Request a return of delivered items, refunded to the method that paid or to a gift card.
    An order allows one return or one exchange, so include every item."""
    order = get_order_details(db, order_id)
    if order["status"] != "delivered":
        raise Refusal("Non-delivered order cannot be returned")
    is_gift_card = get_payment_method(db, order, payment_method_id)["source"] == "gift_card"
    if not is_gift_card and payment_method_id != order["payment_history"][0]["payment_method_id"]:
        raise Refusal("Payment method should be the original payment method")
    swaps.require_in_order(db, order, item_ids, "Some item not found")
    order["status"] = "return requested"
    order["return_items"] = sorted(item_ids)
    order["return_payment_method_id"] = payment_method_id
    return order
