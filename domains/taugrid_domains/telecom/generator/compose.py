"""Combine a phone complaint and the caller's other requests into calls."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle
from random import Random
from typing import NamedTuple

from taugrid_domains.kit.generation import Difficulty
from taugrid_domains.kit.inputs import BadInput
from taugrid_domains.kit.synthesis.requests import PreconditionError, check_precondition
from taugrid_domains.telecom.carrier_records import Customer
from taugrid_domains.telecom.generator import bills, complaints, identity, lines, top_ups
from taugrid_domains.telecom.generator.complaints import Complaint
from taugrid_domains.telecom.generator.database import Carrier
from taugrid_domains.telecom.generator.request import Caller, Intent, TelecomRequest

_BASIC_INTENTS: tuple[Intent, ...] = (
    lines.request_suspension,
    bills.request_bill_payment,
    lines.request_roaming_off,
    top_ups.request_top_up,
    lines.request_reactivation,
    lines.request_roaming_on,
)
_EXTRA_REQUEST_COUNTS: dict[Difficulty, tuple[int, ...]] = {
    "easy": (0,),
    "medium": (0, 0, 1, 1, 2),
    "hard": (2, 2, 3),
}
_MAX_ATTEMPTS = 300
_MAX_CONSECUTIVE_FAILURES = 50


class SupportCall(NamedTuple):
    """One customer contact: an introduction, a phone complaint and any further requests."""

    introduction: TelecomRequest
    complaint: Complaint
    extra_requests: list[TelecomRequest]

    @property
    def all_requests(self) -> list[TelecomRequest]:
        return [self.complaint, *self.extra_requests]


def _withdraw_and_replace_request(request: TelecomRequest) -> None:
    withdrawn_intent = request.pick_one(
        [lines.request_suspension, lines.request_roaming_off, lines.request_roaming_on]
    )
    withdrawn = request.create_sibling()
    withdrawn_intent(withdrawn)
    request.claimed_keys = withdrawn.claimed_keys
    final_intent = request.pick_one(
        [*_BASIC_INTENTS, bills.request_ineligible_bill_payment, top_ups.request_suspended_line_top_up]
    )
    final_intent(request)
    request.prepend_withdrawn_request(withdrawn)


_ADVANCED_INTENTS: tuple[Intent, ...] = (
    _withdraw_and_replace_request,
    top_ups.request_conditional_top_up,
    bills.ask_total_owed,
    lines.request_other_account_suspension,
    lines.request_least_used_suspension,
    lines.ask_remaining_data,
    top_ups.request_suspended_line_top_up,
    lines.request_roaming_off_for_other_lines,
    bills.request_ineligible_bill_payment,
    bills.ask_total_paid,
)


def _start_call(
    introduction: TelecomRequest, complaint_intent: Callable[[Complaint], None], *, abroad: bool = False
) -> SupportCall:
    complaint = Complaint(
        rng=introduction.rng,
        difficulty=introduction.difficulty,
        carrier=introduction.carrier,
        caller=introduction.caller,
        abroad=abroad,
    )
    complaint_intent(complaint)
    return SupportCall(introduction, complaint, [])


def _build_request(call: SupportCall, intent: Intent) -> TelecomRequest:
    request = call.introduction.create_sibling()
    request.claimed_keys.update(call.all_requests[-1].claimed_keys)
    request.apply_intent(intent)
    return request


def _add_requests(call: SupportCall, intents: Sequence[Intent], request_count: int) -> SupportCall:
    """Add `request_count` requests, starting with `intents[0]`, and one more if none changes the account."""

    def is_complete() -> bool:
        return len(call.extra_requests) >= request_count and any(
            request.changes for request in call.all_requests
        )

    primary_intent, *other_intents = intents
    if not is_complete():
        call.extra_requests.append(_build_request(call, primary_intent))
    for intent in call.introduction.rng.sample(other_intents, len(other_intents) // 2):
        if not is_complete() and len(call.extra_requests) <= request_count:
            with suppress(PreconditionError):
                call.extra_requests.append(_build_request(call, intent))
    check_precondition(is_complete())
    call.introduction.rng.shuffle(call.extra_requests)
    return call


def _build_standard_call(
    introduction: TelecomRequest, intents: Sequence[Intent], request_count: int
) -> SupportCall:
    abroad = introduction.draw_bool(0.25)
    identity.pass_identification(introduction, abroad=abroad)
    call = _add_requests(
        _start_call(introduction, complaints.report_phone_and_account_faults, abroad=abroad),
        intents,
        request_count,
    )
    check_precondition(
        introduction.difficulty != "easy"
        or all("refusal" not in request.categories for request in call.all_requests)
    )
    return call


def _build_locked_sim_call(
    introduction: TelecomRequest, intents: Sequence[Intent], request_count: int
) -> SupportCall:
    identity.pass_identification(introduction, abroad=False)
    return _add_requests(_start_call(introduction, complaints.report_locked_sim), intents, request_count)


def _build_unverified_call(
    introduction: TelecomRequest, intents: Sequence[Intent], request_count: int
) -> SupportCall:
    """Build a call in which the agent must fix the phone, but refuse an otherwise allowed request."""
    identity.fail_identification(introduction)
    call = _start_call(introduction, complaints.report_phone_faults)
    call.extra_requests.append(
        _build_request(call, lambda request: request.apply_refused_intent(request.pick_one(_BASIC_INTENTS)))
    )
    return call


def _leaks_fact(call: SupportCall, policy: str) -> bool:
    """Return whether an agent could state an expected fact by repeating the scenario or the policy."""
    requests = [call.introduction, *call.all_requests]
    visible_text = " ".join(
        [policy, *(text for request in requests for text in [*request.sentences, *request.questions])]
    )
    return any(fact in visible_text for request in requests for fact in request.facts)


def _get_solution_key(call: SupportCall) -> str:
    changes = sorted(repr(change) for request in call.all_requests for change in request.changes.items())
    fixes = [write for write in call.complaint.writes if write.requestor == "user"]
    return repr((changes or call.complaint.caller.line["line_id"], fixes))


def generate_calls(
    rng: Random, difficulty: Difficulty, carrier: Carrier, customers: list[Customer], policy: str
) -> Iterator[SupportCall]:
    """Yield calls with distinct solutions.

    The primary intent rotates round-robin, so that a few calls cover every tool.

    Raises:
        BadInput: `customers` yield no more distinct solutions.
    """
    callers = [
        Caller(customer, line, customers)
        for customer in customers
        for line in carrier.list_lines(customer)
        if carrier.get_device(line)["device_type"] == "phone"
    ]
    is_easy = difficulty == "easy"
    intents = [*_BASIC_INTENTS, *([] if is_easy else _ADVANCED_INTENTS)]
    call_builders = (
        [_build_standard_call]
        if is_easy
        else [
            *[_build_standard_call] * 5,
            _build_unverified_call,
            *[_build_standard_call] * 8,
            _build_locked_sim_call,
        ]
    )
    seen_solutions: set[str] = set()
    consecutive_failures = 0
    for build_call, primary_intent in zip(cycle(call_builders), cycle(intents)):
        request_count = rng.choice(_EXTRA_REQUEST_COUNTS[difficulty])
        ordered_intents = [primary_intent, *(intent for intent in intents if intent is not primary_intent)]
        consecutive_failures += 1
        for _ in range(_MAX_ATTEMPTS):
            introduction = TelecomRequest(
                rng=rng, difficulty=difficulty, carrier=carrier, caller=rng.choice(callers)
            )
            try:
                call = build_call(introduction, ordered_intents, request_count)
                check_precondition(not _leaks_fact(call, policy))
            except PreconditionError:
                continue
            if (solution_key := _get_solution_key(call)) not in seen_solutions:
                seen_solutions.add(solution_key)
                consecutive_failures = 0
                yield call
                break
        if consecutive_failures == _MAX_CONSECUTIVE_FAILURES:
            raise BadInput("the database has no more distinct tasks. Lower num_tasks, and use several seeds.")
