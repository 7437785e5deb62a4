"""Retail: orders in an online shop."""

from taugrid_domains.kit import Domain
from taugrid_domains.retail.editions import WORDING
from taugrid_domains.retail.records import Retail
from taugrid_domains.retail.tools import tools

DOMAIN = Domain(
    name="retail",
    database=Retail,
    agent=tools,
    wording=WORDING,
    unordered=frozenset({"orders.items", "orders.payment_history"}),
    revision=1,
)
