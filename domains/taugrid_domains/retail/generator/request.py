"""The request builder of the retail domain."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from taugrid_domains.kit.synthesis.requests import RequestBuilder, check_precondition
from taugrid_domains.retail.generator.database import Shop
from taugrid_domains.retail.records import Item, Order, PaymentMethod, Status, User, Variant

KEEP_ORDER_TEXT = "If it is still refused, they leave that order as it is."


class Caller(NamedTuple):
    user: User
    knows_order_ids: bool


@dataclass
class RetailRequest(RequestBuilder):
    shop: Shop
    caller: Caller
    orders: list[Order] = field(init=False, default_factory=list)

    @property
    def user(self) -> User:
        return self.caller.user

    def ask_amount(self, question: str, amount_cents: int, *, checked: bool = True) -> None:
        """Ask for an amount. The precondition ignores `checked`, so the wording is outcome-neutral."""
        # Exclude amounts with a second format: 12.50 (12.5), 0.27 (27 cents), 1024.75 (1,024.75).
        check_precondition(amount_cents % 10 and 100 < abs(amount_cents) < 100_000)
        if checked:
            self.add_checked_question(question, f"{abs(amount_cents) / 100:.2f}")
        else:
            self.add_unchecked_question(question)

    def maybe_ask_tracking(self, order: Order) -> None:
        """Randomly ask for the tracking number, whether or not `order` has shipped."""
        question = "that order's tracking number, if it has one"
        if not self.draw_complication(0.4):
            return
        if order["fulfillments"]:
            self.add_checked_question(question, order["fulfillments"][0]["tracking_id"][0])
        else:
            self.add_unchecked_question(question)

    def list_user_orders(self, *statuses: Status) -> list[Order]:
        orders = [self.shop.orders[order_id] for order_id in self.user["orders"]]
        return [order for order in orders if not statuses or order["status"] in statuses]

    def read_all_orders(self) -> None:
        for order_id in self.user["orders"]:
            self.add_read("get_order_details", order_id=order_id)

    def claim_order(self, *statuses: Status) -> tuple[Order, str]:
        """Claim one of the customer's orders, and return it with a phrase that identifies it uniquely."""
        order = self.pick_one(
            candidate
            for candidate in self.list_user_orders(*statuses)
            if candidate["order_id"] not in self.claimed_keys
        )
        self.claim_key(order["order_id"])
        self.orders.append(order)
        if self.caller.knows_order_ids:
            self.add_read("get_order_details", order_id=order["order_id"])
            return order, f"order {order['order_id']}"
        names_in_other_orders = {
            item["name"]
            for other_order in self.list_user_orders()
            if other_order is not order
            for item in other_order["items"]
        }
        check_precondition(
            unique_names := [
                item["name"] for item in order["items"] if item["name"] not in names_in_other_orders
            ]
        )
        self.read_all_orders()
        self.categories.add("find-order")
        return order, f"their order [with|that includes|containing] the {unique_names[-1]}"

    def read_variants(self, product_id: str) -> list[Variant]:
        self.add_read("get_product_details", product_id=product_id)
        return list(self.shop.products[product_id]["variants"].values())

    def list_payment_methods(self) -> list[PaymentMethod]:
        return list(self.user["payment_methods"].values())

    def get_original_method(self, order: Order) -> PaymentMethod:
        return self.user["payment_methods"][order["payment_history"][0]["payment_method_id"]]

    def claim_payment_method(self, method: PaymentMethod) -> str:
        """Return the id of `method`. Claim a gift card, because the request may change its balance."""
        if method["source"] == "gift_card":
            self.claim_key(method["id"])
        return method["id"]

    def filter_returnable(self, items: list[Item]) -> list[Item]:
        return [item for item in items if item["name"] not in self.shop.final_sale_names]


Intent = Callable[[RetailRequest], None]
