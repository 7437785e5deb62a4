"""Replace an order's items with other variants of the same products."""

from taugrid_domains.kit import Refusal
from taugrid_domains.retail import editions
from taugrid_domains.retail.records import Item, Order, Retail, Variant


def require_in_order(db: Retail, order: Order, item_ids: list[str], refusal: str) -> None:
    """Raise `Refusal` with the template `refusal` unless `order` has each item as often as it is listed."""
    if not item_ids and not db.has(editions.EMPTY_LIST_ACCEPTED):
        raise Refusal("At least one item is required")
    ordered_ids = [item["item_id"] for item in order["items"]]
    # A Counter would fail on an unhashable, unchecked element. At most len(ordered_ids) iterations succeed.
    for item_id in item_ids:
        if item_ids.count(item_id) > ordered_ids.count(item_id):
            raise Refusal(refusal, item_id=item_id)


def _find_first_item(items: list[Item], item_id: str) -> Item:
    return next(item for item in items if item["item_id"] == item_id)


def plan_swaps(
    db: Retail, order: Order, item_ids: list[str], new_item_ids: list[str], *, allow_same: bool
) -> list[tuple[Item, Variant]]:
    """Pair each of `item_ids` with its replacement variant from `new_item_ids`.

    Raises:
        Refusal: A variant is unknown or out of stock, or equals the old item while `allow_same` is false.
    """
    remaining_items = list(order["items"])
    swaps = []
    for item_id, new_item_id in zip(item_ids, new_item_ids, strict=True):
        if item_id == new_item_id and not allow_same:
            raise Refusal("The new item id should be different from the old item id")
        item = _find_first_item(remaining_items, item_id)
        remaining_items.remove(item)
        variant = db.products[item["product_id"]]["variants"].get(new_item_id)
        if variant is None:
            raise Refusal("Variant not found", item_id=new_item_id)
        if not variant["available"]:
            raise Refusal("New item {item_id} not found or available", item_id=new_item_id)
        swaps.append((item, variant))
    return swaps


def compute_price_difference(swaps: list[tuple[Item, Variant]]) -> float:
    # Avoid sum(): it compensates for rounding since Python 3.12, and the last digits affect the score.
    total: float = 0
    for item, variant in swaps:
        total += variant["price"] - item["price"]
    return total


def apply_swaps(db: Retail, order: Order, swaps: list[tuple[Item, Variant]]) -> None:
    old_ids = [item["item_id"] for item, _ in swaps]
    for old_id, (planned_item, variant) in zip(old_ids, swaps, strict=True):
        item = _find_first_item(order["items"], old_id) if db.has(editions.FIRST_MATCH) else planned_item
        details_variant = swaps[-1][1] if db.has(editions.LAST_VARIANT) else variant
        item["item_id"], item["price"], item["options"] = (
            variant["item_id"],
            details_variant["price"],
            details_variant["options"],
        )
