"""Retail's quirks and refusal wording, by edition."""

from taugrid_domains.kit import Quirk
from taugrid_domains.kit.editions import Edition

LAST_VARIANT = Quirk("modify-items-last-variant", ("tau2",), scoring_bug=True)
UNROUNDED = Quirk("modify-items-unrounded", ("tau1", "tau2"), scoring_bug=True)
FIRST_MATCH = Quirk("modify-items-first-match", ("tau1", "tau2"), scoring_bug=True)
SAME_ITEM_ACCEPTED = Quirk("modify-items-same-item", ("tau1",))
REFUNDS_EVERY_ENTRY = Quirk("cancel-refunds-every-entry", ("tau1", "tau2"))
ITEM_CHANGE_LOCKS_ORDER = Quirk("address-after-item-change", ("tau1",))
EMPTY_LIST_ACCEPTED = Quirk("empty-list-accepted", ("tau1", "tau2"))

WORDING: dict[Edition, dict[str, str]] = {
    "tau1": {
        "Number of {item_id} not found.": "{item_id} not found",
        "Variant not found": "new item {item_id} not found or available",
        "The number of items to be exchanged should match.": (
            "the number of items to be exchanged should match"
        ),
        "Payment method should be the original payment method": (
            "payment method should be either the original payment method or a gift card"
        ),
    }
}
