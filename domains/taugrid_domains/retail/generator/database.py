"""Generate a shop's database: products, customers and orders."""

import itertools
import tomllib
from collections.abc import Iterable
from random import Random

from taugrid_domains.kit.generation import resource
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.synthesis import fake_data as people
from taugrid_domains.retail.records import (
    Item,
    Order,
    PaymentMethod,
    Product,
    Status,
    User,
    Variant,
)
from taugrid_domains.retail.tools import CANCEL_REASONS

NUM_USERS = 500
NUM_ORDERS = 1000

_STATUS_WEIGHTS: dict[Status, int] = {"pending": 40, "delivered": 38, "processed": 14, "cancelled": 8}


def to_cents(dollars: float) -> int:
    """Convert to integer cents for summing, because sum() of floats differs between Python versions."""
    return round(dollars * 100)


def sum_price_cents(items: Iterable[Item]) -> int:
    return sum(to_cents(item["price"]) for item in items)


class Shop:
    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._generate_number = people.UniqueNumberGenerator(rng)
        catalog = tomllib.loads(resource(__package__, "catalogue.toml"))
        self.final_sale_names = sorted(name for name, entry in catalog.items() if entry.get("final_sale"))
        products = [self._generate_product(name, entry) for name, entry in catalog.items()]
        self.products = {product["product_id"]: product for product in products}

        # Customer names are unique, so a wrong zip code never matches another account.
        users = [self._generate_user(*name) for name in people.sample_distinct_names(rng, NUM_USERS)]
        self.users = {user["user_id"]: user for user in users}

        repeat_buyers = users[: NUM_USERS // 2]
        buyers = users + rng.choices(repeat_buyers, k=NUM_ORDERS - NUM_USERS)
        rng.shuffle(buyers)
        orders = [self._generate_order(buyer, products) for buyer in buyers]
        self.orders = {order["order_id"]: order for order in orders}

    def _generate_product(self, name: str, entry: Json) -> Product:
        options: dict[str, list[str]] = entry["options"]
        grades = next(iter(options.values()))
        combinations = list(itertools.product(*options.values()))
        # The first option selects a price band. Markups are distinct, so no two variants share a price.
        band_width_cents = entry["price"] * 20
        markups = self._rng.sample(range(band_width_cents), len(combinations))
        variants = [
            Variant(
                item_id=self._generate_number(10),
                options=dict(zip(options, values, strict=True)),
                available=self._rng.random() < 0.7,
                price=(to_cents(entry["price"]) + grades.index(values[0]) * band_width_cents + markup) / 100,
            )
            for values, markup in zip(combinations, markups, strict=True)
        ]
        self._rng.shuffle(variants)
        return Product(
            name=name,
            product_id=self._generate_number(10),
            variants={variant["item_id"]: variant for variant in variants},
        )

    def _generate_user(self, first_name: str, last_name: str) -> User:
        rng = self._rng
        first, last = first_name.lower(), last_name.lower()
        sources = rng.sample(["credit_card", "credit_card", "paypal", "gift_card"], rng.choice([1, 2, 3, 3]))
        brands = rng.sample(people.CARD_BRANDS, len(sources))
        methods = [
            self._generate_payment_method(*source_and_brand)
            for source_and_brand in zip(sources, brands, strict=True)
        ]
        return User(
            user_id=f"{first}_{last}_{self._generate_number(4)}",
            name={"first_name": first_name, "last_name": last_name},
            address=people.generate_address(rng),
            email=people.generate_email(rng, first_name, last_name),
            payment_methods={method["id"]: method for method in methods},
            orders=[],
        )

    def _generate_payment_method(self, source: str, brand: str) -> PaymentMethod:
        method_id = f"{source}_{self._generate_number(7)}"
        if source == "credit_card":
            return {
                "source": "credit_card",
                "id": method_id,
                "brand": brand,
                "last_four": self._generate_number(4),
            }
        if source == "gift_card":
            max_dollars = self._rng.choice([30, 150, 600])
            return {
                "source": "gift_card",
                "id": method_id,
                "balance": self._rng.randint(1, max_dollars * 100) / 100,
            }
        return {"source": "paypal", "id": method_id}

    def _generate_item(self, product: Product) -> Item:
        variant = self._rng.choice(list(product["variants"].values()))
        return Item(
            name=product["name"],
            product_id=product["product_id"],
            item_id=variant["item_id"],
            price=variant["price"],
            options=variant["options"],
        )

    def _generate_order(self, user: User, products: list[Product]) -> Order:
        rng = self._rng
        items = [
            self._generate_item(product) for product in rng.sample(products, rng.choice([1, 2, 2, 3, 3, 4]))
        ]
        if rng.random() < 0.12:
            items.append(items[-1])
        amount, method_id = sum_price_cents(items) / 100, rng.choice(list(user["payment_methods"]))
        order = Order(
            order_id=f"#W{self._generate_number(7)}",
            user_id=user["user_id"],
            address=user["address"] if rng.random() < 0.75 else people.generate_address(rng),
            items=items,
            status=rng.choices(list(_STATUS_WEIGHTS), list(_STATUS_WEIGHTS.values()))[0],
            fulfillments=[],
            payment_history=[
                {"transaction_type": "payment", "amount": amount, "payment_method_id": method_id}
            ],
        )
        if order["status"] == "cancelled":
            order["cancel_reason"] = rng.choice(CANCEL_REASONS)
            order["payment_history"].append(
                {"transaction_type": "refund", "amount": amount, "payment_method_id": method_id}
            )
        elif order["status"] != "pending":
            item_ids = [item["item_id"] for item in items]
            order["fulfillments"].append({"tracking_id": [self._generate_number(12)], "item_ids": item_ids})
        user["orders"].append(order["order_id"])
        return order
