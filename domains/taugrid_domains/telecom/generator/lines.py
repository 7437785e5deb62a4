"""Intents that suspend or resume a line, change its roaming, or ask about its data."""

from taugrid_domains.kit.synthesis.requests import check_precondition
from taugrid_domains.kit.synthesis.templates import WANT_CHOICES
from taugrid_domains.telecom.billing import TODAY
from taugrid_domains.telecom.carrier_records import Line
from taugrid_domains.telecom.generator import bills
from taugrid_domains.telecom.generator.request import TelecomRequest

KEEP_LINE_TEXT = "If it is still refused, they leave that line as it is."
_NO_ROAMING_TEXT = "If it is still refused, they do without roaming."
_SUSPENSION_REASON_PHRASES = {
    "lost or stolen": "the device [has gone missing|was left on a train|was taken by a thief]",
    "broken": "the device [no longer turns on|was smashed in a fall|was ruined by water]",
    "not needed": "[nobody has a use for it at the moment|the device only lies unused in a drawer]",
}


def _is_active(line: Line) -> bool:
    return line["status"] == "Active"


def _add_suspension_write(request: TelecomRequest, line: Line, reason: str) -> None:
    fields = {"status": "Suspended", "suspension_start_date": str(TODAY), "suspension_reason": reason}
    request.add_line_write("suspend_line", line, fields, reason=reason)
    request.categories.add("suspend")


def _describe_suspension(request: TelecomRequest, line_phrase: str) -> str:
    """Add the wording of a suspension, and return the `reason` argument of `suspend_line`."""
    reason = request.rng.choice(list(_SUSPENSION_REASON_PHRASES))
    reason_phrase = _SUSPENSION_REASON_PHRASES[reason]
    request.add_sentence(
        f"They {WANT_CHOICES} to have {line_phrase} [suspended|paused|put on hold], [because|since] "
        f"{reason_phrase}."
    )
    return reason


def request_suspension(request: TelecomRequest) -> None:
    line, line_phrase = request.claim_line(_is_active)
    _add_suspension_write(request, line, _describe_suspension(request, line_phrase))
    request.add_refusal_response(refused=False, fallback_text=KEEP_LINE_TEXT)


def _claim_all_other_lines(request: TelecomRequest) -> list[Line]:
    for line in (other_lines := request.list_other_lines()):
        request.claim_key(line["line_id"])
    return other_lines


def request_least_used_suspension(request: TelecomRequest) -> None:
    active_lines = sorted(
        filter(_is_active, _claim_all_other_lines(request)), key=lambda line: line["data_used_gb"]
    )
    check_precondition(
        len(active_lines) > 1 and active_lines[0]["data_used_gb"] != active_lines[1]["data_used_gb"]
    )
    request.add_sentence(
        f"They have more lines than they need, and {WANT_CHOICES} to have one suspended: of their active "
        "lines other than this phone's, the one that has used the [fewest gigabytes|least data] this month.",
        "condition",
    )
    _add_suspension_write(request, active_lines[0], "not needed")


def request_other_account_suspension(request: TelecomRequest) -> None:
    owner = request.pick_one(request.caller.split_customers)
    check_precondition(owner is not request.customer)
    line = request.pick_one(filter(_is_active, request.carrier.list_lines(owner)))
    _describe_suspension(request, f"the line {line['phone_number']}")
    request.add_sentence(
        f"It is the line of their [friend|cousin|neighbour] {owner['full_name']}, who has asked for this."
    )
    request.add_refusal_response(refused=True, fallback_text=KEEP_LINE_TEXT)


def _add_payment_terms(request: TelecomRequest, subject: str, owed_cents: int, *, renewable: bool) -> bool:
    """Add the condition under which the caller pays overdue bills, and return whether it holds."""
    if request.draw_complication(0.35):
        tens_of_dollars = (owed_cents or request.rng.randint(4000, 30_000)) // 1000
        max_dollars = (tens_of_dollars + request.rng.randint(0, 2)) * 10
        request.add_sentence(
            f"{subject} pay the overdue bills, if any, but only if that brings the line back and those "
            f"bills come to no more than ${max_dollars} in all.",
            "condition",
        )
        return renewable and owed_cents <= max_dollars * 100
    if request.draw_complication(0.3):
        request.add_sentence(
            f"{subject} pay every overdue bill, if any, whether or not the line can come back."
        )
        return True
    request.add_sentence(
        f"{subject} [will|are ready to] pay any overdue bills, but only if that brings the line back."
    )
    return renewable


def add_reactivation(
    request: TelecomRequest, line: Line, request_text: str, subject: str | None = "They"
) -> bool:
    """Add a request to reactivate `line`, and return whether the line is resumed.

    `subject` starts the sentence that gives the caller's terms for paying overdue bills. If `subject`
    is None, the caller pays nothing.
    """
    request.claim_key(bills.BILLS_KEY)
    overdue_bills = request.read_bills("Overdue")
    renewable = str(line["contract_end_date"]) >= str(TODAY)
    request.add_sentence(request_text)
    if not subject:
        request.add_sentence("They will not pay any bill for the sake of that line.")
    pays = subject and _add_payment_terms(
        request, subject, bills.sum_due_cents(overdue_bills), renewable=renewable
    )
    if pays:
        bills.add_payment_writes(request, overdue_bills)
    if is_resumed := renewable and bool(pays or not overdue_bills):
        request.add_line_write("resume_line", line, {"status": "Active", "suspension_start_date": None})
        request.categories.add("resume")
    request.add_refusal_response(
        refused=not is_resumed, subject="bringing the line back", fallback_text=KEEP_LINE_TEXT
    )
    return is_resumed


def request_reactivation(request: TelecomRequest) -> None:
    line, line_phrase = request.claim_line(lambda line: line["status"] == "Suspended")
    add_reactivation(
        request, line, f"They {WANT_CHOICES} to have {line_phrase} [back in service|reactivated|resumed]."
    )


def add_roaming_activation(request: TelecomRequest, line: Line) -> bool:
    """Add the steps that enable roaming, and return whether the plan of `line` allows roaming."""
    request.read_record(line["plan_id"])
    if allowed := request.carrier.can_roam(line):
        request.categories.add("roaming")
        if not line["roaming_enabled"]:
            request.add_line_write("enable_roaming", line, {"roaming_enabled": True})
    request.add_refusal_response(
        refused=not allowed, subject="enabling roaming", fallback_text=_NO_ROAMING_TEXT
    )
    return allowed


def request_roaming_on(request: TelecomRequest) -> None:
    line, line_phrase = request.claim_line(lambda line: _is_active(line) and not line["roaming_enabled"])
    request.add_sentence(
        f"[Ahead of a trip abroad|For a holiday overseas next week], they {WANT_CHOICES} to have roaming "
        f"[enabled|allowed|switched on] for {line_phrase}."
    )
    add_roaming_activation(request, line)


def _add_roaming_off_write(request: TelecomRequest, line: Line) -> None:
    request.add_line_write("disable_roaming", line, {"roaming_enabled": False})
    request.categories.add("roaming")


def request_roaming_off(request: TelecomRequest) -> None:
    line, line_phrase = request.claim_line(lambda line: _is_active(line) and line["roaming_enabled"])
    request.add_sentence(
        f"They {WANT_CHOICES} to have roaming [disabled|barred|switched off] for {line_phrase}."
    )
    _add_roaming_off_write(request, line)


def request_roaming_off_for_other_lines(request: TelecomRequest) -> None:
    other_lines = _claim_all_other_lines(request)
    check_precondition(len(other_lines) > 1)
    request.add_sentence(
        f"They {WANT_CHOICES} to have roaming off on every line of the account except this phone's."
    )
    for line in other_lines:
        if line["roaming_enabled"]:
            _add_roaming_off_write(request, line)
    check_precondition(request.writes)


def ask_remaining_data(request: TelecomRequest) -> None:
    line, line_phrase = request.claim_line(_is_active)
    request.add_read("get_data_usage", customer_id=request.customer["customer_id"], line_id=line["line_id"])
    remaining_hundredths = round(request.carrier.get_remaining_gb(line) * 100)
    check_precondition(remaining_hundredths != round(line["data_used_gb"] * 100))
    check_precondition(
        request.try_ask_amount(
            f"exactly how many gigabytes {line_phrase} has left this month", remaining_hundredths
        )
    )
