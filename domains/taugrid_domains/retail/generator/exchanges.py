"""Intents that replace ordered items with other variants, before or after delivery."""

from taugrid_domains.kit.synthesis.requests import check_precondition
from taugrid_domains.kit.synthesis.templates import WANT_CHOICES, join_phrases
from taugrid_domains.retail.generator.addresses import request_address_change_for
from taugrid_domains.retail.generator.database import to_cents
from taugrid_domains.retail.generator.payments import (
    ORIGINAL_METHOD_PHRASE,
    can_cover_amount,
    choose_difference_payment,
)
from taugrid_domains.retail.generator.request import RetailRequest
from taugrid_domains.retail.records import Item, Order, Variant


def _list_changed_options(item: Item, variant: Variant) -> list[str]:
    return [
        f'{name} "{value}"' for name, value in variant["options"].items() if value != item["options"][name]
    ]


def _list_similar_variants(request: RetailRequest, item: Item, *, in_stock: bool) -> list[Variant]:
    return [
        variant
        for variant in request.read_variants(item["product_id"])
        if variant["available"] == in_stock and len(_list_changed_options(item, variant)) in (1, 2)
    ]


def _describe_variant(item: Item, variant: Variant) -> str:
    return (
        f"[the one|the version] with {join_phrases(_list_changed_options(item, variant))} "
        "([otherwise the same as they ordered|other options as originally ordered])"
    )


def pick_variant_by_price(request: RetailRequest, product_id: str, noun: str) -> tuple[Variant, str]:
    """Return the cheapest or most expensive available variant with a random option, and its phrase."""
    available_variants = [variant for variant in request.read_variants(product_id) if variant["available"]]
    name, value = request.pick_one(request.pick_one(available_variants)["options"].items())
    matching = [variant for variant in available_variants if variant["options"][name] == value]
    check_precondition(len(matching) > 1)
    select, superlative = request.pick_one(
        [(min, "[cheapest|lowest-priced]"), (max, "[most expensive|highest-priced]")]
    )
    request.categories.add("compare-variants")
    return (
        select(matching, key=lambda variant: variant["price"]),
        f'the {superlative} {noun} in stock with {name} "{value}", whatever its other options',
    )


def _pick_replacement(request: RetailRequest, item: Item) -> tuple[Variant, str]:
    if request.draw_complication(0.3):
        variant, phrase = pick_variant_by_price(request, item["product_id"], "version")
        check_precondition(variant["item_id"] != item["item_id"])
        return variant, phrase
    variant = request.pick_one(_list_similar_variants(request, item, in_stock=True))
    if not request.draw_complication(0.5):
        return variant, _describe_variant(item, variant)
    # Either choice may be the correct one, so the wording does not reveal the outcome.
    first_in_stock = request.draw_bool(0.4)
    other = request.pick_one(
        candidate
        for candidate in _list_similar_variants(request, item, in_stock=first_in_stock)
        if candidate is not variant
    )
    first, second = (variant, other) if first_in_stock else (other, variant)
    request.categories.add("fallback")
    return variant, (
        f"{_describe_variant(item, first)} or, only if that is [out of stock|unavailable], "
        f"{_describe_variant(item, second)}"
    )


def _filter_single_units(items: list[Item]) -> list[Item]:
    return [item for item in items if items.count(item) == 1]


def _add_item_replacement(request: RetailRequest, tool: str, order: Order, candidates: list[Item]) -> None:
    check_precondition(candidates := _filter_single_units(candidates))
    items = request.rng.sample(candidates, min(len(candidates), 2 if request.draw_complication(0.33) else 1))
    new_item_ids, difference_cents = [], 0
    for item in items:
        variant, phrase = _pick_replacement(request, item)
        request.add_sentence(
            f"[In place of|Instead of] the {item['name']} they ordered, they [want|would like] {phrase}."
        )
        new_item_ids.append(variant["item_id"])
        difference_cents += to_cents(variant["price"]) - to_cents(item["price"])
    if len(items) > 1:
        request.add_sentence("They mention both [changes|items] before they confirm anything.")
    request.add_write(
        tool,
        order_id=order["order_id"],
        item_ids=[item["item_id"] for item in items],
        new_item_ids=new_item_ids,
        payment_method_id=choose_difference_payment(request, order, difference_cents),
    )


def request_item_change(request: RetailRequest) -> None:
    order, order_phrase = request.claim_order("pending")
    request.add_sentence(
        f"They {WANT_CHOICES} to [make a change to|alter|revise] {order_phrase}.", "change-items"
    )
    _add_item_replacement(request, "modify_pending_order_items", order, order["items"])
    if request.draw_complication(0.2):
        request_address_change_for(request, order, "the same order")


def request_exchange(request: RetailRequest) -> None:
    order, order_phrase = request.claim_order("delivered")
    request.add_sentence(
        f"They {WANT_CHOICES} to [make|arrange|set up] an exchange [from|on] {order_phrase}.", "exchange"
    )
    _add_item_replacement(
        request, "exchange_delivered_order_items", order, request.filter_returnable(order["items"])
    )


def request_exchange_or_return(request: RetailRequest) -> None:
    order, order_phrase = request.claim_order("delivered")
    item = request.pick_one(_filter_single_units(request.filter_returnable(order["items"])))
    variant = request.pick_one(_list_similar_variants(request, item, in_stock=request.draw_bool(0.5)))
    method = request.get_original_method(order)
    check_precondition(can_cover_amount(method, to_cents(variant["price"]) - to_cents(item["price"])))
    request.add_sentence(
        f"From {order_phrase}, they {WANT_CHOICES} to [exchange|swap] the {item['name']} for "
        f"{_describe_variant(item, variant)}. If that one is [out of stock|unavailable], no other will do, "
        "and they return the item instead. Either way, any charge or refund goes to "
        f"{ORIGINAL_METHOD_PHRASE}.",
        "fallback",
        "exchange" if variant["available"] else "return",
    )
    common_arguments = {
        "order_id": order["order_id"],
        "item_ids": [item["item_id"]],
        "payment_method_id": request.claim_payment_method(method),
    }
    if variant["available"]:
        request.add_write(
            "exchange_delivered_order_items", **common_arguments, new_item_ids=[variant["item_id"]]
        )
    else:
        request.add_write("return_delivered_order_items", **common_arguments)
