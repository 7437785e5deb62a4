"""Intents that buy extra data.

A `prefix` parameter is the start of a sentence, which the function completes with the requested amount.
"""

from taugrid_domains.kit.synthesis.requests import check_precondition
from taugrid_domains.telecom.carrier_records import Line
from taugrid_domains.telecom.generator.database import to_cents
from taugrid_domains.telecom.generator.request import TelecomRequest

_TAKE_MAXIMUM_TEXT = "they take [the most that is allowed|as much as the rules allow], if any"
_TAKE_NOTHING_TEXT = "they [buy no data at all|do without, and accept no smaller amount]"


def _format_extra_data(gigabytes: int) -> str:
    return f"{gigabytes} GB of [extra|additional|top-up] data"


def _add_budget_amount(request: TelecomRequest, prefix: str, gigabytes: int, cents_per_gb: int) -> int:
    # Round up to whole dollars: the surplus is under $1, which is less than the price of 1 GB.
    budget = -(-gigabytes * cents_per_gb // 100)
    request.add_sentence(
        f"{prefix} as many whole gigabytes of extra data as [they can get for|can be had for] ${budget}.",
        "condition",
    )
    return gigabytes


def _add_price_limited_amount(
    request: TelecomRequest, prefix: str, gigabytes: int, cents_per_gb: int, remaining_gb: int
) -> int:
    max_dollars = gigabytes * cents_per_gb // 100 + request.rng.choice([-1, 0, 1, 2])
    fallback_gb = request.rng.randrange(gigabytes)
    request.add_sentence(
        f"{prefix} {_format_extra_data(gigabytes)}, [provided that|as long as] it costs no more than "
        f"${max_dollars} in all. If it costs more, they "
        f"{f'make it {fallback_gb} GB instead' if fallback_gb else 'do without'}.",
        "condition",
    )
    if gigabytes * cents_per_gb <= max_dollars * 100:
        return gigabytes
    check_precondition(gigabytes <= remaining_gb)  # Otherwise the two limits would imply different amounts.
    request.categories.add("fallback")
    return fallback_gb


def _add_revised_amount(request: TelecomRequest, prefix: str, gigabytes: int, remaining_gb: int) -> int:
    initial_gb = request.pick_one(amount for amount in range(1, remaining_gb + 1) if amount != gigabytes)
    request.add_sentence(
        f"{prefix} {_format_extra_data(initial_gb)}. But when asked to confirm that, they "
        f"[change their mind|think again] and [settle on|go for] {gigabytes} GB instead.",
        "change-of-mind",
    )
    return gigabytes


def _choose_amount(request: TelecomRequest, prefix: str, line: Line, cents_per_gb: int) -> int:
    """Complete the sentence that `prefix` starts, and return the gigabytes that a correct agent adds."""
    remaining_gb = request.carrier.top_up_limit_gb - int(line["data_refueling_gb"])
    exceeds_limit = not remaining_gb or request.draw_complication(0.2)
    requested_gb = (
        remaining_gb + request.rng.randint(1, 3) if exceeds_limit else request.rng.randint(1, remaining_gb)
    )
    if has_budget := request.draw_complication(0.2):
        requested_gb = _add_budget_amount(request, prefix, requested_gb, cents_per_gb)
    elif request.draw_complication(0.25):
        requested_gb = _add_price_limited_amount(request, prefix, requested_gb, cents_per_gb, remaining_gb)
    elif request.draw_complication(0.3):
        requested_gb = _add_revised_amount(request, prefix, requested_gb, remaining_gb)
    else:
        request.add_sentence(f"{prefix} {_format_extra_data(requested_gb)}.")
    request.add_refusal_response(refused=exceeds_limit, subject="the top-up", fallback_text="")
    # The allowed maximum satisfies "as many as can be had", so a caller with a budget must accept it.
    accepts_maximum = request.draw_bool(0.7) or has_budget
    if exceeds_limit or request.difficulty != "easy":
        fallback_text = _TAKE_MAXIMUM_TEXT if accepts_maximum else _TAKE_NOTHING_TEXT
        request.add_sentence(f"If the amount that they settle on is not allowed, {fallback_text}.")
    if exceeds_limit and accepts_maximum:
        request.categories.add("fallback")
        return remaining_gb
    return 0 if exceeds_limit else requested_gb


def add_top_up(request: TelecomRequest, prefix: str, line: Line) -> bool:
    """Add a top-up request for `line`, and return whether any data is bought."""
    cents_per_gb = to_cents(request.carrier.get_plan(line)["data_refueling_price_per_gb"])
    request.read_record(line["plan_id"])
    if gigabytes := _choose_amount(request, prefix, line, cents_per_gb):
        fields = {"data_refueling_gb": line["data_refueling_gb"] + gigabytes}
        request.add_line_write("refuel_data", line, fields, gb_amount=float(gigabytes))
        request.charged_cents += gigabytes * cents_per_gb
        request.categories.add("top-up")
    if request.draw_complication(0.2):
        question = "the total price of the data added to that line today, if any"
        if gigabytes:
            check_precondition(request.try_ask_amount(question, gigabytes * cents_per_gb))
        else:
            request.add_unchecked_question(question)
    return gigabytes > 0


def request_top_up(request: TelecomRequest) -> None:
    line, line_phrase = request.claim_line(lambda line: line["status"] == "Active")
    add_top_up(request, f"For {line_phrase}, they [want|would like]", line)


def _build_low_data_condition(request: TelecomRequest, line: Line, line_phrase: str) -> tuple[str, bool]:
    """Return a sentence prefix with a low-data condition, and whether `line` meets the condition."""
    remaining_gb = request.carrier.get_remaining_gb(line)
    threshold = max(1, int(remaining_gb) + request.rng.choice([-1, 0, 1, 2]))
    check_precondition(remaining_gb != threshold)
    prefix = (
        f"If {line_phrase} has less than {threshold} GB left this month, and only then, they want it to get"
    )
    request.add_read("get_data_usage", customer_id=request.customer["customer_id"], line_id=line["line_id"])
    request.categories.add("condition")
    return prefix, remaining_gb < threshold


def request_conditional_top_up(request: TelecomRequest) -> None:
    line, line_phrase = request.claim_line(lambda line: line["status"] == "Active")
    prefix, is_low = _build_low_data_condition(request, line, line_phrase)
    if is_low:
        add_top_up(request, prefix, line)
    else:
        add_top_up(wording_only := request.create_sibling(), prefix, line)
        request.copy_wording(wording_only)


def request_suspended_line_top_up(request: TelecomRequest) -> None:
    line, line_phrase = request.claim_line(lambda line: line["status"] == "Suspended")
    prefix = f"For {line_phrase}, they [want|would like]"
    if request.draw_bool(0.5):  # Otherwise a condition would reveal that the line is active.
        prefix, is_low = _build_low_data_condition(request, line, line_phrase)
        check_precondition(is_low)
    add_top_up(wording_only := request.create_sibling(), prefix, line)
    request.copy_wording(wording_only)
    request.mark_refused(disputed=wording_only.disputes_refusal)
