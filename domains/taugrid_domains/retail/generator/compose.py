"""The retail intent catalog, and the composition of its intents into tasks."""

from collections.abc import Iterator
from random import Random

from taugrid_domains.kit.generation import Difficulty
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.synthesis.requests import IntentCatalog, draw_complication, generate_calls
from taugrid_domains.kit.task_format import build_task_from_call, split_tasks
from taugrid_domains.retail.generator import addresses, exchanges, identity, payments, read_only, refunds
from taugrid_domains.retail.generator.change_of_mind import withdraw_and_replace_request
from taugrid_domains.retail.generator.database import Shop
from taugrid_domains.retail.generator.request import Caller, RetailRequest
from taugrid_domains.retail.records import User

_INTENT_CATALOG = IntentCatalog(
    pass_identification=identity.pass_identification,
    basic_intents=(
        exchanges.request_exchange,
        refunds.request_cancellation,
        refunds.request_return,
        exchanges.request_item_change,
        addresses.request_account_address_change,
        payments.request_payment_change,
        addresses.request_order_address_change,
    ),
    advanced_intents=(
        withdraw_and_replace_request,
        refunds.request_final_sale_return,
        read_only.request_shipped_order_change,
        refunds.request_cancellation_or_return,
        read_only.request_other_account_cancellation,
        exchanges.request_exchange_or_return,
        refunds.request_item_removal,
        payments.request_split_payment,
        read_only.ask_price,
    ),
    fail_identification=identity.fail_identification,
    ask_public_question=read_only.ask_price,
)


def compose_tasks(
    rng: Random, shop: Shop, num_tasks: int, difficulty: Difficulty
) -> tuple[list[Json], dict[str, list[str]]]:
    """Return the tasks, and the task ids of each split."""
    seen_outcomes: set[str] = set()

    def generate_tasks(users: list[User]) -> Iterator[Json]:
        def create_request() -> RetailRequest:
            caller = Caller(rng.choice(users), knows_order_ids=not draw_complication(rng, difficulty, 0.45))
            return RetailRequest(shop, caller, rng=rng, difficulty=difficulty)

        for call in generate_calls(rng, difficulty, _INTENT_CATALOG, create_request, seen_outcomes):
            unknown_info = "They do not know their user id or any item id."
            if not call[0].caller.knows_order_ids:
                unknown_info += " They do not have the ids of their own orders."
            yield build_task_from_call("retail", call, unknown_info)

    return split_tasks(shop.users.values(), num_tasks, generate_tasks)
